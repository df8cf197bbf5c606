package server

import (
	"bytes"
	"cmp"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/glob"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/catalog"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// This file applies an entry's policy to a request: filters, pins, trust and timeouts.

// applyPolicy is the authorize of every real call.
func (c *call) applyPolicy(conn *connection) *fault.Error {
	r, l, out := c.request, c.lease, &c.out
	entry, info := l.entry(), conn.client.ServerInfo()
	c.protocol = info.Version
	out.Method, out.Params, out.Meta = r.Method, r.Params.Rest, r.Params.Meta
	out.due = timeoutOf(entry, r.Tool())
	out.Timeout = cmp.Or(max(r.Timeout, 0), out.due)
	out.maxTimeout = cmp.Or(r.MaxTimeout, entry.MaxTimeout)
	if r.Proxy != nil {
		c.translate(conn)
	}
	switch {
	case r.Borrower != nil:
		out.handler = func(a *attempt) client.Reply { return l.lend(a, r.Borrower) }
		return c.approve(entry.Untrusted)
	case r.Method == jsonrpc.CallTool:
		return c.authorizeTool(conn)
	}
	method := jsonrpc.Lookup(r.Method)
	out.safe, out.unqueued = method.Safe || method.Reads && !entry.Untrusted, method.Unqueued
	if handle := l.handlerOf(r.Method); handle != nil {
		out.handler = func(a *attempt) client.Reply { return handle(a.Context, a, r) }
	}
	return c.approve(entry.Untrusted && !method.Harmless)
}

func (c *call) authorizeTool(conn *connection) *fault.Error {
	l, name := c.lease, c.request.Tool()
	tools := conn.usedTools()
	if tools.Find(name) == nil && catalog.UtilityFor(l.entry().Tools, tools, name) == nil {
		tools = c.awaitAnnouncedTool(conn, name)
	}
	entry, tool := l.entry(), tools.Find(name)
	switch {
	case !catalog.Allowed(entry.Tools, name): // the filters may have changed while the call waited
		return filteredOut()
	case tool == nil:
		return c.authorizeUtility(tools)
	}
	if failure := l.checkPin(name); failure != nil {
		return failure
	}
	c.out.fitTo(tool, conn.client.ServerInfo())
	c.out.pinned = entry.Tools.Pin
	trustedToRead := tool.ReadOnly && !entry.Untrusted
	c.out.safe = trustedToRead || glob.Any(entry.Tools.RetrySafe, name)
	if failure := c.approveTool(entry, tool); failure != nil {
		return failure
	}
	return l.checkPin(name) // the tool may have changed while a person was deciding
}

// awaitAnnouncedTool returns the connection's list, once it has the tool or no new one is on its way.
// A model may call a tool the moment that a result has told of it.
func (c *call) awaitAnnouncedTool(conn *connection, name string) *listing.Listing {
	start := time.Now()
	c.instance.await(c.ctx, nil, func(s *Snapshot) time.Duration {
		if s.connection != conn || conn.tools.Load().Find(name) != nil {
			return stopWaiting
		}
		return c.instance.announcementLasts(start)
	})
	return conn.tools.Load().Listing
}

func filteredOut() *fault.Error {
	return fault.New(fault.Request, fault.UnknownTool, "tools.include or tools.exclude leaves it out")
}

func (l *Lease) checkPin(tool string) *fault.Error {
	if l.entry().Tools.Pin && l.registry().Catalog.Withholds(l.Key(), tool) {
		return fault.New(fault.Request, fault.Withheld, "the tool is pinned, and this definition has not been accepted")
	}
	return nil
}

// fitTo adds to a tool call what the tool's definition asks for.
func (out *outgoing) fitTo(tool *listing.Tool, info *client.ServerInfo) {
	out.Name = tool.Name
	needsTask := tool.TaskRequired && info.Offers("tasks", "requests", "tools", "call")
	switch {
	case info.Modern:
		out.Header = jsonrpc.ParamHeaders(tool.InputSchema, out.Params)
	case needsTask && !out.keepsTasks && rawjson.Get(out.Params, "task") == nil:
		out.Params = rawjson.With(out.Params, "task", []byte("{}"))
	}
}

func (c *call) authorizeUtility(tools *listing.Listing) *fault.Error {
	l, entry := c.lease, c.lease.entry()
	utility := catalog.UtilityFor(entry.Tools, tools, c.request.Tool())
	if utility == nil {
		return fault.New(fault.Request, fault.UnknownTool, "the server does not offer this tool")
	}
	run, err := utility.Bind(rawjson.Get(c.out.Params, "arguments"))
	if err != nil {
		return fault.From(err, fault.Request, fault.BadArguments)
	}
	c.out.Method, c.out.safe = "", !entry.Untrusted
	c.out.handler = func(a *attempt) client.Reply { return l.runUtility(a, run) }
	return c.approve(entry.Untrusted)
}

// timeoutOf returns a tool's timeout: by its exact name, or else its longest pattern, or else the entry's.
func timeoutOf(entry *config.Server, tool string) time.Duration {
	timeouts := entry.Tools.Timeouts
	if len(timeouts) == 0 || tool == "" {
		return entry.Timeout
	}
	if timeout, exact := timeouts[tool]; exact {
		return timeout
	}
	best := ""
	for pattern := range timeouts {
		comesFirst := len(pattern) > len(best) || len(pattern) == len(best) && pattern < best
		if comesFirst && glob.Any([]string{pattern}, tool) {
			best = pattern
		}
	}
	return cmp.Or(timeouts[best], entry.Timeout)
}

// approveTool believes an untrusted server's read-only mark once the host has approved a call under that very
// definition, for this conversation.
func (c *call) approveTool(entry *config.Server, tool *listing.Tool) *fault.Error {
	if c.approved || entry.AlwaysAsk || !entry.Untrusted || !tool.ReadOnly || c.conversation.Shares != nil {
		return c.approve(entry.AlwaysAsk || entry.Untrusted)
	}
	d := c.lease.Definition
	key, mark := toolOf{d.Name, tool.Name}, readOnlyMark{d.id, tool.Digests().Whole}
	if c.conversation.believes(key, mark) {
		return nil
	}
	failure := c.askApproval(true)
	if failure == nil {
		c.conversation.believe(key, mark)
	}
	return failure
}

// approve asks the host, once, if the request needs it.
func (c *call) approve(needed bool) *fault.Error {
	if !needed || c.approved {
		return nil
	}
	return c.askApproval(false)
}

func (c *call) askApproval(readOnly bool) *fault.Error {
	r := c.request
	approval := Approval{Server: r.Server, Instance: c.lease.Name, Tool: r.Tool(), ReadOnly: readOnly}
	switch {
	case r.Borrower != nil:
		approval.Arguments = []byte("{}")
	case r.Method == jsonrpc.CallTool:
		approval.Arguments = bytes.Clone(rawjson.Get(r.Params.Rest, "arguments"))
	default:
		approval.Method, approval.Arguments = r.Method, bytes.Clone(r.Params.Rest)
	}
	if r.Dispatched != nil {
		r.Dispatched()
	}
	failure := c.lease.approveCall(c.ctx, approval)
	c.approved = failure == nil
	return failure
}
