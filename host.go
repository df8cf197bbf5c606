package mcpkeep

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/guard"
	"github.com/mcpkeep/mcpkeep/internal/base/pump"
	"github.com/mcpkeep/mcpkeep/internal/client/inbound"
	driver "github.com/mcpkeep/mcpkeep/internal/server"
)

// This file binds the host's functions to one entry.

// notificationBacklog bounds one server's notifications that wait for Options.OnNotification.
const notificationBacklog = 256

func (e *entry) newHost() *inbound.Host {
	opts, name := &e.sup.opts, e.name
	host := &inbound.Host{
		Approve: func(ctx context.Context, params *mcp.CreateMessageWithToolsParams) error {
			return e.sup.approve(ctx, Approval{Server: name, Sampling: params})
		},
		Untrusted: func() bool { return e.config().Untrusted },
		Roots:     e.roots, Standing: e.standing.snapshot,
		Hear: e.hear, HearsLists: opts.OnNotification != nil,
	}
	if opts.Sample != nil {
		host.Sample = func(
			ctx context.Context, model string, params *mcp.CreateMessageWithToolsParams,
		) (*mcp.CreateMessageWithToolsResult, error) {
			return opts.Sample(ctx, SamplingRequest{name, model, params})
		}
	}
	if opts.Elicit != nil {
		host.Elicit = func(ctx context.Context, params *mcp.ElicitParams) (*mcp.ElicitResult, error) {
			return opts.Elicit(ctx, name, params)
		}
	}
	if relay := opts.Relay; relay != nil {
		host.Capabilities, host.PrefersLegacy = relay.Capabilities, relay.PreferLegacy
		host.Answer = func(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error) {
			return relay.Answer(ctx, name, method, params)
		}
	}
	return host
}

func (s *Supervisor) approve(ctx context.Context, request Approval) error {
	if s.opts.Approve == nil {
		return errors.New("the server is untrusted, and this program has no way to ask for approval")
	}
	return s.opts.Approve(ctx, request)
}

// approveCall waits for the host until the call's context ends, the supervisor closes, or the entry is gone.
func (e *entry) approveCall(ctx context.Context, request Approval) *fault.Error {
	s := e.sup
	asking, cancel := context.WithCancel(ctx)
	defer cancel()
	for _, end := range []context.Context{s.life, e.released} {
		stop := context.AfterFunc(end, cancel)
		defer stop()
	}
	_, err := guard.Await(asking, 0, func() (struct{}, error) { return struct{}{}, s.approve(asking, request) })
	switch {
	case s.isClosed():
		return fault.New(fault.Request, fault.Closed, "the supervisor is closed")
	case e.released.Err() != nil:
		return fault.New(fault.Request, fault.Reconfigured, "the server was removed or reconfigured")
	case err != nil:
		return fault.New(fault.Request, fault.NotApproved, "not approved: %w", err)
	}
	return nil
}

func (e *entry) newNotifications() *pump.Pump[Notification] {
	hook := e.sup.opts.OnNotification
	if hook == nil {
		return nil
	}
	tell := func(n Notification, missed int) {
		n.Missed = n.Missed || missed > 0
		hook(n)
	}
	return pump.New(notificationBacklog, pump.Guarded(tell, e.sup.logPanic("OnNotification")))
}

func (e *entry) hear(heard inbound.Notification) {
	n := notificationOf(e.name, heard)
	e.standing.deliver(n)
	if e.notifications != nil {
		e.notifications.Push(n)
	}
}

// setUp runs Options.SetUp on a connection that has yet to be admitted.
func (e *entry) setUp(leg driver.Leg) *fault.Error {
	s := e.sup
	reply := e.lend(func(ctx context.Context, session *mcp.ClientSession) error {
		_, err := guard.Await(ctx, s.shared.Waits.HostGrace, func() (struct{}, error) {
			return struct{}{}, s.opts.SetUp(ctx, e.name, session)
		})
		return err
	})(leg)
	if f := reply.Failure; f != nil && f.Class == fault.Request {
		return fault.New(fault.Lost, fault.SetUpFailed, "the set-up failed: %w", f.Err)
	}
	return reply.Failure
}

// logPanic returns a function that logs a panic of the host's. Its value may hold a secret, so that stays out.
func (s *Supervisor) logPanic(function string) func(error) {
	return func(error) {
		s.logs.Logger.Error("a function of the host's panicked, and mcpkeep went on", "function", function)
	}
}
