package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/guard"
	"github.com/mcpkeep/mcpkeep/internal/base/pump"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/client/inbound"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// These bound the notifications that wait for the host's functions, for one instance and for one call.
const (
	backlog      = 256
	backlogBytes = 4 << 20
)

// Host holds a supervisor's functions, which its Options document. All but OnStep may be nil.
type Host struct {
	Approve func(context.Context, Approval) error
	Sample  func(
		ctx context.Context, server, model string, params *mcp.CreateMessageWithToolsParams,
	) (*mcp.CreateMessageWithToolsResult, error)
	Elicit         func(ctx context.Context, server string, params *mcp.ElicitParams) (*mcp.ElicitResult, error)
	Relay          *Relay
	SetUp          func(ctx context.Context, server string, session *mcp.ClientSession) error
	OnNotification func(Notification)
	// OnStep is called on an instance's loop, and must not block.
	OnStep func(*Lease, Record)
}

// Relay has the fields of mcpkeep.Relay, which documents them.
type Relay struct {
	Capabilities json.RawMessage
	PreferLegacy bool
	Answer       func(ctx context.Context, server, method string, params json.RawMessage) (json.RawMessage, error)
}

// Approval has the fields of mcpkeep.Approval, which documents them.
type Approval struct {
	Server, Instance string
	Tool             string
	Arguments        json.RawMessage
	ReadOnly         bool
	Method           string
	Sampling         *mcp.CreateMessageWithToolsParams
}

// Notification has the fields of mcpkeep.Notification, which documents them.
type Notification struct {
	Server, Instance, Method string
	Params                   json.RawMessage
	URI                      string
	Missed                   bool
}

func notificationOf(server, instance string, heard inbound.Notification) Notification {
	n := Notification{Server: server, Instance: instance, Method: heard.Method, Params: heard.Params, Missed: heard.Missed}
	if n.Method == jsonrpc.ResourceUpdated {
		n.URI = rawjson.TextAt(n.Params, "uri")
	}
	return n
}

// functions returns the supervisor's functions, with a conversation's in their place if the instance is its own.
func (l *Lease) functions() Host {
	host := l.registry().Host
	if c := l.owner.conversation; c != nil {
		host.Relay = cmp.Or(c.Relay, host.Relay)
		if c.OnNotification != nil {
			host.OnNotification = c.OnNotification
		}
	}
	return host
}

// newHost binds the host's functions to the lease.
func (l *Lease) newHost() *inbound.Host {
	own, name, r := l.functions(), l.Definition.Name, l.registry()
	host := &inbound.Host{
		Logger: l.logger,
		Approve: func(ctx context.Context, params *mcp.CreateMessageWithToolsParams) error {
			return r.approve(ctx, Approval{Server: name, Instance: l.Name, Sampling: params})
		},
		Untrusted: func() bool { return l.entry().Untrusted },
		Roots:     l.Definition.roots, SessionState: l.state.snapshot,
		Hear: l.hear, HearsLists: own.OnNotification != nil,
	}
	if sample := own.Sample; sample != nil {
		host.Sample = func(
			ctx context.Context, model string, params *mcp.CreateMessageWithToolsParams,
		) (*mcp.CreateMessageWithToolsResult, error) {
			return sample(ctx, name, model, params)
		}
	}
	if elicit := own.Elicit; elicit != nil {
		host.Elicit = func(ctx context.Context, params *mcp.ElicitParams) (*mcp.ElicitResult, error) {
			return elicit(ctx, name, params)
		}
	}
	if relay := own.Relay; relay != nil {
		host.Capabilities, host.PrefersLegacy = relay.Capabilities, relay.PreferLegacy
		host.Answer = func(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error) {
			return relay.Answer(ctx, name, method, params)
		}
	}
	return host
}

func (r *Registry) approve(ctx context.Context, request Approval) error {
	if r.Host.Approve == nil {
		return errors.New("the server is untrusted, and this program has no way to ask for approval")
	}
	return r.Host.Approve(ctx, request)
}

// approveCall waits for the host until the call's context ends, the supervisor closes, or the lease is gone.
func (l *Lease) approveCall(ctx context.Context, request Approval) *fault.Error {
	r := l.registry()
	asking, cancel := context.WithCancel(ctx)
	defer cancel()
	for _, end := range []context.Context{r.life, l.released} {
		stop := context.AfterFunc(end, cancel)
		defer stop()
	}
	_, err := guard.Await(asking, 0, func() (struct{}, error) { return struct{}{}, r.approve(asking, request) })
	switch {
	case r.IsClosed():
		return fault.New(fault.Request, fault.Closed, "the supervisor is closed")
	case l.released.Err() != nil:
		return fault.New(fault.Request, fault.Reconfigured, "the server was removed or reconfigured")
	case err != nil && ctx.Err() != nil:
		return contextFailure(ctx, "while the call waited for approval")
	case err != nil:
		return fault.New(fault.Request, fault.NotApproved, "not approved: %w", err)
	}
	return nil
}

func (l *Lease) newNotifications() *pump.Pump[Notification] {
	hook := l.functions().OnNotification
	if hook == nil {
		return nil
	}
	tell := func(n Notification, missed int) {
		n.Missed = n.Missed || missed > 0
		hook(n)
	}
	size := func(n Notification) int { return len(n.Params) + len(n.URI) }
	return pump.NewSized(backlog, backlogBytes, size, pump.Guarded(tell, l.registry().LogPanic("OnNotification")))
}

func (l *Lease) hear(heard inbound.Notification) {
	n := notificationOf(l.Definition.Name, l.Name, heard)
	isSubscribed := l.state.deliver(n)
	isAnothers := n.Method == jsonrpc.ResourceUpdated && l.poolKey != "" && !isSubscribed
	if l.notifications != nil && !isAnothers {
		l.notifications.Push(n)
	}
}

// LogPanic returns a function that logs a panic of the host's. Its value may hold a secret, so that stays out.
func (r *Registry) LogPanic(function string) func(error) {
	return func(error) {
		r.Logger.Error("a function of the host's panicked, and mcpkeep went on", "function", function)
	}
}
