package check_test

import (
	"fmt"

	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/fsm/check"
)

// lockingOven returns a door and an oven. The oven locks the door for as long as it cooks.
func lockingOven(waitsForTheLock bool) check.System {
	door := spec{
		Initial: "shut", States: names{"shut", "open", "locked"},
		Events: names{"pull", "push", "lock", "unlock"}, Effects: names{"confirm", "refuse"},
		Rows: []row{
			{From: names{"shut"}, On: names{"pull"}, To: "open"},
			{From: names{"open"}, On: names{"push"}, To: "shut"},
			{From: names{"shut"}, On: names{"lock"}, To: "locked", Do: names{"confirm"}},
			{From: names{"open"}, On: names{"lock"}, Do: names{"refuse"}},
			{From: names{"locked"}, On: names{"unlock"}, To: "shut"},
		},
	}
	oven := spec{
		Initial: "idle", States: names{"idle", "locking", "cooking"},
		Events: names{"start", "done", "confirmed", "refused"}, Effects: names{"lock", "unlock"},
		Rows: []row{
			{From: names{"idle"}, On: names{"start"}, To: "cooking", Do: names{"lock"}},
			{From: names{"cooking"}, On: names{"done"}, To: "idle", Do: names{"unlock"}},
		},
	}
	links := []check.Link{
		{From: "oven", Effect: "lock", To: "door", Event: "lock"},
		{From: "oven", Effect: "unlock", To: "door", Event: "unlock"},
	}
	if waitsForTheLock {
		oven.Rows[0].To = "locking"
		oven.Rows = append(oven.Rows,
			row{From: names{"locking"}, On: names{"confirmed"}, To: "cooking"},
			row{From: names{"locking"}, On: names{"refused"}, To: "idle"})
		links = append(links,
			check.Link{From: "door", Effect: "confirm", To: "oven", Event: "confirmed"},
			check.Link{From: "door", Effect: "refuse", To: "oven", Event: "refused"})
	}
	return check.System{
		Machines: []check.Machine{check.Named("oven", must(fsm.Build(oven))), check.Named("door", must(fsm.Build(door)))},
		Links:    links,
		Queue:    2,
	}
}

// A cook starts the oven only when the door is shut.
type cook struct{}

func (cook) Next(s check.States) (inputs []input) {
	offer := func(possible bool, machine, event string) {
		if possible {
			inputs = append(inputs, input{Machine: machine, Event: event})
		}
	}
	offer(s.Of("oven") == "idle" && s.Of("door") == "shut", "oven", "start")
	offer(s.Of("oven") == "cooking", "oven", "done")
	offer(s.Of("door") == "shut", "door", "pull")
	offer(s.Of("door") == "open", "door", "push")
	return inputs
}

func (c cook) After(step) (cook, error) { return c, nil }

var noHeatWhileOpen = check.Always("no heat with the door open", func(s check.States, _ cook) bool {
	return s.Of("oven") != "cooking" || s.Of("door") != "open"
})

func ExampleExploreSystem() {
	system := lockingOven(false)
	report, err := check.ExploreSystem(system, cook{}, noHeatWhileOpen)
	fmt.Println(err)
	fmt.Println(must(system.Mermaid(report.Counterexample)))

	report = must(check.ExploreSystem(lockingOven(true), cook{}, noHeatWhileOpen))
	fmt.Println("fixed: it holds in all", report.Configurations, "configurations")
	// Output:
	// no heat with the door open: false after these steps
	// fsm-trace 2
	// oven: start => cooking: lock
	// door: pull => open:
	//
	// sequenceDiagram
	//   autonumber
	//   actor world
	//   participant m0 as oven
	//   participant m1 as door
	//   world->>m0: start
	//   Note over m0: cooking<br>do lock
	//   world->>m1: pull
	//   Note over m1: open
	//
	// fixed: it holds in all 9 configurations
}
