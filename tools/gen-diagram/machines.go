package main

import (
	_ "embed"

	"github.com/mcpkeep/mcpkeep/states"
	"github.com/mcpkeep/mcpkeep/states/calls"
	"github.com/mcpkeep/mcpkeep/states/challenges"
	"github.com/mcpkeep/mcpkeep/states/handshakes"
	"github.com/mcpkeep/mcpkeep/states/heldcalls"
	"github.com/mcpkeep/mcpkeep/states/listings"
	"github.com/mcpkeep/mcpkeep/states/sessions"
)

// relations is the one picture that comes from no table: how the machines work together.
//
//go:embed machines.dot
var relations string

// Fills, by what a state means for the caller.
const (
	good    = "#aceebb"
	hopeful = "#dafbe1"
	waiting = "#ddf4ff"
	trouble = "#fff8c5"
	bad     = "#ffebe9"
)

// generators has one entry for each machine. docs/diagrams/README.md is their index.
func generators() []generator {
	return []generator{
		machine(states.Spec(), picture{
			name: "lifecycle", source: "states/table.go", vocabulary: "states/vocabulary.go",
			overview: "overview", full: "full", rows: "table",
			path: "dormant connecting connected proven",
			fills: map[string]string{
				good: "proven", hopeful: "connected", waiting: "connecting", trouble: "degraded suspect", bad: "parked",
			},
		}),
		machine(handshakes.Spec(), picture{
			name: "handshake", source: "states/handshakes/table.go",
			path: "opening discovering initializing legacy",
			fills: map[string]string{
				good: "modern legacy", waiting: "pinging discovering initializing", bad: "failed",
			},
		}),
		machine(calls.Spec(), picture{
			name: "call", source: "states/calls/table.go",
			path: "first_try answered",
			fills: map[string]string{
				good: "answered", waiting: "first_try asking next_round following",
				trouble: "second_try safe_repeat relisting", bad: "not_sent unknown",
			},
			effects: map[string]string{
				"relist":      "fetch the tool's definition again",
				"ask":         "put the server's questions to the host",
				"send_input":  "send the request again, with the host's answers",
				"answer_task": "put the task's questions to the host, and send the answers",
				"cancel_task": "tell the server to stop the task",
			},
		}),
		machine(listings.Spec(), picture{
			name: "listing", source: "states/listings/table.go",
			path:    "current fetching settling rechecking resting current",
			fills:   map[string]string{good: "current", waiting: "fetching rechecking", trouble: "outdated due"},
			effects: map[string]string{"fetch": "ask the server for its tools"},
		}),
		machine(challenges.Spec(), picture{
			name: "challenge", source: "states/challenges/table.go",
			path: "first_try passed",
			fills: map[string]string{
				good: "passed", waiting: "first_try", trouble: "second_try third_try last_try", bad: "refused",
			},
		}),
		machine(sessions.Spec(), picture{
			name: "session", source: "states/sessions/table.go",
			path:  "fresh initializing ready ended",
			fills: map[string]string{good: "ready stateless", waiting: "initializing"},
		}),
		machine(heldcalls.Spec(), picture{
			name: "held", source: "states/heldcalls/table.go",
			path:  "running delivered",
			fills: map[string]string{good: "delivered", waiting: "running asking finished", bad: "abandoned"},
		}),
		manualExample,
	}
}
