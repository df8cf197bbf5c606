package conformance

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/machines/lifecycle"
	"github.com/mcpkeep/mcpkeep/internal/protocol/session"
	"github.com/mcpkeep/mcpkeep/internal/protocol/wire"
	"github.com/mcpkeep/mcpkeep/internal/server/driver"
	"github.com/mcpkeep/mcpkeep/states"
)

// The script plays only the outside world. Timers must fire by themselves, at the trace's times,
// and the driver must work out each fact for itself.
func TestCorpusThroughTheDriver(t *testing.T) {
	for name, tr := range loadCorpus(t) {
		if tr.From == nil { // a driver cannot begin mid-life
			t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { playThroughDriver(t, tr) }) })
		}
	}
}

type operation int

const (
	dialling operation = iota
	pinging
	fetching
)

// script is the driver's World, and each of its connections.
type script struct {
	trace  *Trace
	server *driver.Server
	pauses timing.Pauses

	mu      sync.Mutex
	at      int // the step being played
	waiting map[operation]chan *fault.Error
	events  []session.Events // of each connection so far
	probes  int
	release context.CancelFunc // ends the call that is being held in flight
}

func playThroughDriver(t *testing.T, tr *Trace) {
	p := tr.Policy
	s := &script{trace: tr, waiting: map[operation]chan *fault.Error{}}
	s.server = driver.New(driver.Config{
		Table: lifecycle.NewTable(), Waits: timing.Default(), World: s, Logger: slog.New(slog.DiscardHandler),
		Server: config.Server{
			Command: "scripted", ParallelCalls: true, KeepaliveInterval: tr.Timers.Keepalive, IdleTimeout: tr.Timers.Idle, MaxLifetime: tr.Timers.Lifetime,
			Retry: config.Retry{FirstRetries: &p.FirstRetries, Retries: &p.Retries, Delay: p.Delay, MaxDelay: p.MaxDelay,
				ProbeDelay: p.ProbeDelay, MaxProbeDelay: p.MaxProbeDelay, Jitter: new(0.0)},
		}.WithDefaults(),
	})
	defer func() {
		s.endCall()
		s.server.Stop(fault.Closed)
		<-s.server.Done()
	}()
	for i, step := range tr.Steps {
		s.play(t, i)
		synctest.Wait()
		records, earlier := s.server.History()
		if len(records)+earlier <= i {
			t.Fatalf("line %d: the driver did not raise %s", step.Line, step.Input.Event)
		}
		got := records[i-earlier]
		if got.Input.Event != step.Input.Event || got.Input.Elapsed != step.Input.Elapsed || got.Input.Stale != step.Input.Stale {
			t.Fatalf("line %d: expected %v\nactual   %v", step.Line, step, Step{Input: got.Input, Outcome: got.Outcome})
		}
		if err := compare(step, got.Outcome, nil); err != nil {
			t.Fatal(err)
		}
		if step.Input.Event != states.Expire {
			s.endCall()
		}
	}
	if err := Replay(s.server.Trace(), Reference()); err != nil {
		t.Errorf("the driver's own recording: %v", err)
	}
}

func (s *script) play(t *testing.T, index int) {
	s.mu.Lock()
	s.at = index
	s.mu.Unlock()
	in := s.trace.Steps[index].Input
	quiet := slices.Contains(in.Facts, states.Quiet)
	if in.Elapsed > 0 {
		if slices.Contains(in.Facts, states.Active) || in.Event == states.Expire && !quiet {
			time.Sleep(in.Elapsed - time.Millisecond)
			s.beginCall(false)
			in.Elapsed = time.Millisecond
		}
		time.Sleep(in.Elapsed)
		synctest.Wait()
	}
	failure := &fault.Error{Class: fault.Class(in.Event), Cause: in.Cause, RetryAfter: in.RetryAfter}
	switch in.Event {
	case states.Start:
		s.server.Start(nil)
	case states.Reconnect:
		s.server.Reconnect()
	case states.Stop:
		s.server.Stop(in.Cause)
	case states.Demand, states.CallServed:
		s.beginCall(true)
	case states.DialOK:
		s.mustAnswer(t, dialling, nil)
	case states.Lost, states.AuthFailed, states.Fatal:
		if !s.answer(dialling, failure) {
			s.connection(in.Stale).Failed(failure)
		}
	case states.KeepaliveOK:
		s.mustAnswer(t, pinging, nil)
	case states.KeepaliveFailed:
		s.mustAnswer(t, pinging, &fault.Error{Class: fault.Request, Cause: fault.Timeout})
	case states.Doubt:
		s.connection(false).Doubt()
	case states.ToolsChanged:
		s.connection(false).ToolsChanged()
	case states.ToolsListed:
		s.mustAnswer(t, fetching, nil)
	case states.Expire:
		if quiet {
			s.endCall()
		}
	case states.Tick, states.RetryDue, states.SelfProbe, states.BudgetExhausted:
	}
}

