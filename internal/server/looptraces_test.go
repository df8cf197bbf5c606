package server

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	fsmcheck "github.com/mcpkeep/mcpkeep/fsm/check"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/internal/lifecycle"
	"github.com/mcpkeep/mcpkeep/internal/tracetest"
	"github.com/mcpkeep/mcpkeep/states"
	"github.com/mcpkeep/mcpkeep/states/listings"
)

type (
	lifecycleTrace = fsmcheck.Trace[states.State, states.Event, states.Guard, states.Effect]
	lifecycleStep  = fsmcheck.Step[states.State, states.Event, states.Guard, states.Effect]
	listingTrace   = fsmcheck.Trace[listings.State, listings.Event, listings.Guard, listings.Effect]
)

// A generated trace has no times. So the clock stands still, and the test raises what a timer or a call would,
// with its facts. The loop keeps the budget and the grace, and carries out every effect. The conformance suite's
// own traces have times, and leave the timers and the facts to the loop too.
func TestTheLifecyclesTracesThroughTheLoop(t *testing.T) {
	tracetest.Each(t, lifecycle.NewTable(), "../../conformance/testdata/generated", func(t *testing.T, trace *lifecycleTrace) {
		synctest.Test(t, func(t *testing.T) {
			table := lifecycle.NewTable()
			run := tracetest.Watch(t, &table, trace)
			w := newStage(t, table)
			var want outside
			for i, step := range trace.Steps {
				if step.Event != states.BudgetExhausted { // the loop has raised it with the step before
					w.bringAbout(step)
					synctest.Wait()
				}
				want.follow(step)
				if got := w.outside(); run.Taken() == i+1 && got != want {
					t.Fatalf("line %d: %v\n got %+v\nwant %+v", step.Line, step, got, want)
				}
			}
			run.Check(t)
		})
	})
}

// outside is what can be seen of an instance.
type outside struct {
	dials, attended                     int32
	dialling, connected, pinging, holds bool
	admits, published                   bool
}

func (o *outside) follow(step lifecycleStep) {
	switch step.Event {
	case states.DialOK:
		o.dialling, o.connected = false, true
	case states.KeepaliveOK, states.KeepaliveFailed:
		o.pinging = false
	default:
	}
	for _, effect := range step.Effects {
		switch effect {
		case states.DialAttended:
			o.attended++
			fallthrough
		case states.Dial:
			o.dials, o.dialling = o.dials+1, true
		case states.Drop:
			*o = outside{dials: o.dials, attended: o.attended, published: o.published}
		case states.Admit:
			o.admits = true
		case states.Publish, states.Withdraw:
			o.published = effect == states.Publish
		case states.Keepalive:
			o.pinging = true
		case states.Hold, states.Release:
			o.holds = effect == states.Hold
		default:
		}
	}
}

func (w *stage) outside() outside {
	s := w.in.Snapshot()
	o := outside{
		dials: w.dials.Load(), attended: w.attended.Load(), dialling: w.dial.Load() != nil, connected: w.open.Load() > 0,
		pinging: w.pinging.Load(), admits: s.connection != nil, published: s.Listing != nil,
	}
	if conn := s.connection; conn != nil {
		conn.mu.Lock()
		defer conn.mu.Unlock()
		o.holds = conn.gate == held
	}
	return o
}

func (w *stage) bringAbout(step lifecycleStep) {
	switch step.Event {
	case states.Preceded:
		w.predecessor = make(chan struct{})
		w.in.Start(w.predecessor)
	case states.Start:
		w.cached.Store(slices.Contains(step.Facts, states.Cached))
		if slices.Contains(step.Facts, states.Wanted) {
			w.in.cfg.Records = talkative{}
		}
		if w.predecessor == nil {
			w.in.Start(nil)
		} else {
			close(w.predecessor)
		}
	case states.Crowded:
		w.turn = make(chan struct{})
		go w.dial.Load().AwaitTurn(w.t.Context(), w.turn)
	case states.SlotFree:
		close(w.turn)
	case states.Respawned:
		w.dial.Load().Respawned()
	case states.DialOK:
		w.accepted <- struct{}{}
	case states.KeepaliveOK, states.KeepaliveFailed:
		w.in.mailbox.Push(func() {
			w.in.epoch.connection.keepalives.out = false
			w.pinging.Store(false)
			w.in.step(event{name: step.Event, facts: step.Facts})
		})
	case states.FilesChanged:
		w.in.mailbox.Push(func() {
			if conn := w.in.epoch.connection; conn != nil { // or the loop would find it quiet, and take the next step itself
				conn.enter(&attempt{cancel: func(error) {}})
			}
			w.in.step(event{name: step.Event, facts: step.Facts})
		})
	default:
		w.in.raise(event{name: step.Event, facts: step.Facts})
	}
}

