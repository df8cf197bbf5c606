package wire

import (
	"context"
	"encoding/json"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

// Fate is what the transport saw of an operation, which may take several requests.
type Fate struct {
	// Delivered counts the requests that may have run.
	Delivered int
	// The rest is about the latest request.
	Answered    bool
	Result      json.RawMessage // only if the receipt keeps results
	Withheld    *Withheld       // only after ExpectToolResult
	ServerError *jsonrpc.Error
	Failure     *fault.Error
	// HadSession is set if it carried an HTTP session id.
	HadSession bool
}

// Owner is a connection that holds a receipt until its request is answered or forgotten.
type Owner interface{ Forget(jsonrpc.ID) }

// Receipt records one operation's fate. Its recording methods accept a nil receiver.
type Receipt struct {
	// KeepResult asks for the result's bytes, which the SDK may be unable to decode.
	KeepResult bool
	// Pauses, if set, stops the operation's clock while a person is asked on its behalf.
	Pauses *timing.Pauses

	mu    sync.Mutex
	fate  Fate
	id    jsonrpc.ID
	owner Owner
	// withholds is set for a tool call.
	withholds bool
}

// ReceiptKey is the context key of a *Receipt.
type ReceiptKey struct{}

// WithReceipt returns a context whose requests are recorded in r.
func WithReceipt(ctx context.Context, r *Receipt) context.Context {
	return context.WithValue(ctx, ReceiptKey{}, r)
}

// ReceiptFrom returns the context's receipt, or nil.
func ReceiptFrom(ctx context.Context) *Receipt {
	r, _ := ctx.Value(ReceiptKey{}).(*Receipt)
	return r
}

func (r *Receipt) update(change func(*Fate)) {
	if r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		change(&r.fate)
	}
}

// Begin starts the record of a request.
func (r *Receipt) Begin(id jsonrpc.ID, owner Owner, hasSession bool) {
	r.update(func(f *Fate) {
		*f, r.id, r.owner = Fate{Delivered: f.Delivered, HadSession: hasSession}, id, owner
	})
}

// ID returns the latest request's id.
func (r *Receipt) ID() (id jsonrpc.ID) {
	r.update(func(*Fate) { id = r.id })
	return id
}

// Sending comes before the first byte can leave.
func (r *Receipt) Sending() { r.update(func(f *Fate) { f.Delivered++ }) }

// NotRun takes Sending back, on proof that the request did not run.
func (r *Receipt) NotRun() { r.update(func(f *Fate) { f.Delivered-- }) }

// Fail records why the request got no answer. The first reason stands.
func (r *Receipt) Fail(failure *fault.Error) {
	r.update(func(f *Fate) {
		if f.Failure == nil {
			f.Failure = failure
		}
	})
}

// ExpectToolResult lets a large result be withheld from the SDK. The caller must then look in the fate.
func (r *Receipt) ExpectToolResult() { r.update(func(*Fate) { r.withholds = true }) }

// Answer records the server's response, and reports whether the SDK must be given StandIn as its result.
func (r *Receipt) Answer(result json.RawMessage, serverError *jsonrpc.Error) (withheld bool) {
	r.update(func(f *Fate) {
		if f.Answered, f.ServerError = true, serverError; r.KeepResult {
			f.Result = result
		} else if r.withholds {
			f.Withheld = withhold(result)
		}
		withheld = f.Withheld != nil
	})
	return withheld
}

// Settle returns the fate, and frees what the connection holds for an unanswered request.
func (r *Receipt) Settle() Fate {
	r.mu.Lock()
	fate, id, owner := r.fate, r.id, r.owner
	r.mu.Unlock()
	if owner != nil && !fate.Answered {
		owner.Forget(id)
	}
	return fate
}
