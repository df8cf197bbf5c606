package check_test

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/fsm/check"
)

// A script is a world with no memory.
type script struct{ next *func(check.States) []input }

func (s script) Next(states check.States) []input { return (*s.next)(states) }
func (s script) After(step) (script, error)       { return s, nil }

func scripted(next func(check.States) []input) script { return script{&next} }

func offering(inputs ...input) script { return scripted(func(check.States) []input { return inputs }) }

// workshop starts a new worker for each order.
func workshop() check.System {
	type name string // a table need not be one of plain strings
	boss := fsm.Spec[name, name, name, name]{
		Initial: "idle", States: []name{"idle", "waiting"}, Events: []name{"order", "report"}, Effects: []name{"assign"},
		Rows: []fsm.Row[name, name, name, name]{
			{From: []name{"idle"}, On: []name{"order"}, To: "waiting", Do: []name{"assign"}},
			{From: []name{"waiting"}, On: []name{"report"}, To: "idle"},
		},
		NoOps: []fsm.NoOp[name, name]{{From: []name{"waiting"}, On: []name{"order"}}},
	}
	worker := spec{
		Initial: "new", States: names{"new", "working", "done"}, Events: names{"job", "finish"}, Guards: names{"skilled"},
		Rows: []row{
			{From: names{"new"}, On: names{"job"}, Guard: "skilled", To: "working"},
			{From: names{"new"}, On: names{"job"}, To: "done"},
			{From: names{"working"}, On: names{"finish"}, To: "done"},
		},
	}
	return check.System{
		Machines: []check.Machine{
			check.Named("the boss", must(fsm.Build(boss))), check.Named("worker", must(fsm.Build(worker))),
		},
		Links: []check.Link{
			{From: "the boss", Effect: "assign", To: "worker", Event: "job", Fresh: true},
			{From: "worker", Enters: "done", To: "the boss", Event: "report"},
		},
	}
}

var order = input{Machine: "the boss", Event: "order"}

func TestTheWorldGivesFactsToALinkedEvent(t *testing.T) {
	report := must(check.ExploreSystem(workshop(), offering(order)))
	if got := report.UnusedRowsOf["worker"]; !slices.Equal(got, []int{0, 2}) || len(report.UnusedRowsOf) != 1 {
		t.Errorf("with no facts, unused: %v", report.UnusedRowsOf)
	}
	skilled := input{Machine: "worker", Sender: "the boss", Event: "job", Facts: names{"skilled"}}
	report = must(check.ExploreSystem(workshop(), offering(order, skilled)))
	if got := report.UnusedRowsOf["worker"]; !slices.Equal(got, []int{1, 2}) {
		t.Errorf("with facts, unused: %v", report.UnusedRowsOf)
	}
}

func TestWithoutFreshTheSecondJobHasNoRow(t *testing.T) {
	system := workshop()
	system.Links[0].Fresh = false
	report, err := check.ExploreSystem(system, offering(order))
	if !errors.Is(err, fsm.ErrUnmatched) || !strings.HasPrefix(err.Error(), "worker: fsm: job in done") ||
		len(report.Counterexample.Steps) != 5 {
		t.Fatal(err)
	}
}

// The fixture uses every word of the format, and must never change.
func version2() string { return string(must(os.ReadFile("testdata/v2.trace"))) }

