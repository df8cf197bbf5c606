package conformance_test

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/conformance"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
	"github.com/mcpkeep/mcpkeep/states"
)

// A simLog fails the seed if the driver ever raises an event that a table has no row for.
type simLog struct{ *simulation }

func (l simLog) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte("does not expect")) {
		l.errorf("%s", line)
	}
	return len(line), nil
}

func (s *simulation) checkTransition(tr mcpkeep.Transition) {
	s.checkSpawns(tr)
	s.checkLifetime(tr)
	isRestart := tr.Event == states.Stop && tr.Cause == fault.Reconfigured
	if isRestart && s.servers[tr.Server].restartsDue.Add(-1) < 0 {
		s.errorf("%s was restarted for an edit of policy", tr.Server)
	}
}

func (s *simulation) checkSpawns(tr mcpkeep.Transition) {
	requests := []states.Event{states.Start, states.Demand, states.Reconnect, states.SelfProbe}
	if slices.Contains(tr.Effects, states.Refill) || slices.Contains(requests, tr.Event) {
		s.unaided[tr.Server] = 0
	}
	dials := slices.Contains(tr.Effects, states.Dial) || slices.Contains(tr.Effects, states.DialAttended)
	if !dials && tr.Event != states.Respawned {
		return
	}
	s.sum.spawns.Add(1)
	s.servers[tr.Server].unaccounted.Add(-1)
	s.unaided[tr.Server]++
	if s.unaided[tr.Server] > maxUnaidedDials {
		s.errorf("%s was spawned past its budget\n%s", tr.Server, s.sup.Trace(tr.Server))
	}
}

// checkLifetime relies on every call's timeout being shorter than a drain.
func (s *simulation) checkLifetime(tr mcpkeep.Transition) {
	switch {
	case tr.Event == states.DialOK:
		s.connected[tr.Server] = tr.At
	case tr.Event == states.Drain && tr.Cause == fault.Recycled:
		s.sum.recycles.Add(1)
	}
	age := tr.At.Sub(s.connected[tr.Server])
	if tr.From.Serving() && s.servers[tr.Server].recycled && age > simLifetime+timing.Default().Drain {
		s.errorf("%s was still serving after %s\n%s", tr.Server, age, s.sup.Trace(tr.Server))
	}
}

func (s *simulation) checkRecovery() {
	for name, server := range s.servers {
		server.set(healthy)
		if err := s.sup.Add(s.t.Context(), name, server.entry); err != nil {
			s.errorf("adding %s: %v", name, err)
		}
	}
	time.Sleep(recoveryTime + *idleTime)
	for _, name := range s.names {
		if _, err := s.sup.Call(s.t.Context(), "mcp__"+name+"__read", nil); err != nil {
			s.errorf("%s did not recover: %v\n%s", name, err, s.sup.Trace(name))
		}
	}
}

// checkWrites holds what each caller was told against the server's own ledger of what ran.
func (s *simulation) checkWrites() {
	for _, w := range s.writes {
		ledger := s.servers[w.server]
		runs, secondRounds := ledger.Count("write "+w.args.ID), ledger.Count("write "+mcptest.SecondRound+w.args.ID)
		notSent, unknown := errors.Is(w.err, mcpkeep.ErrNotSent), errors.Is(w.err, mcpkeep.ErrOutcomeUnknown)
		truthful := runs == 1
		s.sum.writes.Add(1)
		switch {
		case notSent:
			s.sum.notSent.Add(1)
			truthful = runs == 0 && !unknown
		case unknown:
			s.sum.unknown.Add(1)
			truthful = runs <= 1
		case isSessionError(w.err):
			truthful = runs == 0 || w.args.Then == mcptest.Asks && runs == 1 && secondRounds == 0
		case w.args.Then == mcptest.Asks && w.err == nil:
			s.sum.rounds.Add(1)
			truthful = runs == 1 && secondRounds == 1
		case w.args.Then == mcptest.RunsAsTask && w.err == nil:
			s.sum.tasks.Add(1)
		}
		if w.args.Then == mcptest.FailsUnder && runs > 0 {
			s.sum.failedAfterWork.Add(1)
		}
		if !truthful || secondRounds > runs {
			s.errorf("%s ran %+v %d times, with %d second rounds, and the call returned: %v",
				w.server, w.args, runs, secondRounds, w.err)
		}
	}
}

// isSessionError recognises the server's refusal of a lost session. Under HTTP 400 it is passed on as the
// server's own error, unless a keepalive can confirm the loss, since a tool that ran may use that code too.
func isSessionError(err error) bool {
	own, isOwn := errors.AsType[*jsonrpc.Error](err)
	return isOwn && own.Message == "no valid session"
}

func (s *simulation) checkServers() {
	if tools := s.sup.Tools(); len(tools) > 0 {
		s.errorf("%d tools are listed after Close", len(tools))
	}
	for name, server := range s.servers {
		text := s.sup.Trace(name)
		if server.unaccounted.Load() > 0 {
			s.errorf("%s was spawned without the table's knowledge\n%s", name, text)
		}
		if text == "" {
			continue
		}
		recorded, err := conformance.Parse(strings.NewReader(text))
		if err == nil {
			err = conformance.Replay(recorded, conformance.Reference())
		}
		if err != nil {
			s.errorf("the trace of %s: %v\n%s", name, err, text)
		}
	}
}
