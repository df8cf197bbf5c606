package dial

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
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
	Called() bool
}

// A dial is one attempt to connect. It implements client.DialHooks.
type dial struct {
	*Connector
	Lifecycle
	first bool
	// recorder is nil if the entry has no record.
	recorder *Recorder
	// entry is as it was resolved, and server has the helper's headers too.
	entry, server config.Server
	slot          *startSlot // nil unless it starts a child
	stderr        *probeFilter
	transport     config.Transport // of the latest dialer
}

// Dial returns a connection and its first tool list. It leaves nothing behind if it fails. recorder may be nil.
func (c *Connector) Dial(ctx context.Context, lifecycle Lifecycle, recorder *Recorder) (*Conn, *listing.Listing, *fault.Error) {
	d := &dial{Connector: c, Lifecycle: lifecycle, recorder: recorder, first: !c.dialled, stderr: &probeFilter{log: c.Stderr}}
	c.dialled = true
	if d.first {
		c.routeStderr(ctx)
	}
	c.update(func(i *Info) { i.Step, i.PID = StepConfig, 0 })
	began := time.Now()
	if failure := d.prepare(ctx); failure != nil {
		d.recordFailure(ctx, began)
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
	began = time.Now()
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
		d.recordFailure(ctx, began)
		return nil, nil, failure
	}
	c.timeouts = 0
	c.enter("")
	return live, tools, nil
}

// recordFailure counts a dial that was given up only if it had hung, since a client may leave before connect_timeout.
func (d *dial) recordFailure(ctx context.Context, began time.Time) {
	wasGivenUp := errors.Is(context.Cause(ctx), context.Canceled)
	if d.recorder != nil && (!wasGivenUp || time.Since(began) >= shortStart) {
		d.recorder.keepFailure(d.entry)
	}
}

// prepare settles what to connect to.
func (d *dial) prepare(ctx context.Context) (failure *fault.Error) {
	if d.entry, failure = d.resolve(ctx, !d.first || d.Owner.Personal); failure != nil {
		return failure
	}
	if failure = d.refuseMalware(ctx, d.entry, d.Pauses()); failure != nil {
		return failure
	}
	if d.server, failure = withHelpers(ctx, d.name, d.entry); failure != nil {
		return failure
	}
	d.Secrets.Learn(redact.FromHelper, d.server.Secrets...)
	if target := cmp.Or(d.server.URL, d.server.Command); target != d.memoryAbout || d.memory == nil {
		d.memory, d.memoryAbout = &client.Memory{}, target
	}
	return nil
}

// connect shakes hands, and readies the connection for calls.
func (d *dial) connect(ctx context.Context, auth jsonrpc.Authorizer) (*Conn, *listing.Listing, *fault.Error) {
	live, hooks := &Conn{connector: d.Connector}, client.DialHooks(d)
	if d.recorder != nil {
		live.recording = &recording{Recorder: d.recorder, DialHooks: d, entry: d.entry, called: d.Called, dialLogin: d.loginID()}
		hooks = live.recording
	}
	opened, failure := d.open(ctx, client.Config{
		Server: d.server, Client: cmp.Or(d.Owner.Client, d.Client), Waits: d.Waits, Auth: auth, Inbound: d.Inbound,
		Tolerated: &d.Tolerated, Memory: d.memory, FirstDial: d.first, DialHooks: hooks,
	})
	if failure != nil {
		return nil, nil, d.diagnose(ctx, failure)
	}
	live.Client = opened
	d.describe(opened.ServerInfo().Raw, opened.ServerInfo().Version)
	tools, failure := d.makeReady(ctx, live)
	if failure != nil {
		d.Discarded(opened.Close())
		return nil, nil, fault.OnDial(failure)
	}
	d.update(func(i *Info) { i.PID = opened.PID() })
	return live, tools, nil
}

// describe notes the result of a handshake.
func (c *Connector) describe(said json.RawMessage, protocol string) {
	const longestInstructions = 32 << 10
	instructions := c.Secrets.Excerpt(rawjson.TextAt(said, "instructions"), longestInstructions)
	c.update(func(i *Info) { i.Protocol, i.Instructions, i.ServerInfo = protocol, instructions, said })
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

// Conn is a client whose tool lists are redacted and recorded.
type Conn struct {
	*client.Client
	connector *Connector
	recording *recording // nil if the entry has no record
}

// Unwrap returns the client itself.
func (c *Conn) Unwrap() *client.Client { return c.Client }

// Serve starts reporting to events, as the client's Serve does, and tells the recording that the dial is over.
func (c *Conn) Serve(events client.Events) {
	if c.recording != nil {
		c.recording.serve(c.Client, events)
	}
	c.Client.Serve(events)
}

// List fetches the tools, and the rest of the entry's record.
func (c *Conn) List(ctx context.Context) (*listing.Listing, *fault.Error) {
	tools, failure := c.Client.List(ctx)
	if failure != nil {
		return nil, failure
	}
	for i, reason := range tools.Dropped {
		tools.Dropped[i] = c.connector.Secrets.Text(reason)
	}
	if c.recording != nil {
		tools = c.recording.record(ctx, c.Client, tools)
	}
	return tools, nil
}

// Close ends the connection.
func (c *Conn) Close() error {
	hadEnded := c.recording != nil && c.recording.failedToStart()
	err := c.Client.Close()
	if hadEnded {
		c.recording.keepFailure(c.recording.entry)
	}
	c.connector.Stderr.Flush()
	c.connector.update(func(i *Info) { i.PID = 0 })
	return err
}
