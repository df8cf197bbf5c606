package server

import (
	"context"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// translate fits a client's request to the era of the connection that it is about to go out on, which a
// restart may have changed. Within one era, questions and tasks are left to that client.
func (c *call) translate(conn *connection) {
	proxy, out, info := c.request.Proxy, &c.out, conn.client.ServerInfo()
	sameEra := proxy.Modern == info.Modern
	// An untrusted server's questions need approval. A legacy task's come as requests, and so get it either way.
	out.keepsInput = sameEra && !c.lease.entry().Untrusted
	out.keepsTasks = out.keepsInput || sameEra && !info.Modern
	switch {
	case proxy.Modern && !info.Modern:
		out.Meta = rawjson.Without(out.Meta, jsonrpc.ModernMetaKeys...)
	case !proxy.Modern && info.Modern && rawjson.Get(out.Params, "task") != nil:
		out.Params = rawjson.Without(out.Params, "task")
	}
	outlivesTheCall := !info.Modern && info.Offers("tasks") // as a task's progress does
	if !outlivesTheCall && rawjson.Get(out.Meta, "progressToken") != nil {
		out.Meta = rawjson.Without(out.Meta, "progressToken")
	}
	saysItsOwnLevel := sameEra && info.Modern
	if proxy.LogLevel != "" && !saysItsOwnLevel && !c.lease.isStandIn() && info.Offers("logging") {
		c.lease.askForLogs(c.ctx, conn.client, proxy.LogLevel)
	}
}

// askForLogs has a server send its messages from that level up, unless it has been asked for those already.
// If it does not answer, the next call asks again.
func (l *Lease) askForLogs(ctx context.Context, conn *client.Client, level string) {
	if l.state.bringsLogs(level) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, l.waits().Optional)
	defer cancel()
	if reply := conn.SetLogLevel(ctx, level); reply.Answered() {
		l.state.setLogLevel(level)
	}
}
