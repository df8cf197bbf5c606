package transport

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/protocol/wire"
)

// codeRejected makes the SDK fail one write and keep the session.
const codeRejected = -32005

// A tracker matches responses to receipts, on a connection where they all arrive on one stream.
// The connection beneath it says whether a request was sent.
type tracker struct {
	mcp.Connection
	hooks      *wire.Hooks
	hasSession bool // over HTTP, where a status can say that it is gone

	mu      sync.Mutex
	pending map[jsonrpc.ID]*wire.Receipt
}

func track(conn mcp.Connection, hooks *wire.Hooks) *tracker {
	return &tracker{Connection: conn, hooks: hooks, pending: map[jsonrpc.ID]*wire.Receipt{}}
}

// receiptFor returns nil for a notification or a reply, which may carry the context of a call.
func receiptFor(ctx context.Context, message jsonrpc.Message) *wire.Receipt {
	if request, ok := message.(*jsonrpc.Request); ok && request.IsCall() {
		return wire.ReceiptFrom(ctx)
	}
	return nil
}

func (t *tracker) Write(ctx context.Context, message jsonrpc.Message) error {
	receipt := receiptFor(ctx, message)
	if request, ok := message.(*jsonrpc.Request); ok && receipt != nil {
		receipt.Begin(request.ID, t, t.hasSession)
		t.mu.Lock()
		t.pending[request.ID] = receipt
		t.mu.Unlock()
	}
	err := t.Connection.Write(ctx, message)
	if err == nil || ctx.Err() != nil {
		return err
	}
	failure := fault.From(err, ClassLost, fault.ConnectionBroken)
	if receipt.Fail(failure); failure.Class == ClassLost {
		t.hooks.Lost(failure)
	}
	return fmt.Errorf("%w: %w", failure, &jsonrpc.Error{Code: codeRejected, Message: "not written"})
}

func (t *tracker) Read(ctx context.Context) (jsonrpc.Message, error) {
	message, err := t.Connection.Read(ctx)
	if err != nil {
		t.hooks.Lost(fault.From(fmt.Errorf("the connection ended: %w", err), ClassLost, fault.ConnectionBroken))
		return nil, err
	}
	if response, ok := message.(*jsonrpc.Response); ok {
		if receipt := t.take(response.ID); receipt != nil {
			_, _ = record(receipt, response) // the SDK gets this very response
		} else {
			t.hooks.LateAnswer()
		}
	}
	noteProgress(t.hooks, message)
	return message, nil
}

// noteProgress sees progress in wire order. The SDK would hand it over after the call had returned.
func noteProgress(hooks *wire.Hooks, message jsonrpc.Message) {
	if request, ok := message.(*jsonrpc.Request); ok && request.Method == "notifications/progress" {
		hooks.Progress(request.Params)
	}
}

func (t *tracker) take(id jsonrpc.ID) *wire.Receipt {
	t.mu.Lock()
	defer t.mu.Unlock()
	receipt := t.pending[id]
	delete(t.pending, id)
	return receipt
}

// Forget implements wire.Owner.
func (t *tracker) Forget(id jsonrpc.ID) { t.take(id) }

// record notes a response, and returns its failure if it is one that cannot be used.
// It reports whether it has replaced the result, so that the SDK must be given the response anew.
func record(receipt *wire.Receipt, response *jsonrpc.Response) (replaced bool, _ *Error) {
	failure, unusable := errors.AsType[*Error](response.Error)
	if unusable {
		receipt.Fail(failure)
	}
	serverError, _ := errors.AsType[*jsonrpc.Error](response.Error)
	if replaced = receipt.Answer(response.Result, serverError); replaced {
		response.Result = []byte(wire.StandIn)
	}
	return replaced, failure
}

// A writeQueue sends one message at a time, and lets a caller leave at its deadline while its
// write goes on in the background: half a message would corrupt the stream.
type writeQueue struct {
	turn   chan struct{}
	closed <-chan struct{}
}

func newWriteQueue(closed <-chan struct{}) writeQueue {
	return writeQueue{make(chan struct{}, 1), closed}
}

func errClosed() *Error {
	return fault.New(ClassLost, fault.ConnectionBroken, "the connection is closed")
}

func (q writeQueue) acquire(ctx context.Context) error {
	select {
	case q.turn <- struct{}{}:
	default:
		select {
		case q.turn <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		case <-q.closed:
			return errClosed()
		}
	}
	select {
	case <-q.closed:
		q.release()
		return errClosed()
	default:
	}
	if err := ctx.Err(); err != nil {
		q.release()
		return err
	}
	return nil
}

func (q writeQueue) release() { <-q.turn }

// finish runs write in the background, and releases the turn when it is over.
func (q writeQueue) finish(ctx context.Context, write func() error) error {
	done := make(chan error, 1)
	go func() {
		defer q.release()
		done <- write()
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