func (s *script) connection(stale bool) session.Events {
	s.mu.Lock()
	defer s.mu.Unlock()
	if stale {
		return s.events[len(s.events)-2]
	}
	return s.events[len(s.events)-1]
}

func (s *script) answer(op operation, failure *fault.Error) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	reply, out := s.waiting[op]
	if delete(s.waiting, op); out {
		reply <- failure
	}
	return out
}

func (s *script) mustAnswer(t *testing.T, op operation, failure *fault.Error) {
	if !s.answer(op, failure) {
		t.Fatalf("line %d: the driver has asked for nothing of the kind", s.trace.Steps[s.at].Line)
	}
}

// await blocks an operation until its answer. It outlives its context if the trace has it report late.
func (s *script) await(ctx context.Context, op operation) *fault.Error {
	reply := make(chan *fault.Error, 1)
	s.mu.Lock()
	s.waiting[op] = reply
	s.mu.Unlock()
	select {
	case failure := <-reply:
		return failure
	case <-ctx.Done():
	}
	s.mu.Lock()
	late := slices.ContainsFunc(s.trace.Steps[s.at+1:], func(step Step) bool { return step.Input.Stale })
	if !late {
		delete(s.waiting, op)
	}
	s.mu.Unlock()
	if late {
		return <-reply
	}
	return fault.From(ctx.Err(), fault.Request, fault.Cancelled)
}

// A scriptedCall is answered at once, or held in flight until it is released without a trace.
type scriptedCall struct{ answered bool }

func (scriptedCall) Interrupt() <-chan struct{} { return nil }

func (c scriptedCall) Prepare(context.Context, *listing.Listing) (driver.Plan, *fault.Error) {
	return driver.Plan{Timeout: time.Hour, Request: session.Request{Run: func(ctx context.Context, _ *mcp.ClientSession) error {
		if !c.answered {
			<-ctx.Done()
			return nil
		}
		wire.ReceiptFrom(ctx).Answer(nil, nil)
		return nil
	}}}, nil
}

func (s *script) beginCall(answered bool) {
	var ctx context.Context
	ctx, s.release = context.WithCancel(context.Background())
	go s.server.Call(ctx, scriptedCall{answered})
	synctest.Wait()
}

func (s *script) endCall() {
	if s.release != nil {
		s.release()
		synctest.Wait()
	}
}

func (s *script) Dial(ctx context.Context, _ bool, _ *timing.Pauses) (driver.Conn, *listing.Listing, *fault.Error) {
	if failure := s.await(ctx, dialling); failure != nil {
		return nil, nil, failure
	}
	return scriptedConn{s}, &listing.Listing{}, nil
}

func (s *script) Cached(context.Context) *listing.Listing {
	if slices.Contains(s.trace.Steps[0].Input.Facts, states.Cached) {
		return &listing.Listing{}
	}
	return nil
}

func (s *script) Enabled() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	probes := slices.DeleteFunc(slices.Clone(s.trace.Steps), func(step Step) bool { return step.Input.Event != states.SelfProbe })
	s.probes++
	return s.probes <= len(probes) && slices.Contains(probes[s.probes-1].Input.Facts, states.Enabled)
}

func (*script) AwaitLogin(context.Context) bool     { return false }
func (*script) Explain(f *fault.Error) *fault.Error { return f }
func (*script) Close()                              {}

type scriptedConn struct{ script *script }

func (c scriptedConn) Serve(events session.Events) {
	c.script.mu.Lock()
	defer c.script.mu.Unlock()
	c.script.events = append(c.script.events, events)
}

func (scriptedConn) Do(ctx context.Context, r session.Request) (*mcp.CallToolResult, error) {
	return nil, r.Run(ctx, nil)
}

func (scriptedConn) Judge(_ wire.Fate, err error) *fault.Error {
	return fault.From(err, fault.Request, fault.BadReply)
}

func (c scriptedConn) Keepalive(ctx context.Context) *fault.Error {
	return c.script.await(ctx, pinging)
}

func (c scriptedConn) List(ctx context.Context) (*listing.Listing, *fault.Error) {
	return &listing.Listing{}, c.script.await(ctx, fetching)
}

func (c scriptedConn) Pauses() *timing.Pauses { return &c.script.pauses }
func (scriptedConn) Close() error             { return nil }
