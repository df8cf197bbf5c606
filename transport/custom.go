package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/protocol/wire"
)

// Wrap makes a link of any transport. The SDK's two HTTP transports keep their client, and gain all
// that [New] gives. With any other, a request counts as sent once its write has begun.
func Wrap(t mcp.Transport) Link {
	switch t := t.(type) {
	case *mcp.StreamableClientTransport:
		return &httpLink{streamable: new(*t), base: roundTripperOf(t.HTTPClient), endpoint: t.Endpoint, identity: statefile.Digest(t.Endpoint)}
	case *mcp.SSEClientTransport:
		return &httpLink{base: roundTripperOf(t.HTTPClient), endpoint: t.Endpoint, identity: statefile.Digest(t.Endpoint)}
	}
	return &customLink{transport: t}
}

func roundTripperOf(client *http.Client) http.RoundTripper {
	return cmp.Or(cmp.Or(client, http.DefaultClient).Transport, http.DefaultTransport)
}

type customLink struct {
	transport mcp.Transport
	conn      *customConn
}

func (*customLink) sealed() {}

func (l *customLink) Identity() string { return statefile.Digest(fmt.Sprintf("%T", l.transport)) }

func (l *customLink) Connect(ctx context.Context) (mcp.Connection, error) {
	hooks := wire.HooksFrom(ctx)
	conn, err := l.transport.Connect(ctx)
	if err != nil {
		return nil, err
	}
	life, end := context.WithCancel(context.Background())
	l.conn = &customConn{Connection: conn, waits: hooks.Waits, life: life, end: end, writes: newWriteQueue(life.Done()), closed: make(chan struct{})}
	return track(l.conn, hooks), nil
}

func (l *customLink) Close() error {
	if l.conn == nil {
		return nil
	}
	_ = l.conn.Close()
	if !timing.Await(l.conn.closed, l.conn.waits.TermGrace+l.conn.waits.KillGrace) {
		return errors.New("the custom transport's Close did not return")
	}
	return nil
}

// A customConn holds a connection that may block to its callers' deadlines.
type customConn struct {
	mcp.Connection
	waits     *timing.Waits
	life      context.Context
	end       context.CancelFunc
	writes    writeQueue
	closeOnce sync.Once
	closed    chan struct{}
}

func (c *customConn) Read(context.Context) (jsonrpc.Message, error) {
	message, err := c.Connection.Read(c.life)
	if err != nil {
		c.end()
	}
	return message, err
}

func (c *customConn) Write(ctx context.Context, message jsonrpc.Message) error {
	if err := c.writes.acquire(ctx); err != nil {
		return err
	}
	receiptFor(ctx, message).Sending()
	return c.writes.finish(ctx, func() error { return c.Connection.Write(ctx, message) })
}

func (c *customConn) Close() error {
	c.closeOnce.Do(func() {
		c.end()
		go func() {
			defer close(c.closed)
			_ = c.Connection.Close() // it is gone either way
		}()
	})
	return nil
}
