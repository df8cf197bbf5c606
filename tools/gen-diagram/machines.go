package main

import (
	_ "embed"

	"github.com/mcpkeep/mcpkeep/states"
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
		manualExample,
	}
}
