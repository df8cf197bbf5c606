package check_test

import (
	"fmt"
	"strings"

	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/fsm/check"
)

type (
	names = []string
	row   = fsm.Row[string, string, string, string]
	spec  = fsm.Spec[string, string, string, string]
	input = check.Input[string, string]
	step  = check.Step[string, string, string, string]
)

// microwave has a bug. Each row looks right by itself.
func microwave() spec {
	return spec{
		Initial: "idle",
		States:  names{"idle", "cooking", "paused", "open"},
		Events:  names{"start", "pause", "done", "open", "close"},
		Effects: names{"heat_on", "heat_off"},
		Rows: []row{
			{From: names{"idle", "paused"}, On: names{"start"}, To: "cooking", Do: names{"heat_on"}},
			{From: names{"cooking"}, On: names{"done"}, To: "idle", Do: names{"heat_off"}},
			{From: names{"cooking"}, On: names{"pause", "open"}, To: "paused", Do: names{"heat_off"}},
			{From: names{"idle", "paused"}, On: names{"open"}, To: "open"},
			{From: names{"open", "paused"}, On: names{"close"}, To: "idle"},
		},
		NoOps: []fsm.NoOp[string, string]{{From: names{"cooking", "open"}, On: names{"start"}}},
	}
}

// kitchen is the world around the table: what is really so, whatever the table believes.
type kitchen struct{ doorOpen, heating bool }

func (k kitchen) Next(string) []input {
	switch {
	case k.doorOpen:
		return []input{{Event: "start"}, {Event: "close"}}
	case k.heating:
		return []input{{Event: "start"}, {Event: "open"}, {Event: "pause"}, {Event: "done"}}
	}
	return []input{{Event: "start"}, {Event: "open"}}
}

func (k kitchen) After(s step) (kitchen, error) {
	if s.Event == "open" || s.Event == "close" {
		k.doorOpen = s.Event == "open"
	}
	for _, effect := range s.Effects {
		k.heating = effect == "heat_on"
	}
	return k, nil
}

func Example() {
	safe := check.Always("no heat with the door open", func(_ string, k kitchen) bool {
		return !k.heating || !k.doorOpen
	})
	usable := check.CanReach("it can cook again", func(_ string, k kitchen) bool { return k.heating })

	oven := microwave()
	buggy := must(fsm.Build(oven))
	report, err := check.Explore(buggy, kitchen{}, safe, usable)
	fmt.Println(err)
	picture := must(check.DOT(buggy, fsm.View[string]{Effects: true}, report.Counterexample))

	// The fix: opening the door is not a pause.
	oven.Rows[2].On = names{"pause"}
	oven.Rows = append(oven.Rows, row{From: names{"cooking"}, On: names{"open"}, To: "open", Do: names{"heat_off"}})
	report = must(check.Explore(must(fsm.Build(oven)), kitchen{}, safe, usable))
	fmt.Println("fixed: both hold in all", report.Configurations, "configurations")

	// Give the whole picture to Graphviz's dot -Tsvg. This is only its first line.
	first, _, _ := strings.Cut(picture, "\n")
	fmt.Println(first)
	// Output:
	// no heat with the door open: false after these steps
	// fsm-trace 1 from idle
	// start => cooking: heat_on
	// open => paused: heat_off
	// start => cooking: heat_on
	//
	// fixed: both hold in all 4 configurations
	// digraph machine {
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
