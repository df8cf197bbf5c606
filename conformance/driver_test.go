package conformance_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/conformance"
	"github.com/mcpkeep/mcpkeep/fsm/check"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/lifecycle"
	"github.com/mcpkeep/mcpkeep/internal/server"
	"github.com/mcpkeep/mcpkeep/states"
)

// The script plays only the outside world. Timers must fire by themselves, at the trace's times,
// and the driver must work out each fact for itself. Only a declared no-op is handed to it as an event.
func TestCorpusThroughTheDriver(t *testing.T) {
	for name, tr := range loadCorpus(t) {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { playThroughDriver(t, tr) })
		})
	}
}

// timeoutsToStall is the default breaker's failures, and its trial.
const timeoutsToStall = 4

// A script is one trace being played. It belongs to the test's goroutine; its world is what the driver sees.
type script struct {
	t      *testing.T
	world  *scriptedWorld
	server *server.Instance

	predecessor, turn chan struct{}
	endCalls          []context.CancelFunc
	timeouts          int // in a row, on this connection
}

func playThroughDriver(t *testing.T, tr *conformance.Trace) {
	s := newScript(t, tr)
	defer func() {
		s.endHeldCalls()
		s.server.Stop(fault.Closed)
		<-s.server.Done()
	}()
	if tr.From != nil {
		s.reach(*tr.From)
	}
	if err := check.ReplayOn(conformance.AsKitTrace(tr), s.take); err != nil {
		t.Fatal(err)
	}
	if err := conformance.Replay(s.server.Trace(), conformance.Reference()); err != nil {
		t.Errorf("the driver's own recording: %v", err)
	}
}

func newScript(t *testing.T, tr *conformance.Trace) *script {
	p := tr.Policy
	entry := config.Server{
		Command: "scripted", ParallelCalls: true, Breaker: config.Breaker{Disabled: true},
		KeepaliveInterval: tr.Timers.Keepalive, IdleTimeout: tr.Timers.Idle, MaxLifetime: tr.Timers.Lifetime,
		Retry: config.Retry{
			FirstRetries: &p.FirstRetries, Retries: &p.Retries, Delay: p.Delay, MaxDelay: p.MaxDelay,
			ProbeDelay: p.ProbeDelay, MaxProbeDelay: p.MaxProbeDelay, Jitter: new(0.0),
		},
	}
	world := &scriptedWorld{trace: tr, waiting: map[operation]chan *fault.Error{}, logins: make(chan struct{})}
	var records server.Records
	if slices.ContainsFunc(tr.Steps, isOfALazyServer) {
		records = scriptedRecords{world}
	}
	return &script{t: t, world: world, server: server.NewInstance(server.InstanceConfig{
		Table: lifecycle.NewTable(), Waits: timing.Default(), World: world, Logger: slog.New(slog.DiscardHandler),
		Server: entry.WithDefaults(), Records: records,
	})}
}

func isOfALazyServer(step conformance.Step) bool {
	in := step.Input
	return !step.Outcome.Ignored && (in.Event == states.Unused || in.Event == states.Reviewed || slices.Contains(in.Facts, states.Wanted))
}

// reach drives the server into the checkpoint's state, and then gives it the checkpoint's budget.
func (s *script) reach(at conformance.Checkpoint) {
	s.server.Start(nil)
	synctest.Wait()
	if at.State == states.Connected {
		s.mustAnswer(dialling, nil)
		synctest.Wait()
	}
	if err := s.server.Resume(lifecycle.Checkpoint(at)); err != nil {
		s.t.Fatal(err)
	}
}

// take brings about one step's input, and returns what the driver recorded of it.
func (s *script) take(index int) (conformance.KitStep, error) {
	step := s.world.trace.Steps[index]
	want := step.Input
	s.world.moveTo(index)
	s.passTime(want)
	s.play(step)
	synctest.Wait()
	records := s.server.History()
	if len(records) <= index {
		return conformance.KitStep{}, errors.New("the driver did not raise it")
	}
	got := conformance.Step{Input: conformance.Input(records[index].Input), Outcome: conformance.Outcome(records[index].Outcome)}
	if got.Input.Event != want.Event || got.Input.Elapsed != want.Elapsed || got.Input.Stale != want.Stale {
		return conformance.KitStep{}, fmt.Errorf("the driver recorded %v", got)
	}
	callsGoOn := slices.Contains([]states.Event{states.Expire, states.Drain, states.Silence, states.FilesChanged}, want.Event)
	if !callsGoOn {
		s.endHeldCalls()
	}
	return conformance.ToKit(got), nil
}

