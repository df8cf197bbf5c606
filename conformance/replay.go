// Package conformance checks an implementation of the lifecycle against traces.
//
// A trace is plain text, one step a line: an event, and the decision that must follow.
// docs/reference/lifecycle.md describes the format. [Corpus] is the lifecycle's specification in that form,
// and a running supervisor records its own steps in it. To check another implementation, give
// [Replay] an [Implementation]. It is all built on package [check], which does the same for any table.
//
// This package's tests also replay the corpus through the supervisor's loop, explore every reachable
// configuration to prove the invariants, mutate the table to show that those checks can fail, and
// simulate the whole supervisor under random faults.
package conformance

import (
	"embed"
	"errors"
	"io/fs"

	"github.com/mcpkeep/mcpkeep/fsm/check"
)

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
type Mismatch = check.Mismatch

// Replay feeds a trace to impl, and returns a [*Mismatch] for the first decision that differs.
// A delay is compared only where the trace gives one.
func Replay(t *Trace, impl Implementation) error {
	if err := impl.Begin(t.Policy, t.From); err != nil {
		return err
	}
	var last Step
	err := check.ReplayOn(asKitTrace(t), func(index int) (kitStep, error) {
		last = t.Steps[index]
		outcome, err := impl.Step(last.Input)
		isEmpty := outcome.State == "" && outcome.Guard == "" && len(outcome.Effects) == 0
		if err == nil && outcome.Ignored && !isEmpty {
			err = errors.New("ignored, but with a state, a guard or effects")
		}
		return toKit(Step{Outcome: outcome}), err
	})
	if mismatch, ok := errors.AsType[*Mismatch](err); ok {
		mismatch.Line = last.Line // which is zero in a trace that was not parsed
	}
	return err
}

func asKitTrace(t *Trace) *kitTrace {
	converted := &kitTrace{}
	if t.From != nil {
		converted.From = t.From.State
	}
	for _, step := range t.Steps {
		converted.Steps = append(converted.Steps, toKit(step))
	}
	return converted
}
