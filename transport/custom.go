package transport

import (
	"context"
	"errors"
	"fmt"
	"sync"

	sdkrpc "github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/guard"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// DialerOf makes a dialer of a host's transport. Of the SDK's two HTTP transports it keeps only the
// settings, since their connections cannot say whether a request was sent.
func DialerOf(t mcp.Transport) Dialer {
	switch t := t.(type) {
	case *mcp.StreamableClientTransport:
		dialer := borrowedWebDialer(t.Endpoint, t.HTTPClient)
		dialer.noStream = t.DisableStandaloneSSE
		if t.OAuthHandler != nil {
			dialer.auth = sdkAuthorizer{t.OAuthHandler}
		}
		return dialer
	case *mcp.SSEClientTransport:
		dialer := borrowedWebDialer(t.Endpoint, t.HTTPClient)
		dialer.sse = true
		return dialer
	}
	return customDialer{t}
}

type customDialer struct{ transport mcp.Transport }

func (d customDialer) Identity() string { return statefile.Digest(fmt.Sprintf("%T", d.transport)) }

func (d customDialer) Open(ctx context.Context, env Env) (Transport, *fault.Error) {
	connect := func() (mcp.Connection, error) { return d.transport.Connect(ctx) }
	conn, err := guard.AwaitResource(ctx, env.Waits.HostGrace, connect, mcp.Connection.Close)
	if err != nil {
		return nil, fault.From(err, fault.Lost, fault.ConnectionBroken)
	}
	c := &custom{Env: env, conn: conn, closed: make(chan struct{}), readDone: make(chan struct{})}
	c.life, c.end = context.WithCancel(context.Background())
	c.writes = newWriteQueue(c.life.Done())
	go c.read()
	return c, nil
}

// A custom transport holds a host's connection, whose methods may block or panic, to its callers'
// deadlines. One goroutine reads it. A request counts as sent once its write has begun.
type custom struct {
	Env
	conn   mcp.Connection
	writes writeQueue

	life      context.Context
	end       context.CancelFunc
	closeOnce sync.Once
	closed    chan struct{} // the connection's Close has returned, and so has its last Read
	readDone  chan struct{}
}

func (c *custom) read() {
	defer close(c.readDone)
	err := guard.Run(func() error {
		for {
			message, err := c.conn.Read(c.life)
			if err != nil {
				return err
			}
			c.receive(message)
		}
	})
	c.end()
	c.Sink.Ended(fault.From(fmt.Errorf("the connection ended: %w", err), fault.Lost, fault.ConnectionBroken))
}

// receive reads a message as any other transport's is read, so that the same limits hold.
func (c *custom) receive(message sdkrpc.Message) {
	encoded, err := sdkrpc.EncodeMessage(message)
	found := err == nil && jsonrpc.Decode(encoded, func(m jsonrpc.Message) {
		if m.IsResponse() && len(encoded) > c.MaxMessage {
			m.Result, m.Error, m.Failure = nil, nil, jsonrpc.TooLarge(fault.Request, c.MaxMessage)
		}
		c.Sink.Receive(m, 0)
	})
	if !found {
		c.Sink.Noise()
	}
}

func (c *custom) Send(ctx context.Context, out Outgoing) SendResult {
	message, err := sdkrpc.DecodeMessage(out.Body)
	if err != nil {
		return SendResult{Failure: fault.From(err, fault.Request, fault.BadArguments)}
	}
	if err := c.writes.acquire(ctx); err != nil {
		return failed(NotSent, err)
	}
	err = c.writes.finish(ctx, func() error {
		return guard.Run(func() error { return c.conn.Write(ctx, message) })
	})
	if err != nil {
		return failed(MayHaveRun, err)
	}
	return SendResult{Delivery: MayHaveRun}
}

func (c *custom) Close() error {
	c.closeOnce.Do(func() {
		c.end()
		go func() {
			defer close(c.closed)
			_ = guard.Run(func() error { return c.conn.Close() }) // it is gone either way
			<-c.readDone
		}()
	})
	if !timing.Await(c.closed, c.Waits.TermGrace+c.Waits.KillGrace) {
		return errors.New("the custom transport's Close did not return")
	}
	return nil
}
