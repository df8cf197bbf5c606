package dial

import (
	"cmp"
	"context"
	"errors"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// Lifecycle is what a dial needs of the machine that has asked for it. *server.Dial documents the methods.
type Lifecycle interface {
	Attended() bool
	Pauses() *timing.Pauses
	AwaitTurn(ctx context.Context, turn <-chan struct{}) bool
	Respawned()
}

// A dial is one attempt to connect. It implements client.DialHooks.
type dial struct {
	*Connector
	Lifecycle
	first bool
	// entry is as it was resolved, and server has the helper's headers too.
	entry, server config.Server
	slot          *startSlot // nil unless it starts a child
	stderr        *probeFilter
	transport     config.Transport // of the latest dialer
}

// Dial returns a connection and its first tool list. It leaves nothing behind if it fails.
func (c *Connector) Dial(ctx context.Context, lifecycle Lifecycle) (*Conn, *listing.Listing, *fault.Error) {
	d := &dial{Connector: c, Lifecycle: lifecycle, first: !c.dialled, stderr: &probeFilter{log: c.Stderr}}
	c.dialled = true
	c.update(func(i *Info) { i.Step, i.PID = StepConfig, 0 })
	if failure := d.prepare(ctx); failure != nil {
		return nil, nil, failure
	}
	if d.first && !c.Owner.Personal { // the main instance has installed it
		unlock := c.lockFirstStart(ctx, d.entry, d.Pauses())
		defer unlock()
	}
	if d.server.Transport == config.Stdio {
		d.slot = c.starts.request(c.timeouts, d.server.ConnectTimeout)
		defer d.slot.release()
		if !d.AwaitTurn(ctx, d.slot.granted) {
			return nil, nil, fault.From(ctx.Err(), fault.Lost, fault.Cancelled)
		}
	}
	var live *Conn
	var tools *listing.Listing
	failure := c.withLogin(ctx, d.server, d.Attended(), d.Pauses(), func(auth jsonrpc.Authorizer) (failure *fault.Error) {
		live, tools, failure = d.connect(ctx, auth)
		return failure
	})
	if failure != nil {
		if errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
			c.timeouts++
		}
		return nil, nil, failure
	}
	c.timeouts = 0
	c.enter("")
	return live, tools, nil
}

// prepare settles what to connect to.
func (d *dial) prepare(ctx context.Context) (failure *fault.Error) {
	if d.entry, failure = d.resolve(ctx, !d.first || d.Owner.Personal); failure != nil {
		return failure
	}
	if failure = d.refuseMalware(ctx, d.entry, d.Pauses()); failure != nil {
		return failure
	}
	if d.server, failure = withHelperHeaders(ctx, d.name, d.entry); failure != nil {
		return failure
	}
	d.Secrets.Learn(d.server.Secrets...)
	if target := cmp.Or(d.server.URL, d.server.Command); target != d.memoryAbout || d.memory == nil {
		d.memory, d.memoryAbout = &client.Memory{}, target
	}
	return nil
}

// connect shakes hands, and readies the connection for calls.
func (d *dial) connect(ctx context.Context, auth jsonrpc.Authorizer) (*Conn, *listing.Listing, *fault.Error) {
	s, failure := d.open(ctx, client.Config{
		Server: d.server, Client: cmp.Or(d.Owner.Client, d.Client), Waits: d.Waits, Auth: auth, Inbound: d.Inbound,
		Tolerated: &d.Tolerated, Memory: d.memory, FirstDial: d.first, DialHooks: d,
	})
	if failure != nil {
		return nil, nil, d.diagnose(ctx, failure)
	}
	info := s.ServerInfo()
	const longestInstructions = 32 << 10
	instructions := d.Secrets.Excerpt(info.Instructions, longestInstructions)
	d.update(func(i *Info) { i.Protocol, i.Instructions, i.ServerInfo = info.Version, instructions, info.Raw })
	live := &Conn{Client: s, connector: d.Connector, entry: d.entry}
	tools, failure := d.makeReady(ctx, live)
	if failure != nil {
		d.Discarded(s.Close())
		return nil, nil, fault.OnDial(failure)
	}
	d.update(func(i *Info) { i.PID = s.PID() })
	return live, tools, nil
}

// makeReady lists the tools last, since a set-up may change them.
func (d *dial) makeReady(ctx context.Context, live *Conn) (*listing.Listing, *fault.Error) {
	subscriptions := d.Subscriptions() // before the set-up adds its own, which have missed nothing
	live.AwaitRoots(ctx)               // which may decide what can be set up and subscribed to
	if d.SetUp != nil {
		d.enter(StepSetUp)
		if failure := d.SetUp(ctx, live.Client, d.Pauses()); failure != nil {
			return nil, failure
		}
	}
	d.enter(StepList)
	live.Restore(ctx, subscriptions)
	tools, failure := live.List(ctx)
	if failure == nil && live.Changed() { // servers often add tools just after the handshake
		return live.List(ctx)
	}
	return tools, failure
}

// Conn is a client whose tool lists are redacted and cached.
type Conn struct {
	*client.Client
	connector *Connector
	entry     config.Server
}

// Unwrap returns the client itself.
func (k *Conn) Unwrap() *client.Client { return k.Client }

// List fetches the tools, and stores them for a lazy entry.
func (k *Conn) List(ctx context.Context) (*listing.Listing, *fault.Error) {
	tools, failure := k.Client.List(ctx)
	if failure != nil {
		return nil, failure
	}
	c := k.connector
	for i, reason := range tools.Dropped {
		tools.Dropped[i] = c.Secrets.Text(reason)
	}
	c.store(k.entry, c.cacheKey(k.entry), tools)
	return tools, nil
}

// Close ends the connection.
func (k *Conn) Close() error {
	err := k.Client.Close()
	k.connector.Stderr.Flush()
	k.connector.update(func(i *Info) { i.PID = 0 })
	return err
}
