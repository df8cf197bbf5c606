package treetest

import (
	"fmt"
	"time"

	"github.com/mcpkeep/mcpkeep/conformance"
	"github.com/mcpkeep/mcpkeep/retry"
	"github.com/mcpkeep/mcpkeep/states"
	"github.com/mcpkeep/mcpkeep/transport"
)

// apidiff does not look through an alias into an internal package, so the compiler holds these
// public types to their released fields and methods.
var (
	_ error = &transport.Error{Class: transport.Class("lost"), Cause: "", Status: 0, RetryAfter: time.Second, Err: nil}

	_ fmt.Stringer = &conformance.Trace{
		Policy: conformance.Policy{Policy: retry.Policy{}, MinRedial: time.Second, AuthGrace: time.Second},
		From:   &conformance.Checkpoint{State: states.Proven, GraceSpent: true, Ledger: retry.Ledger{}, RedialIn: time.Second},
		Timers: struct{ Keepalive, Idle, Lifetime time.Duration }{},
		Steps:  []conformance.Step{},
	}
	_ fmt.Stringer = conformance.Step{
		Line:    0,
		Input:   conformance.Input{Elapsed: time.Second, Event: states.Lost, Facts: []states.Guard{}, Stale: true, RetryAfter: time.Second, Cause: ""},
		Outcome: conformance.Outcome{Ignored: true, State: states.Proven, Guard: states.Grace, Effects: []states.Effect{}, Delay: new(time.Second)},
	}
)
