package conformance

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep/fsm/check"
	"github.com/mcpkeep/mcpkeep/states"
)

// A step of the lifecycle is one of package check's, whose notes hold the delays and the cause.

type (
	// kitTrace is the lifecycle's instance of check.Trace.
	kitTrace = check.Trace[states.State, states.Event, states.Guard, states.Effect]
	// kitStep is the lifecycle's instance of check.Step.
	kitStep = check.Step[states.State, states.Event, states.Guard, states.Effect]
)

const (
	// stale is written as a fact, though no row reads it.
	stale states.Guard = "stale"
	// delayNote begins the note of an outcome's delay.
	delayNote = "after="
)

// toKit returns all of a step but its time.
func toKit(s Step) kitStep {
	in, out := s.Input, s.Outcome
	step := kitStep{
		Line: s.Line, Event: in.Event, Facts: slices.Clone(in.Facts),
		Given:   changed(inputSettings(&in), inputSettings(&Input{})),
		Ignored: out.Ignored, To: out.State, Guard: out.Guard, Effects: out.Effects,
	}
	if in.Stale {
		step.Facts = append(step.Facts, stale)
	}
	if out.Delay != nil {
		step.Then = []string{delayNote + formatDuration(*out.Delay)}
	}
	return step
}

func fromKit(step kitStep) (Step, error) {
	in := Input{Event: step.Event}
	for _, fact := range step.Facts {
		switch fact {
		case stale:
			in.Stale = true
		case states.Grace:
			return Step{}, errors.New("grace is the machine's register, not a fact that comes with an event")
		default:
			in.Facts = append(in.Facts, fact)
		}
	}
	if err := assign(inputSettings(&in), step.Given...); err != nil {
		return Step{}, err
	}
	if step.Guard == stale {
		return Step{}, fmt.Errorf("unknown guard %q", stale)
	}
	out := Outcome{Ignored: step.Ignored, State: step.To, Guard: step.Guard, Effects: step.Effects}
	for _, note := range step.Then {
		value, isDelay := strings.CutPrefix(note, delayNote)
		if !isDelay {
			return Step{}, fmt.Errorf("unknown effect %q", note)
		}
		delay, err := parseDuration(value)
		if err != nil {
			return Step{}, err
		}
		out.Delay = &delay
	}
	return Step{Input: in, Outcome: out}, nil
}