// passTime sleeps until an input is due, and on the way makes the calls that its event and facts presume.
func (s *script) passTime(in conformance.Input) {
	due := time.Now().Add(in.Elapsed)
	sleepUntil := func(before time.Duration) {
		time.Sleep(time.Until(due) - before)
		synctest.Wait()
	}
	active := slices.Contains(in.Facts, states.Active)
	switch {
	case in.Elapsed == 0:
	case in.Event == states.Stalled:
		count := max(timeoutsToStall-s.timeouts, 1)
		if active {
			s.beginCall(silent)
		}
		for i := range count {
			sleepUntil(time.Duration(count-i) * time.Millisecond)
			s.beginCall(timingOut)
		}
		s.timeouts += count
	case in.Event == states.Silence:
		sleepUntil(timing.Default().Silence)
		s.beginCall(silent)
	case in.Event == states.Expire && !slices.Contains(in.Facts, states.Quiet):
		sleepUntil(time.Millisecond)
		s.beginCall(askingAPerson)
	case active, in.Event == states.Unused && len(in.Facts) == 0:
		sleepUntil(time.Millisecond)
		s.beginCall(silent)
	}
	sleepUntil(0)
}

func (s *script) play(step conformance.Step) {
	in := step.Input
	if step.Outcome.Ignored && !in.Stale {
		s.server.RaiseLate(in.Event)
		return
	}
	failure := &fault.Error{Class: fault.Class(in.Event), Cause: in.Cause, RetryAfter: in.RetryAfter}
	switch in.Event {
	case states.Preceded:
		s.predecessor = make(chan struct{})
		s.server.Start(s.predecessor)
	case states.Start:
		if s.predecessor == nil {
			s.server.Start(nil)
		} else {
			close(s.predecessor)
		}
	case states.Reconnect:
		s.server.Reconnect()
	case states.Stop:
		s.server.Stop(in.Cause)
	case states.Demand, states.CallServed, states.Drain:
		s.beginCall(answered)
	case states.Crowded:
		s.turn = make(chan struct{})
		go s.world.latestDial().AwaitTurn(s.t.Context(), s.turn)
	case states.SlotFree:
		close(s.turn)
	case states.Respawned:
		s.world.latestDial().Respawned()
	case states.DialOK:
		s.timeouts = 0
		s.mustAnswer(dialling, nil)
	case states.Lost, states.AuthFailed, states.Fatal:
		if !s.world.answer(dialling, failure) {
			s.world.connection(in.Stale).Failed(failure)
		}
	case states.KeepaliveOK:
		s.mustAnswer(pinging, nil)
	case states.KeepaliveFailed:
		s.mustAnswer(pinging, &fault.Error{Class: fault.Request, Cause: fault.Timeout})
	case states.Doubt:
		s.world.connection(false).Doubt()
	case states.ToolsChanged:
		s.world.connection(false).ToolsChanged()
	case states.ToolsListed:
		s.mustAnswer(fetching, nil)
	case states.ListFailed:
		s.mustAnswer(fetching, &fault.Error{Class: fault.Request, Cause: in.Cause})
	case states.FilesChanged:
		s.changeFiles(step)
	case states.Login:
		s.world.logins <- struct{}{}
	case states.Expire:
		if slices.Contains(in.Facts, states.Quiet) {
			s.endHeldCalls()
		}
	case states.Tick, states.RetryDue, states.SelfProbe, states.BudgetExhausted,
		states.Silence, states.Stalled, states.DrainExpired, states.Unused, states.Reviewed: // the driver's own
	}
}

// changeFiles ends the calls that an earlier change waits for, if there are any. The driver then raises the event itself.
func (s *script) changeFiles(step conformance.Step) {
	mustWait := slices.Contains(step.Outcome.Effects, states.AwaitQuiet)
	if mustWait {
		s.beginCall(askingAPerson)
	}
	if !mustWait && len(s.endCalls) > 0 {
		s.endHeldCalls()
	} else {
		s.server.FilesChanged()
	}
}

func (s *script) mustAnswer(op operation, failure *fault.Error) {
	if !s.world.answer(op, failure) {
		s.t.Fatalf("line %d: the driver has asked for nothing of the kind", s.world.step().Line)
	}
}

func (s *script) beginCall(kind scriptedCall) {
	ctx, end := context.WithCancel(context.Background())
	s.endCalls = append(s.endCalls, end)
	go s.server.Rehearse(ctx, kind.timeout(), kind.play)
	synctest.Wait()
}

func (s *script) endHeldCalls() {
	for _, end := range slices.Backward(s.endCalls) {
		end()
	}
	s.endCalls = nil
	synctest.Wait()
}
