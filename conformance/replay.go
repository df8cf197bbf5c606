// Package conformance checks an implementation of the lifecycle against traces.
//
// A trace is plain text, one step a line: an event, and the decision that must follow.
// docs/lifecycle.md describes the format. [Corpus] is the lifecycle's specification in that form,
// and a running supervisor records its own steps in it. To check another implementation, give
// [Replay] an [Implementation]. It is all built on package [check], which does the same for any table.
//
// This package's tests also replay the corpus through the real driver, explore every reachable
// configuration to prove the invariants, mutate the table to show that those checks can fail, and
// simulate the whole supervisor under random faults.
package conformance

import (
	"embed"
	"errors"
	"io"
	"io/fs"

	"github.com/mcpkeep/mcpkeep/fsm/check"
	"github.com/mcpkeep/mcpkeep/internal/machines/lifecycle"
	"github.com/mcpkeep/mcpkeep/internal/machines/trace"
)

// Trace is a parsed trace. Its String method writes it back. Its fields are
//
//	Policy Policy
//	From   *Checkpoint // where the steps begin; nil means before start
//	Steps  []Step
//	Timers struct{ Keepalive, Idle, Lifetime time.Duration } // zero means the default
type Trace = trace.Trace

// Step is one line of a trace: its Line number, its Input and the expected Outcome.
type Step = trace.Step

// Policy holds the numbers that decisions depend on: an embedded retry.Policy, and the durations
// MinRedial and AuthGrace.
type Policy = lifecycle.Policy

// Checkpoint is all that a machine remembers. Its fields are
//
//	State      states.State
//	GraceSpent bool
//	Ledger     retry.Ledger
//	RedialIn   time.Duration // until a free redial may begin
type Checkpoint = lifecycle.Checkpoint

// Input is an event and what comes with it. Its fields are
//
//	Elapsed    time.Duration  // since the previous input
//	Event      states.Event
//	Facts      []states.Guard // the guards that hold, other than the grace
//	Stale      bool           // it comes from an earlier connection
//	RetryAfter time.Duration  // what is left of a delay that the server asked for
//	Cause      string         // a cause code, which decides nothing
type Input = lifecycle.Input

// Outcome is the decision on an input. Its fields are
//
//	Ignored bool // for a stale event or a declared no-op; the rest is then empty
//	State   states.State
//	Guard   states.Guard
//	Effects []states.Effect
//	Delay   *time.Duration // before jitter, if the retry or probe timer was armed
type Outcome = lifecycle.Outcome

// Parse reads a trace of up to 16 MiB. A BOM, UTF-16, CRLF, tabs and trailing spaces are fine.
// Its errors name the line.
func Parse(r io.Reader) (*Trace, error) { return trace.Parse(r) }

//go:embed testdata/*.trace
var corpus embed.FS

// Corpus returns the named traces that specify the lifecycle, as files that end in .trace.
func Corpus() fs.FS {
	files, _ := fs.Sub(corpus, "testdata") // the name is valid
	return files
}

// Implementation is a lifecycle under test.
type Implementation interface {
	// Begin resets it: to from, or to before start if from is nil.
	Begin(policy Policy, from *Checkpoint) error
	// Step decides on one input. An event that cannot happen now is an error.
	Step(Input) (Outcome, error)
}

// Mismatch is the first step on which an implementation departed from a trace.
type Mismatch struct {
	Line int
	// These are in the trace's own notation. Actual is the error's text, if there was one.
	Input, Expected, Actual string
}

func (m *Mismatch) Error() string { return (*check.Mismatch)(m).Error() }

// Replay feeds a trace to impl, and returns a [*Mismatch] for the first decision that differs.
// A delay is compared only where the trace gives one.
func Replay(t *Trace, impl Implementation) error {
	if err := impl.Begin(t.Policy, t.From); err != nil {
		return err
	}
	var last Step
	err := check.ReplayOn(kitTrace(t), func(index int) (trace.KitStep, error) {
		last = t.Steps[index]
		outcome, err := impl.Step(last.Input)
		isEmpty := outcome.State == "" && outcome.Guard == "" && len(outcome.Effects) == 0
		if err == nil && outcome.Ignored && !isEmpty {
			err = errors.New("ignored, but with a state, a guard or effects")
		}
		return trace.ToKit(Step{Outcome: outcome}), err
	})
	if mismatch, ok := errors.AsType[*check.Mismatch](err); ok {
		mismatch.Line = last.Line // which is zero in a trace that was not parsed
		return (*Mismatch)(mismatch)
	}
	return err
}

func kitTrace(t *Trace) *trace.KitTrace {
	converted := &trace.KitTrace{}
	if t.From != nil {
		converted.From = t.From.State
	}
	for _, step := range t.Steps {
		converted.Steps = append(converted.Steps, trace.ToKit(step))
	}
	return converted
}
