package keeptest

import (
	"context"
	"encoding/json"
	"io"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

// maxWaiting is how many messages a hung server takes before a client's write blocks, as on a full pipe.
const maxWaiting = 1024

type clientTransport struct{ server *Server }

// Connect starts a session of the server's, and returns the client's end of it.
func (t clientTransport) Connect(ctx context.Context) (mcp.Connection, error) {
	clientEnd, serverEnd := mcp.NewInMemoryTransports()
	pipe, err := serverEnd.Connect(ctx)
	if err != nil {
		return nil, err
	}
	c := &connection{
		Connection: pipe, server: t.server,
		waiting: make(chan jsonrpc.Message, maxWaiting), closed: make(chan struct{}),
	}
	err = t.server.admit(c)
	if err == nil {
		// The session outlives the dial, and a real server would see none of the dial's values.
		_, err = t.server.Connect(context.Background(), serverTransport{c}, nil)
	}
	if err != nil {
		_ = c.Close() // closing a pipe cannot fail
		return nil, err
	}
	go c.receive()
	return clientEnd.Connect(ctx)
}

type serverTransport struct{ connection *connection }

func (t serverTransport) Connect(context.Context) (mcp.Connection, error) { return t.connection, nil }

// A connection is the server's end of a pipe. One goroutine, receive, reads the pipe even during a
// hang, so that the client's writes succeed and its leaving is noticed. The session takes the
// messages from Read, which holds them back for as long as the hang lasts.
type connection struct {
	mcp.Connection
	server    *Server
	waiting   chan jsonrpc.Message
	closed    chan struct{}
	closeOnce sync.Once
}

func (c *connection) receive() {
	defer func() { _ = c.Close() }() // closing a pipe cannot fail
	for {
		message, err := c.Connection.Read(context.Background())
		if err != nil {
			return
		}
		select {
		case c.waiting <- message:
		case <-c.closed:
			return
		}
	}
}

func (c *connection) Read(ctx context.Context) (jsonrpc.Message, error) {
	select {
	case message := <-c.waiting:
		if err := c.sitOutHang(ctx); err != nil {
			return nil, err
		}
		if tool, isCall := calledTool(message); isCall {
			c.server.countCall(tool)
		}
		return message, nil
	case <-c.closed:
		return nil, io.EOF
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *connection) Write(ctx context.Context, message jsonrpc.Message) error {
	if err := c.sitOutHang(ctx); err != nil {
		return err
	}
	return c.Connection.Write(ctx, message)
}

// sitOutHang returns once the server does not hang, or with an error if the connection is of no more use.
func (c *connection) sitOutHang(ctx context.Context) error {
	if hang := c.server.currentHang(); hang != nil {
		select {
		case <-hang:
		case <-c.closed:
		case <-ctx.Done():
		}
	}
	if timing.IsClosed(c.closed) {
		return io.EOF
	}
	return ctx.Err()
}

func (c *connection) Close() error {
	c.closeOnce.Do(func() { close(c.closed) })
	c.server.forget(c)
	return c.Connection.Close()
}

func calledTool(message jsonrpc.Message) (name string, isCall bool) {
	request, isRequest := message.(*jsonrpc.Request)
	if !isRequest || request.Method != "tools/call" {
		return "", false
	}
	var params struct {
		Name string `json:"name"`
	}
	err := json.Unmarshal(request.Params, &params)
	return params.Name, err == nil
}
