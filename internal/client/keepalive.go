package client

import (
	"context"
	"net/http"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// Keepalive asks the server whether it is there. A failure of class Request means no answer, a 429 or
// a 5xx; any other class is a verdict on the connection.
//
// It pings, and if that fails lets tools/list decide. Only a server that then lists its tools, after
// it refused the ping or left it unanswered for good, is spared pings from then on.
func (c *Client) Keepalive(ctx context.Context) *fault.Error {
	ctx, cancel := timing.WithTimeout(ctx, c.cfg.Waits.Keepalive)
	defer cancel()
	pingless := c.cfg.Memory.pingless.Load()
	lateAnswers := c.lateAnswers.Load()
	var ping Reply
	if !pingless {
		ping = c.ping(ctx)
		f := ping.Failure
		if f == nil || f.Class != fault.Request || f.Cause == fault.RateLimited || f.RetryAfter > 0 {
			return f
		}
	}
	list := c.listPage(ctx, nil)
	hasNoTools := !c.info.Offers("tools") && list.Answered() // then even a refusal is an answer
	switch {
	case list.Failure == nil || hasNoTools:
	case list.Failure.Class == fault.Request && isRefusal(&list):
		return fault.New(fault.Lost, fault.SessionLost, "the server no longer honours this session: %w", list.Failure)
	default:
		return list.Failure
	}
	if pingless {
		return nil
	}
	wasIgnored := ping.Failure.Cause == fault.Timeout && c.lateAnswers.Load() == lateAnswers
	if wasIgnored || isRefusal(&ping) {
		c.cfg.Memory.pingless.Store(true)
		c.cfg.Tolerated.Add(jsonrpc.PingUnanswered)
	}
	return nil
}

// ping is server/discover in the modern era. It is never cancelled, so that a busy server answers it late.
func (c *Client) ping(ctx context.Context) Reply {
	ctx, cancel := timing.WithTimeout(ctx, c.cfg.Waits.Keepalive/3)
	defer cancel()
	method := jsonrpc.Ping
	if c.info.Modern {
		method = jsonrpc.Discover
	}
	return c.Send(ctx, Request{Method: method, Uncancelled: true})
}

// isRefusal tells a failure that the server meant from one that may pass.
func isRefusal(reply *Reply) bool {
	if status := reply.Failure.Status; status != 0 {
		mayPass := status == http.StatusTooManyRequests || status == http.StatusRequestTimeout
		return status < http.StatusInternalServerError && !mayPass
	}
	return reply.Error != nil
}
