package conformance

import (
	"fmt"
	"strings"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/lifecycle"
	"github.com/mcpkeep/mcpkeep/retry"
	"github.com/mcpkeep/mcpkeep/states"
)

const (
	magic   = "mcpkeep-trace"
	version = "1"
)

// Policy holds the numbers that decisions depend on.
type Policy struct {
	retry.Policy
	// MinRedial is the least time from the start of one dial to a free redial.
	MinRedial time.Duration
	// AuthGrace is the wait before the redial that follows an auth error.
	AuthGrace time.Duration
}

// Checkpoint is all that a machine remembers.
type Checkpoint struct {
	State      states.State
	GraceSpent bool
	Ledger     retry.Ledger
	// RedialIn is the time left until a free redial may begin.
	RedialIn time.Duration
}

// Input is an event and what comes with it.
type Input struct {
	// Elapsed is the time since the previous input.
	Elapsed time.Duration
	Event   states.Event
	// Facts lists the guards that hold, other than the grace.
	Facts []states.Guard
	// Stale marks an event from an earlier connection or a cancelled timer.
	Stale bool
	// RetryAfter is what is left of a delay that the server asked for.
	RetryAfter time.Duration
	// Cause is a cause code. It explains the event and decides nothing.
	Cause string
}

// Outcome is the decision on an input.
type Outcome struct {
	// Ignored is set for a stale event or a declared no-op; the other fields are then empty.
	Ignored bool
	State   states.State
	Guard   states.Guard
	Effects []states.Effect
	// Delay, before jitter, is set if the effects armed the retry or probe timer.
	Delay *time.Duration
}

// Step is one line: an input and the decision on it.
type Step struct {
	Line    int // zero unless parsed
	Input   Input
	Outcome Outcome
}

// Timers are the settings that say when a supervisor raises tick and expire. No decision reads them.
type Timers struct {
	Keepalive, Idle, Lifetime time.Duration
}

// Trace is part of one server's life.
type Trace struct {
	Policy Policy
	Timers Timers
	// From is where the steps begin. Nil means before start.
	From  *Checkpoint
	Steps []Step
}

// String writes the trace in its text form.
func (t *Trace) String() string {
	var b strings.Builder
	b.WriteString(magic + " " + version + "\n")
	defaults := &Trace{Policy: Policy(lifecycle.DefaultPolicy())}
	if given := changed(givenSettings(t), givenSettings(defaults)); given != nil {
		b.WriteString("given " + strings.Join(given, " ") + "\n")
	}
	if t.From != nil {
		words := []string{"checkpoint", string(t.From.State)}
		words = append(words, changed(checkpointSettings(t.From), checkpointSettings(&Checkpoint{}))...)
		b.WriteString(strings.Join(words, " ") + "\n")
	}
	for _, step := range t.Steps {
		b.WriteString(step.String() + "\n")
	}
	return b.String()
}

func (s Step) String() string {
	elapsed := "+" + formatDuration(s.Input.Elapsed)
	input, outcome, _ := strings.Cut(toKit(s).String(), " => ")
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
