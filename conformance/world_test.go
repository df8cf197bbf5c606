package conformance_test

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/mcpkeep/mcpkeep/conformance"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/internal/server"
	"github.com/mcpkeep/mcpkeep/states"
	"github.com/mcpkeep/mcpkeep/transport"
)

type operation int

const (
	dialling operation = iota
	pinging
	fetching
)

// A scriptedWorld holds each of the driver's operations until the script answers it.
type scriptedWorld struct {
	trace  *conformance.Trace
	pauses timing.Pauses
	logins chan struct{}

	mu      sync.Mutex
	at      int // the step being played
	waiting map[operation]chan *fault.Error
	dial    *server.Dial
	events  []client.Events // of each connection so far
	wakeUps int
}

func (w *scriptedWorld) moveTo(index int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.at = index
}

func (w *scriptedWorld) step() conformance.Step {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.trace.Steps[w.at]
}

func (w *scriptedWorld) latestDial() *server.Dial {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.dial
}

func (w *scriptedWorld) connection(stale bool) client.Events {
	w.mu.Lock()
	defer w.mu.Unlock()
	if stale {
		return w.events[len(w.events)-2]
	}
	return w.events[len(w.events)-1]
}

// answer reports whether the operation was waiting.
func (w *scriptedWorld) answer(op operation, failure *fault.Error) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	reply, out := w.waiting[op]
	if out {
		delete(w.waiting, op)
		reply <- failure
	}
	return out
}

// await blocks an operation until its answer. It outlives its context if the trace has it report late.
func (w *scriptedWorld) await(ctx context.Context, op operation) *fault.Error {
	reply := make(chan *fault.Error, 1)
	w.mu.Lock()
	w.waiting[op] = reply
	w.mu.Unlock()
	select {
	case failure := <-reply:
		return failure
	case <-ctx.Done():
	}
	w.mu.Lock()
	late := slices.ContainsFunc(w.trace.Steps[w.at+1:], func(step conformance.Step) bool { return step.Input.Stale })
	if !late {
		delete(w.waiting, op)
	}
	w.mu.Unlock()
	if late {
		return <-reply
	}
	return fault.From(ctx.Err(), fault.Request, fault.Cancelled)
}

func (w *scriptedWorld) Dial(ctx context.Context, dial *server.Dial) (server.Live, *listing.Listing, *fault.Error) {
	w.mu.Lock()
	w.dial = dial
	w.mu.Unlock()
	if failure := w.await(ctx, dialling); failure != nil {
		return nil, nil, failure
	}
	return scriptedConn{world: w}, &listing.Listing{}, nil
}

func (w *scriptedWorld) Cached(context.Context) *listing.Listing {
	isCached := func(step conformance.Step) bool { return slices.Contains(step.Input.Facts, states.Cached) }
	if slices.ContainsFunc(w.trace.Steps, isCached) {
		return &listing.Listing{}
	}
	return nil
}

func (w *scriptedWorld) Enabled() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	wakeUps := slices.DeleteFunc(slices.Clone(w.trace.Steps), func(step conformance.Step) bool {
		return step.Input.Event != states.SelfProbe && step.Input.Event != states.Login && step.Input.Event != states.FilesChanged
	})
	w.wakeUps++
	return w.wakeUps <= len(wakeUps) && slices.Contains(wakeUps[w.wakeUps-1].Input.Facts, states.Enabled)
}

func (w *scriptedWorld) AwaitLogin(ctx context.Context) bool {
	select {
	case <-w.logins:
		return true
	case <-ctx.Done():
		return false
	}
}

func (*scriptedWorld) Subscribed() bool                    { return false }
func (*scriptedWorld) Explain(f *fault.Error) *fault.Error { return f }
func (*scriptedWorld) Close()                              {}

// scriptedRecords say what the step that is being played says.
type scriptedRecords struct{ world *scriptedWorld }

func (r scriptedRecords) Open(ctx context.Context) (*listing.Listing, func()) {
	return r.world.Cached(ctx), func() {}
}

func (r scriptedRecords) Review(context.Context) (*listing.Listing, func()) {
	if slices.Contains(r.world.step().Input.Facts, states.Outdated) {
		return nil, func() {}
	}
	return &listing.Listing{}, func() {}
}

func (r scriptedRecords) Speaks() bool {
	return slices.Contains(r.world.step().Input.Facts, states.Wanted)
}

// A scriptedConn has only what the lifecycle uses. The scripted calls send nothing through it.
type scriptedConn struct {
	world *scriptedWorld
}

func (c scriptedConn) Serve(events client.Events) {
	c.world.mu.Lock()
	defer c.world.mu.Unlock()
	c.world.events = append(c.world.events, events)
}

func (c scriptedConn) Keepalive(ctx context.Context) *fault.Error { return c.world.await(ctx, pinging) }

func (c scriptedConn) List(ctx context.Context) (*listing.Listing, *fault.Error) {
	return &listing.Listing{}, c.world.await(ctx, fetching)
}

func (c scriptedConn) Pauses() *timing.Pauses { return &c.world.pauses }
func (scriptedConn) Unwrap() *client.Client   { return nil }
func (scriptedConn) Frozen() bool             { return false }
func (scriptedConn) Close() error             { return nil }

// A scriptedCall says how a call fares.
type scriptedCall int

const (
	answered      scriptedCall = iota
	timingOut                  // after a millisecond
	silent                     // until the script ends it, which leaves no evidence
	askingAPerson              // likewise, with its clock stopped
)

func (c scriptedCall) timeout() time.Duration {
	if c == timingOut {
		return time.Millisecond
	}
	return time.Hour
}

func (c scriptedCall) play(ctx context.Context, clock *timing.Pauses) client.Reply {
	if c == answered {
		return client.Reply{Result: json.RawMessage("{}"), Delivery: transport.MayHaveRun}
	}
	if c == askingAPerson {
		defer clock.Begin()()
	}
	<-ctx.Done()
	if c == timingOut {
		return client.Reply{Failure: fault.New(fault.Request, fault.Timeout, "late"), Delivery: transport.MayHaveRun}
	}
	return client.Reply{}
}
