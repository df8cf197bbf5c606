// Package trace reads and writes the trace format, which docs/lifecycle.md describes. Its steps are
// those of package check, each after a time; the lines before them give the policy and a checkpoint.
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
	if given := changed(givenSettings(t), givenSettings(defaults)); given != nil {
		b.WriteString("given " + strings.Join(given, " ") + "\n")
	}
	if t.From != nil {
		words := []string{"checkpoint", string(t.From.State)}
		words = append(words, changed(checkpointSettings(t.From), checkpointSettings(&lifecycle.Checkpoint{}))...)
		b.WriteString(strings.Join(words, " ") + "\n")
	}
	for _, step := range t.Steps {
		b.WriteString(step.String() + "\n")
	}
	return b.String()
}

func (s Step) String() string {
	elapsed := "+" + formatDuration(s.Input.Elapsed)
	input, outcome, _ := strings.Cut(ToKit(s).String(), " => ")
	return fmt.Sprintf("%-7s %-22s => %s", elapsed, input, outcome)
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