// The test plays only the server and its users. The pauses end by themselves.
func TestTheListingsTracesThroughTheLoop(t *testing.T) {
	tracetest.Each(t, listings.Table, "../../states/listings/testdata/generated", func(t *testing.T, trace *listingTrace) {
		synctest.Test(t, func(t *testing.T) {
			run := tracetest.Watch(t, &listings.Table, trace)
			w := newStage(t, lifecycle.NewTable())
			w.in.Start(nil)
			w.accepted <- struct{}{}
			synctest.Wait()
			conn, fetches := w.in.Snapshot().connection, int32(0)
			for i, step := range trace.Steps {
				time.Sleep(shortTTL)
				switch step.Event {
				case listings.Notice:
					conn.changed.Store(false) // so that it is not merged with the last before the table sees it
					conn.ToolsChanged()
				case listings.Expired:
					conn.usedTools()
				case listings.Fetched:
					w.listed <- nil
				case listings.FetchFailed:
					w.listed <- fault.New(fault.Request, fault.ServerError, "no")
				case listings.PauseOver:
					for waited := 0; run.Taken() == i && waited < 600; waited++ {
						time.Sleep(time.Second)
					}
				}
				synctest.Wait()
				if slices.Contains(step.Effects, listings.Fetch) {
					fetches++
				}
				if got := w.fetches.Load(); got != fetches {
					t.Fatalf("line %d: %v: %d fetches, want %d", step.Line, step, got, fetches)
				}
			}
			run.Check(t)
		})
	})
}

const shortTTL = time.Millisecond

// A stage is an instance's world, and each of its connections. It holds each operation until the test ends it.
type stage struct {
	t  *testing.T
	in *Instance

	predecessor, turn chan struct{}
	accepted          chan struct{}
	listed            chan *fault.Error
	pauses            timing.Pauses

	dial                           atomic.Pointer[Dial]
	cached, pinging                atomic.Bool
	dials, attended, open, fetches atomic.Int32
}

func newStage(t *testing.T, table *lifecycle.Table) *stage {
	w := &stage{t: t, accepted: make(chan struct{}), listed: make(chan *fault.Error)}
	entry := config.Server{Command: "staged", ParallelCalls: true}
	w.in = NewInstance(InstanceConfig{
		Server: entry.WithDefaults(), Table: table, Waits: timing.Default(), World: w, Logger: slog.New(slog.DiscardHandler),
	})
	t.Cleanup(func() {
		w.in.Stop(fault.Closed)
		<-w.in.Done()
	})
	return w
}

func (w *stage) Dial(ctx context.Context, d *Dial) (Live, *listing.Listing, *fault.Error) {
	w.dials.Add(1)
	if d.Attended() {
		w.attended.Add(1)
	}
	w.dial.Store(d)
	defer w.dial.Store(nil)
	select {
	case <-w.accepted:
		w.open.Add(1)
		return stagedConn{w}, &listing.Listing{TTL: shortTTL}, nil
	case <-ctx.Done():
		return nil, nil, cancelled(ctx)
	}
}

func cancelled(ctx context.Context) *fault.Error {
	return fault.From(fmt.Errorf("staged: %w", ctx.Err()), fault.Request, fault.Cancelled)
}

func (w *stage) Cached(context.Context) *listing.Listing {
	if w.cached.Load() {
		return &listing.Listing{}
	}
	return nil
}

func (*stage) Enabled() bool                       { return true }
func (*stage) Subscribed() bool                    { return false }
func (*stage) AwaitLogin(context.Context) bool     { return false }
func (*stage) Explain(f *fault.Error) *fault.Error { return f }
func (*stage) Close()                              {}

// talkative are the records of a server that sends things unasked.
type talkative struct{}

func (talkative) Open(context.Context) (*listing.Listing, func())   { return &listing.Listing{}, nil }
func (talkative) Review(context.Context) (*listing.Listing, func()) { return nil, nil }
func (talkative) Speaks() bool                                      { return true }

type stagedConn struct{ w *stage }

func (c stagedConn) Keepalive(ctx context.Context) *fault.Error {
	c.w.pinging.Store(true)
	<-ctx.Done()
	c.w.pinging.Store(false)
	return cancelled(ctx)
}

func (c stagedConn) List(ctx context.Context) (*listing.Listing, *fault.Error) {
	c.w.fetches.Add(1)
	select {
	case failure := <-c.w.listed:
		return &listing.Listing{TTL: shortTTL}, failure
	case <-ctx.Done():
		return nil, cancelled(ctx)
	}
}

func (c stagedConn) Close() error {
	c.w.open.Add(-1)
	return nil
}

func (c stagedConn) Pauses() *timing.Pauses { return &c.w.pauses }
func (stagedConn) Serve(client.Events)      {}
func (stagedConn) Frozen() bool             { return false }
func (stagedConn) Unwrap() *client.Client   { return nil }
