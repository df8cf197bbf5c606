package server

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/internal/client/inbound"
)

// CallConn is a live connection, as a call needs it. *client.Client documents the methods.
type CallConn interface {
	ServerInfo() *client.ServerInfo
	Send(context.Context, client.Request) client.Reply
	Notify(context.Context, client.Request) client.Reply
	Background(func(context.Context)) bool
	Answer(ctx context.Context, peer *inbound.Peer, method string, params json.RawMessage) (json.RawMessage, error)
	Follow(taskID string, requestID int64, peer *inbound.Peer) (stop func())
	Relist(context.Context) (*listing.Listing, *fault.Error)
	Subscribe(ctx context.Context, uri string) client.Reply
	Unsubscribe(uri string)
	Restore(ctx context.Context, uris []string)
	AnnounceRoots(context.Context)
	SetLogLevel(ctx context.Context, level string) client.Reply
	SessionID() string
}

// Leg is the part of a call that is spent on one connection.
type Leg struct {
	// Context ends with the call, or with the connection.
	Context context.Context
	Conn    CallConn
	Peer    *inbound.Peer
	Waits   *timing.Waits
	// Tools is the connection's list, and is nil during a dial.
	Tools *listing.Listing
	// Report tells the lifecycle what a reply shows of the connection.
	Report func(*client.Reply)
}

// Send sends one request at once, with no gate before it.
func (l Leg) Send(r client.Request) client.Reply {
	r.Peer = l.Peer
	reply := l.Conn.Send(l.Context, r)
	l.Report(&reply)
	return reply
}

// Run makes a whole call on this connection alone, and so with no resend.
func (l Leg) Run(call Call) client.Reply {
	if call.Method == "tools/call" && l.Tools != nil {
		if tool := l.Tools.Find(rawjson.TextAt(call.Params, "name")); tool != nil {
			call.FitTo(tool, l.Conn.ServerInfo())
		}
	}
	return Run(&fixedLine{l, call}, l.Send(call.Request)).Reply
}

// FitTo adds to a tool call what the tool's definition asks for.
func (c *Call) FitTo(tool *listing.Tool, info *client.ServerInfo) {
	c.Name = tool.Name
	needsTask := tool.TaskRequired && info.Offers("tasks", "requests", "tools", "call")
	switch {
	case info.Modern:
		c.Header = client.ParamHeaders(tool.InputSchema, c.Params)
	case needsTask && !c.KeepsTasks && rawjson.Get(c.Params, "task") == nil:
		c.Params = rawjson.With(c.Params, "task", []byte("{}"))
	}
}

// A fixedLine has one connection, and waits for no other.
type fixedLine struct {
	leg  Leg
	call Call
}

func (f *fixedLine) Call() *Call                        { return &f.call }
func (f *fixedLine) Send(r client.Request) client.Reply { return f.leg.Send(r) }
func (f *fixedLine) Passing(*client.Reply) bool         { return false }
func (f *fixedLine) Progressed()                        {}

func (f *fixedLine) LastLeg() Leg { return f.leg }

func (f *fixedLine) Ending() *fault.Error {
	return ContextFailure(f.leg.Context, "while the call was under way")
}

func (f *fixedLine) Leg() (Leg, *fault.Error) {
	if f.leg.Context.Err() != nil {
		return Leg{}, f.Ending()
	}
	return f.leg, nil
}

func (f *fixedLine) Resend(header http.Header) client.Reply {
	f.call.Header = header
	return f.leg.Send(f.call.Request)
}