func TestVersion2OpensReplaysAndDraws(t *testing.T) {
	parsed := must(workshop().Parse(strings.NewReader(version2())))
	if parsed.String() != version2() || parsed.Steps[5].From != "new" || parsed.Steps[3].Line != 5 {
		t.Errorf("%+v", parsed.Steps)
	}
	if err := workshop().Replay(parsed); err != nil {
		t.Error(err)
	}
	const lap = `  loop for ever
  world->>m0: order
  Note over m0: waiting<br>do assign
  m0-)m1: job
  Note over m1: done
  m1-)m0: report
  Note over m0: idle
  end
`
	if drawn := must(workshop().Mermaid(parsed)); !strings.HasSuffix(drawn, lap) {
		t.Error(drawn)
	}
	parsed.Steps[0].Event = "a;b\nend<script>"
	if drawn := must(workshop().Mermaid(parsed)); !strings.Contains(drawn, "a#59;b#10;end#60;script#62;") {
		t.Error(drawn)
	}
	parsed.Steps[1].Sender = "nobody"
	if _, err := workshop().Mermaid(parsed); err == nil || err.Error() != `step 2: unknown machine "nobody"` {
		t.Error(err)
	}
}

func TestBadSystemTraces(t *testing.T) {
	const top, ordered = "fsm-trace 2\n", "the%20boss: order => waiting: assign\n"
	for text, want := range map[string]string{
		"":                                    "line 1: empty",
		"fsm-trace 1\n":                       `must begin with "fsm-trace 2"`,
		"fsm-trace 2 cycle -1\n":              `only "cycle" and a number`,
		"fsm-trace 2 cycle 2\n" + ordered:     "line 1: the cycle is longer",
		top + "order => waiting: assign":      "line 2: a step begins with its machine",
		top + "cat: job => done:":             `line 2: unknown machine "cat"`,
		top + "cat > worker: job => done:":    `line 2: unknown machine "cat"`,
		top + "worker: order => done:":        `line 2: unknown event "order"`,
		top + "the%20boss: order => waiting:": "actual:   waiting: assign",
		top + "worker: finish => done:":       "no row matches",

		top + "the%20boss > worker: job => done:":                 "not first in the queue",
		top + ordered + "the%20boss: report => idle:\n" + ordered: "waits for room",
	} {
		parsed, err := workshop().Parse(strings.NewReader(text))
		if err == nil {
			err = workshop().Replay(parsed)
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestBadSystems(t *testing.T) {
	for want, spoil := range map[string]func(*check.System){
		"has no machines":                    func(s *check.System) { s.Machines = nil },
		"machine 2 has no name":              func(s *check.System) { s.Machines[1] = check.Machine{} },
		`two machines are named "the boss"`:  func(s *check.System) { s.Machines[1] = s.Machines[0] },
		"from 1 to 64, and not 65":           func(s *check.System) { s.Queue = 65 },
		`link 2: unknown machine "cat"`:      func(s *check.System) { s.Links[1].To = "cat" },
		"link 1: it needs either":            func(s *check.System) { s.Links[0].Enters = "idle" },
		`link 1: the boss has no effect "x"`: func(s *check.System) { s.Links[0].Effect = "x" },
		`link 2: worker has no state "x"`:    func(s *check.System) { s.Links[1].Enters = "x" },
		`link 1: worker has no event "x"`:    func(s *check.System) { s.Links[0].Event = "x" },
		"more events than its queue of 1":    func(s *check.System) { s.Links = append(s.Links, s.Links[0]) },
		"only one of them is Fresh": func(s *check.System) {
			s.Links = append(s.Links, check.Link{From: "the boss", Enters: "idle", To: "worker", Event: "job"})
		},
	} {
		system := workshop()
		spoil(&system)
		if _, err := check.ExploreSystem(system, offering(order)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	for want, in := range map[string]input{
		`the world's input "order": unknown machine ""`: {Event: "order"},
		`no link brings it to "worker" from "the boss"`: {Machine: "worker", Sender: "the boss", Event: "finish"},
	} {
		if _, err := check.ExploreSystem(workshop(), offering(in)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// echoes is two machines, each of which answers a ping with two.
func echoes(queue int) check.System {
	table := must(fsm.Build(spec{
		Initial: "new", States: names{"new", "echoing"}, Events: names{"go", "ping"}, Effects: names{"ping"},
		Rows: []row{{From: names{"new", "echoing"}, On: names{"go", "ping"}, To: "echoing", Do: names{"ping", "ping"}}},
	}))
	return check.System{
		Machines: []check.Machine{check.Named("a", table), check.Named("b", table)},
		Links: []check.Link{
			{From: "a", Effect: "ping", To: "b", Event: "ping"}, {From: "b", Effect: "ping", To: "a", Event: "ping"},
		},
		Queue: queue,
	}
}

func TestFullQueuesDeadlock(t *testing.T) {
	world := scripted(func(s check.States) []input {
		if s.Of("a") == "new" {
			return []input{{Machine: "a", Event: "go"}}
		}
		return nil
	})
	drained := check.Ends("drained", func(s check.States, _ script) bool { return s.Waiting("a")+s.Waiting("b") == 0 })
	for queue, steps := range map[int]int{2: 2, 4: 6} {
		report, err := check.ExploreSystem(echoes(queue), world, drained)
		if err == nil || !strings.HasPrefix(err.Error(), "drained: stuck") || report.Blocked == 0 ||
			len(report.Counterexample.Steps) != steps {
			t.Fatalf("queue of %d, %d blocked: %v", queue, report.Blocked, err)
		}
		if err := echoes(queue).Replay(report.Counterexample); err != nil {
			t.Error(err)
		}
	}
}

func TestAnEmptyCounterexampleIsStillASystemsTrace(t *testing.T) {
	never := check.Always("p", func(check.States, script) bool { return false })
	report, _ := check.ExploreSystem(workshop(), offering(), never)
	if _, err := workshop().Parse(strings.NewReader(report.Counterexample.String())); err != nil {
		t.Error(err)
	}
}

func TestASystemsGeneratedTracesReplay(t *testing.T) {
	system := lockingOven(true)
	report := must(check.ExploreSystem(system, cook{}, noHeatWhileOpen))
	seen := map[string]bool{}
	for _, generated := range report.Traces() {
		if err := system.Replay(must(system.Parse(strings.NewReader(generated.String())))); err != nil {
			t.Error(err)
		}
		for _, s := range generated.Steps {
			seen[s.String()] = true
		}
	}
	if len(seen) != 9 || report.Blocked != 0 {
		t.Errorf("%d blocked; the two tables have 9 rows, and the traces have %v", report.Blocked, seen)
	}
}

// BenchmarkExplore explores six dials of ten positions each: a million configurations and six million moves.
func BenchmarkExplore(b *testing.B) {
	dial := spec{Initial: "0", States: strings.Split("0123456789", ""), Events: names{"turn"}}
	for i, state := range dial.States {
		dial.Rows = append(dial.Rows, row{From: names{state}, On: names{"turn"}, To: dial.States[(i+1)%10]})
	}
	var system check.System
	var turns []input
	for _, name := range strings.Split("abcdef", "") {
		system.Machines = append(system.Machines, check.Named(name, must(fsm.Build(dial))))
		turns = append(turns, input{Machine: name, Event: "turn"})
	}
	comesRound := check.Eventually("a comes round", func(s check.States, _ script) bool { return s.Of("a") == "0" })
	b.ReportAllocs()
	total := 0
	for b.Loop() {
		total += must(check.ExploreSystem(system, offering(turns...), comesRound)).Configurations
	}
	b.ReportMetric(float64(total)/b.Elapsed().Seconds(), "configurations/s")
}

func FuzzParseOfASystem(f *testing.F) {
	f.Add(version2())
	system := workshop()
	f.Fuzz(func(t *testing.T, text string) {
		parsed, err := system.Parse(strings.NewReader(text))
		if err != nil {
			return
		}
		_ = system.Replay(parsed) // it may disagree, but must not panic
		must(system.Mermaid(parsed))
		if again := must(system.Parse(strings.NewReader(parsed.String()))); again.String() != parsed.String() {
			t.Errorf("%s\nbecomes\n%s", parsed, again)
		}
	})
}
