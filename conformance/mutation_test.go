package conformance

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/internal/machines/lifecycle"
	"github.com/mcpkeep/mcpkeep/states"
)

type mutant struct {
	name    string
	change  func(*lifecycle.Spec)
	rewrite func(Checkpoint, Input) Input
}

// flipped stands in a row for the negation of its guard.
const flipped states.Guard = "flipped"

func mutants() (all []mutant) {
	spec := states.Spec()
	for i, row := range spec.Rows {
		add := func(what string, change func(*lifecycle.Spec)) {
			all = append(all, mutant{name: fmt.Sprintf("row %d: %s", i+1, what), change: change})
		}
		add("dropped", func(s *lifecycle.Spec) { s.Rows = slices.Delete(s.Rows, i, i+1) })
		for j, effect := range row.Do {
			add("without "+string(effect), func(s *lifecycle.Spec) { s.Rows[i].Do = slices.Delete(s.Rows[i].Do, j, j+1) })
			if effect == states.Dial {
				add("attended", func(s *lifecycle.Spec) { s.Rows[i].Do[j] = states.DialAttended })
			}
		}
		for _, state := range spec.States {
			// Naming the one state that a row stays in would be the same row, not a mutant.
			if state != row.To && (row.To != "" || !slices.Equal(row.From, []states.State{state})) {
				add("to "+string(state), func(s *lifecycle.Spec) { s.Rows[i].To = state })
			}
		}
		if row.On[0] == states.DialOK {
			add("refills on a handshake", func(s *lifecycle.Spec) { s.Rows[i].Do = append(s.Rows[i].Do, states.Refill) })
		}
		if row.Guard != "" {
			add("guard flipped", func(s *lifecycle.Spec) { s.Guards, s.Rows[i].Guard = append(s.Guards, flipped), flipped })
			all[len(all)-1].rewrite = func(at Checkpoint, in Input) Input {
				if holds := slices.Contains(in.Facts, row.Guard) || row.Guard == states.Grace && !at.GraceSpent; !holds {
					in.Facts = append(slices.Clone(in.Facts), flipped)
				}
				return in
			}
		}
	}
	return append(all,
		mutant{"epochs are not checked", func(*lifecycle.Spec) {}, func(_ Checkpoint, in Input) Input {
			in.Stale = false
			return in
		}},
		mutant{"the source is never enabled", func(*lifecycle.Spec) {}, func(_ Checkpoint, in Input) Input {
			in.Facts = slices.DeleteFunc(slices.Clone(in.Facts), func(g states.Guard) bool { return g == states.Enabled })
			return in
		}})
}

func (m mutant) subject(t *testing.T) subject {
	spec := states.Spec()
	m.change(&spec)
	table, err := fsm.Build(spec)
	if err != nil {
		t.Fatalf("%s: %v", m.name, err)
	}
	return subject{table, m.rewrite}
}

type mutated struct {
	reference
	subject subject
}

func (m *mutated) Step(in Input) (Outcome, error) {
	outcome, err := m.reference.Step(m.subject.distort(m.core.Checkpoint(), in))
	if outcome.Guard == flipped { // so that only behaviour can give the mutant away
		outcome.Guard = states.Spec().Rows[m.last.Row].Guard
	}
	return outcome, err
}

func TestEveryMutantIsCaught(t *testing.T) {
	t.Parallel()
	corpus, all := loadCorpus(t), mutants()
	byInvariant, byExplorer, byTrace := map[int]int{}, 0, 0
	for _, m := range all {
		s, caught := m.subject(t), false
		if _, found := explore(s); found != nil {
			byInvariant[found.invariant]++
			byExplorer, caught = byExplorer+1, true
		}
		for _, tr := range corpus {
			if Replay(tr, &mutated{reference: reference{table: s.table}, subject: s}) != nil {
				byTrace, caught = byTrace+1, true
				break
			}
		}
		if !caught {
			t.Errorf("mutant survives: %s", m.name)
		}
	}
	for invariant := 1; invariant <= 10; invariant++ {
		if byInvariant[invariant] == 0 {
			t.Errorf("no mutant breaks invariant %d, so nothing shows that its check can fail", invariant)
		}
	}
	t.Logf("mutants caught: %d; %d by the explorer (by invariant: %v), %d by a trace", len(all), byExplorer, byInvariant, byTrace)
}

func TestCounterexampleIsAShortestTrace(t *testing.T) {
	all := mutants()
	s := all[slices.IndexFunc(all, func(m mutant) bool { return strings.HasSuffix(m.name, "refills on a handshake") })].subject(t)
	_, found := explore(s)
	parsed, err := Parse(strings.NewReader(found.trace.String()))
	if err != nil || found.invariant != 5 || len(parsed.Steps) != 2 || Replay(parsed, &reference{table: s.table}) != nil {
		t.Errorf("%v\n%v", err, found)
	}
}
