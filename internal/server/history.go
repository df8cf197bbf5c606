package server

import (
	"slices"
	"sync"
	"time"

	"github.com/mcpkeep/mcpkeep/conformance"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/lifecycle"
	"github.com/mcpkeep/mcpkeep/states"
)

const (
	historySteps = 64
	// recentSteps are the latest, which are kept however routine they are.
	recentSteps = 8
)

// Record is one step of the machine.
type Record struct {
	At          time.Time
	Before      lifecycle.Checkpoint
	Input       lifecycle.Input
	Outcome     lifecycle.Outcome
	Failure     *fault.Error
	NextAttempt time.Time
}

// history keeps the steps that tell a server's story. The loop adds to it, and anyone may read it.
//
// When it is full, routine goes first: a run of steps in which nothing failed, and which left the machine
// as it found it. Its time passes to the step after it, so that what is left still replays.
type history struct {
	mu      sync.Mutex
	records []Record
	// midLife is set once the first step has gone.
	midLife bool
}

func (h *history) add(r Record) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.records) == historySteps {
		h.makeRoom()
	}
	h.records = append(h.records, r)
}

func (h *history) makeRoom() {
	from, to, found := h.oldestRoutine()
	if !found {
		h.records, h.midLife = slices.Delete(h.records, 0, 1), true
		return
	}
	h.records[to].Before = h.records[from].Before
	for _, gone := range h.records[from:to] {
		h.records[to].Input.Elapsed += gone.Input.Elapsed
	}
	h.records = slices.Delete(h.records, from, to)
}

// oldestRoutine finds a single keepalive or listing, or else a whole round of recycling.
func (h *history) oldestRoutine() (from, to int, found bool) {
	older := h.records[:len(h.records)-recentSteps]
	for from = range older {
		for to = from + 1; to <= len(older) && isRoutine(&older[to-1]); to++ {
			if !awaitsAnswer(&older[to-1]) && returnsTo(older[from:to], h.records[to].Before) {
				return from, to, true
			}
		}
	}
	return 0, 0, false
}

func isRoutine(r *Record) bool {
	return r.Failure == nil && r.Input.Event != states.Start && r.Input.Event != states.Reconnect &&
		r.Input.Event != states.Preceded && r.Input.Event != states.Login
}

func awaitsAnswer(r *Record) bool {
	return slices.Contains(r.Outcome.Effects, states.Keepalive) || slices.Contains(r.Outcome.Effects, states.List)
}

// returnsTo reports whether a run of steps did nothing to the machine but let time pass.
func returnsTo(run []Record, after lifecycle.Checkpoint) bool {
	expected := run[0].Before
	for _, r := range run {
		expected.RedialIn = max(expected.RedialIn-r.Input.Elapsed, 0)
	}
	return expected == after
}

// History returns the steps that are kept, oldest first.
func (in *Instance) History() []Record {
	in.history.mu.Lock()
	defer in.history.mu.Unlock()
	return slices.Clone(in.history.records)
}

// Trace returns the same steps as a trace that replays by itself.
func (in *Instance) Trace() *conformance.Trace {
	h := &in.history
	h.mu.Lock()
	defer h.mu.Unlock()
	t := &conformance.Trace{Policy: conformance.Policy(in.policy)}
	if h.midLife {
		t.From = new(conformance.Checkpoint(h.records[0].Before))
	}
	for _, r := range h.records {
		t.Steps = append(t.Steps, conformance.Step{Input: conformance.Input(r.Input), Outcome: conformance.Outcome(r.Outcome)})
	}
	return t
}
