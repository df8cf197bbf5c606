package transport

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/protocol/carrier"
	"github.com/mcpkeep/mcpkeep/internal/protocol/wire"
)

// codeRejected makes the SDK fail one write, and keep its session.
const codeRejected = -32005

// A link is a route, which a supervisor uses as it is, and which Connect presents as the SDK's connection.
type link struct {
	carrier.Route
	// limit is the entry's on a message's size. It is 0 for a wrapped transport, which has no entry.
	limit int

	mu     sync.Mutex
	closed bool
	end    func() error // closes the connection, once there is one
}

func (*link) sealed() {}

// Open notes the connection, so that Close ends it whoever has made it.
func (l *link) Open(ctx context.Context, env carrier.Env) (carrier.Carrier, *Error) {
	env.MaxMessage = cmp.Or(l.limit, env.MaxMessage)
	opened, failure := l.Route.Open(ctx, env)
	if failure != nil {
		return nil, failure
	}
	end := func() error {
		env.Sink.Ended(carrier.ErrClosed())
		return opened.Close()
	}
	l.mu.Lock()
	l.end = end
	wasClosed := l.closed
	l.mu.Unlock()
	if wasClosed {
		_ = end() // nothing has been sent on it
		return nil, carrier.ErrClosed()
	}
	return opened, nil
}

func (l *link) Connect(ctx context.Context) (mcp.Connection, error) {
	limit := cmp.Or(l.limit, config.Server{}.WithDefaults().MaxMessageBytes)
	c := &connection{limit: limit, arrivals: make(chan jsonrpc.Message)}
	c.life, c.end = context.WithCancelCause(context.Background())
	env := carrier.Env{
		Waits: timing.Default(), MaxMessage: limit, Stderr: io.Discard, Tolerated: &wire.Tolerated{}, Sink: c,
	}
	opened, failure := l.Open(ctx, env)
	if failure != nil {
		return nil, failure
	}
	c.carrier = opened
	return c, nil
}

func (l *link) Close() error {
	l.mu.Lock()
	l.closed = true
	end := l.end
	l.mu.Unlock()
	if end == nil {
		return nil
	}
	return end()
}

// A connection is a carrier as the SDK sees it. The carrier's goroutines, and writers with an HTTP reply,
// hand messages to the SDK's one reader, and wait until it has taken them.
type connection struct {
	carrier  carrier.Carrier
	limit    int
	headers  headers
	arrivals chan jsonrpc.Message

	// life ends with the connection, and its cause says why.
	life context.Context
	end  context.CancelCauseFunc
}

func (c *connection) Read(ctx context.Context) (jsonrpc.Message, error) {
	select {
	case message := <-c.arrivals:
		return message, nil
	case <-c.life.Done():
		return nil, context.Cause(c.life)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *connection) Write(ctx context.Context, message jsonrpc.Message) error {
	body, err := jsonrpc.EncodeMessage(message)
	if err != nil {
		return err
	}
	if len(body) > c.limit {
		return rejected(wire.TooLarge(ClassRequest, c.limit))
	}
	out := carrier.Outgoing{Body: body}
	request, isRequest := message.(*jsonrpc.Request)
	if isRequest {
		out.IsRequest = request.IsCall()
		out.ID, _ = request.ID.Raw().(int64)
	}
	web, overWeb := c.carrier.(*carrier.Streamable)
	if overWeb {
		c.headers.addTo(&out, request)
	}
	receipt := c.send(ctx, out)
	switch answer := receipt.Answer; {
	case answer != nil && out.IsRequest && (receipt.Failure == nil || receipt.Failure.Class == ClassRequest):
		if overWeb {
			c.headers.learn(web, request.Method, answer.Result)
		}
		c.hand(responseOf(request.ID, *answer))
	case ctx.Err() != nil:
		return ctx.Err()
	case receipt.Failure != nil:
		return rejected(receipt.Failure)
	}
	return nil
}

// send ends with the connection too: a host's HTTP client keeps its sockets when the carrier closes.
func (c *connection) send(ctx context.Context, out carrier.Outgoing) carrier.Receipt {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.life, cancel)()
	receipt := c.carrier.Send(ctx, out)
	if timing.IsClosed(receipt.Unanswerable) {
		receipt.Failure = carrier.ErrUnanswerable()
	}
	return receipt
}

func rejected(failure *Error) error {
	return fmt.Errorf("%w: %w", failure, &jsonrpc.Error{Code: codeRejected, Message: "not written"})
}

// Close must not block, since the SDK calls it under its lock. The link's Close reports the error.
func (c *connection) Close() error {
	c.Ended(carrier.ErrClosed())
	go func() { _ = c.carrier.Close() }()
	return nil
}

func (c *connection) SessionID() string {
	if web, ok := c.carrier.(*carrier.Streamable); ok {
		return web.SessionID()
	}
	return ""
}

// Receive implements carrier.Sink, as do the methods after it.
func (c *connection) Receive(m wire.Message, _ int64) {
	var raw any
	_ = json.Unmarshal(m.ID, &raw) // a notification has none
	if m.IsResponse() && m.Number != 0 {
		raw = json.Number(fmt.Sprint(m.Number))
	}
	id, err := jsonrpc.MakeID(raw)
	switch {
	case err != nil:
	case m.Quoted: // it may be only a log of one, and the SDK takes the first answer that it is given
	case !m.IsResponse():
		c.hand(&jsonrpc.Request{ID: id, Method: m.Method, Params: m.Params})
	case id.IsValid():
		c.hand(responseOf(id, m))
	}
}

func responseOf(id jsonrpc.ID, m wire.Message) *jsonrpc.Response {
	response := &jsonrpc.Response{ID: id, Result: m.Result}
	if m.Error != nil {
		response.Error = m.Error
	} else if m.Failure != nil {
		response.Error = m.Failure
	}
	return response
}

func (c *connection) hand(message jsonrpc.Message) {
	select {
	case c.arrivals <- message:
	case <-c.life.Done():
	}
}

func (c *connection) Ended(failure *Error) { c.end(failure) }

// Only a supervisor has a use for the rest.
func (*connection) Noise()                  {}
func (*connection) Doubt()                  {}
func (*connection) Throttled(time.Duration) {}
func (*connection) Reopened()               {}
func (*connection) Blocked()                {}

// Awaits always holds, since the SDK never reads for itself.
func (*connection) Awaits() bool { return true }
