// Package trace reads and writes the trace format, which docs/lifecycle.md describes.
package trace

import (
	"fmt"
	"strings"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/machines/lifecycle"
)

const (
	magic   = "mcpkeep-trace"
	version = "1"
)

// Step is one line: an input and the decision on it.
type Step struct {
	Line    int // zero unless parsed
	Input   lifecycle.Input
	Outcome lifecycle.Outcome
}

// Timers are the settings that say when a driver raises tick and expire. No decision reads them.
type Timers struct {
	Keepalive, Idle, Lifetime time.Duration
}

// Trace is part of one server's life.
type Trace struct {
	Policy lifecycle.Policy
	Timers Timers
	// From is where the steps begin. Nil means before start.
	From  *lifecycle.Checkpoint
	Steps []Step
}

// String writes the trace in its text form.
func (t *Trace) String() string {
	var b strings.Builder
	b.WriteString(magic + " " + version + "\n")
	defaults := &Trace{Policy: lifecycle.DefaultPolicy()}
	if given := changed(givenSettings(t), givenSettings(defaults)); given != "" {
		b.WriteString("given" + given + "\n")
	}
	if t.From != nil {
		b.WriteString("checkpoint " + string(t.From.State))
		b.WriteString(changed(checkpointSettings(t.From), checkpointSettings(&lifecycle.Checkpoint{})) + "\n")
	}
	for _, step := range t.Steps {
		b.WriteString(step.String() + "\n")
	}
	return b.String()
}

func (s Step) String() string {
	elapsed := "+" + formatDuration(s.Input.Elapsed)
	return fmt.Sprintf("%-7s %-22s => %s", elapsed, FormatInput(s.Input), FormatOutcome(s.Outcome))
}

// FormatInput writes the part of a step between its time and its arrow.
func FormatInput(in lifecycle.Input) string {
	text := string(in.Event)
	for _, fact := range in.Facts {
		text += " " + string(fact)
	}
	if in.Stale {
		text += " stale"
	}
	return text + changed(inputSettings(&in), inputSettings(&lifecycle.Input{}))
}

// FormatOutcome writes the part of a step after its arrow.
func FormatOutcome(o lifecycle.Outcome) string {
	if o.Ignored {
		return "ignored"
	}
	text := string(o.State)
	if o.Guard != "" {
		text += " [" + string(o.Guard) + "]"
	}
	text += ":"
	for _, effect := range o.Effects {
		text += " " + string(effect)
	}
	if o.Delay != nil {
		text += " after=" + formatDuration(*o.Delay)
	}
	return text
}

// formatDuration writes 1h for 1h0m0s.
func formatDuration(d time.Duration) string {
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}
