package check_test

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/fsm/check"
)

// A menu is a world that offers some inputs in each state, and notes each step that it sees.
type menu struct{ *offers }

type offers struct {
	in   map[string][]input
	seen []step
}

func (m menu) Next(state string) []input { return m.in[state] }

func (m menu) After(s step) (menu, error) {
	m.seen = append(m.seen, s)
	return m, nil
}

func randomModel(random *rand.Rand) (*fsm.Table[string, string, string, string], menu) {
	s := spec{
		Initial: "a", States: names{"a", "b", "c", "d"}, Events: names{"x", "y"},
		Guards: names{"g", "h"}, Effects: names{"e", "f"},
	}
	some := func(all names) names {
		return slices.DeleteFunc(slices.Clone(all), func(string) bool { return random.IntN(2) == 0 })
	}
	for range 12 {
		s.Rows = append(s.Rows, row{
			From: some(s.States), On: some(s.Events), Do: some(s.Effects),
			Guard: names{"", "g", "h"}[random.IntN(3)], To: names{"", "a", "b", "c", "d"}[random.IntN(5)],
		})
		if _, err := fsm.Build(s); err != nil {
			s.Rows = s.Rows[:len(s.Rows)-1]
		}
	}
	world := menu{&offers{in: map[string][]input{}}}
	for _, state := range s.States {
		for _, event := range s.Events {
			s.NoOps = append(s.NoOps, fsm.NoOp[string, string]{From: names{state}, On: names{event}})
			if _, err := fsm.Build(s); err != nil {
				s.NoOps = s.NoOps[:len(s.NoOps)-1]
			}
			for _, in := range check.Inputs(event, s.Guards...) {
				if random.IntN(2) == 0 {
					world.in[state] = append(world.in[state], in)
				}
			}
		}
	}
	return must(fsm.Build(s)), world
}

func TestGeneratedTracesCatchAllThatAnyRunCould(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	survivors := func(table *fsm.Table[string, string, string, string], traces []*trace) (all names) {
		for _, m := range check.Survivors(table, traces...) {
			all = append(all, m.Name)
		}
		return all
	}
	for range 40 {
		table, world := randomModel(random)
		report := must(check.Explore(table, world))
		var everyStep []*trace
		for _, s := range world.seen {
			everyStep = append(everyStep, &trace{From: s.From, Steps: []step{s}})
		}
		generated := report.Traces()
		if got, want := check.Uncovered(table, generated...), check.Uncovered(table, everyStep...); !slices.Equal(got, want) {
			t.Fatalf("uncovered: %v, want %v\n%s", got, want, table.Markdown())
		}
		if got, want := survivors(table, generated), survivors(table, everyStep); !slices.Equal(got, want) {
			t.Fatalf("survivors: %v, want %v\n%s", got, want, table.Markdown())
		}
		for _, each := range generated {
			for _, s := range each.Steps {
				if !slices.ContainsFunc(world.seen, func(seen step) bool { return reflect.DeepEqual(seen, s) }) {
					t.Fatalf("the world does not allow %v", s)
				}
			}
		}
		if again := must(check.Explore(table, world)).Traces(); !reflect.DeepEqual(again, generated) {
			t.Fatal("the same model gave other traces")
		}
	}
}

func TestGeneratedTracesAreFew(t *testing.T) {
	m := newMaze("ab", "bc", "ca", "bd", "ce")
	if traces := must(check.Explore(must(fsm.Build(*m.spec)), m)).Traces(); len(traces) != 2 {
		t.Errorf("two dead ends need two traces: %v", traces)
	}
	if failed, _ := check.Explore(turnstile(), till{event: "kick"}); failed.Traces() != nil {
		t.Error("a failed exploration has traces")
	}
}
