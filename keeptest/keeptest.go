// Package keeptest is an in-process MCP server for tests, which crashes, hangs or refuses connections
// on demand. It uses no process, socket or file, so it works under [testing/synctest], where minutes
// of backoff and timeouts pass at once.
//
// Give a supervisor an entry whose Transport is config.Custom, and [Server.Transport] as its
// Options.Transport. Closing the supervisor ends everything that the server started.
package keeptest

import (
	"context"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
)

// Server is a go-sdk server that can be made to fail. Add tools to it with [Server.AddTextTool], or
// with [mcp.AddTool] and the embedded server; connected clients are told of them.
//
// Its methods are safe for concurrent use, and may be called from a tool's handler.
// Under synctest, make it inside the bubble.
type Server struct {
	*mcp.Server

	mu       sync.Mutex
	open     map[*connection]struct{}
	calls    map[string]int
	refusing bool
	hang     chan struct{} // nil unless the server hangs; Recover closes it
}

// New returns a healthy server that serves what server does. If that is nil, it starts with no tools.
func New(server *mcp.Server) *Server {
	if server == nil {
		server = mcp.NewServer(&mcp.Implementation{Name: "keeptest", Version: "1"}, &mcp.ServerOptions{
			Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{ListChanged: true}},
		})
	}
	return &Server{Server: server, open: map[*connection]struct{}{}, calls: map[string]int{}}
}

// AddTextTool adds a tool that takes any arguments, and answers with text.
func (s *Server) AddTextTool(name, text string) {
	tool := &mcp.Tool{Name: name, InputSchema: map[string]string{"type": "object"}}
	s.AddTool(tool, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}, nil
	})
}

// Transport has the form of mcpkeep's Options.Transport, and ignores the entry's name. Each
// transport that it returns is good for one connection.
func (s *Server) Transport(context.Context, string) (mcp.Transport, error) {
	return clientTransport{s}, nil
}

// Crash breaks every open connection, and ends the contexts of the handlers that are running. Their
// results are lost, so a handler that calls Crash is a server that dies after it has done its work.
// New connections succeed, as they do when a child is started again.
func (s *Server) Crash() {
	s.mu.Lock()
	crashed := s.open
	s.open = map[*connection]struct{}{}
	s.mu.Unlock()
	for c := range crashed {
		_ = c.Close() // closing a pipe cannot fail
	}
}

// Hang makes the server silent until [Server.Recover], like a frozen process. Connections stay open
// and new ones can be made, but no request is begun and nothing is sent, not even an answer to a ping.
func (s *Server) Hang() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hang == nil {
		s.hang = make(chan struct{})
	}
}

// Refuse makes new connections fail until [Server.Recover], with the cause connection_refused.
// Open ones go on working: to take the server down, call Refuse and then [Server.Crash].
func (s *Server) Refuse() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refusing = true
}

// Recover ends Hang and Refuse. Requests that were waiting on a connection that is still open now run.
func (s *Server) Recover() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refusing = false
	if s.hang != nil {
		close(s.hang)
		s.hang = nil
	}
}

// Calls returns how many calls of a tool the server has begun, over all its connections.
func (s *Server) Calls(tool string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls[tool]
}

func (s *Server) admit(c *connection) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.refusing {
		return fault.New(fault.Lost, fault.ConnectionRefused, "keeptest: connection refused")
	}
	s.open[c] = struct{}{}
	return nil
}

func (s *Server) forget(c *connection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.open, c)
}

func (s *Server) countCall(tool string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls[tool]++
}

// currentHang returns a channel that closes when the hang ends, or nil if there is none.
func (s *Server) currentHang() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.hang
}
