package conformance_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/fsm/check"
	"github.com/mcpkeep/mcpkeep/internal/lifecycle"
	"github.com/mcpkeep/mcpkeep/states"
)

const refillsOnAHandshake = "refills on a handshake"

// ownMutants returns the mistakes that are particular to the lifecycle, by name.
func ownMutants(t *testing.T) map[string]subject {
	all := map[string]subject{
		"epochs are not checked":      {table: lifecycle.NewTable(), ignoresEpochs: true},
		"the source is never enabled": {table: lifecycle.NewTable(), neverEnabled: true},
	}
	add := func(name string, row int, effects []states.Effect) {
		spec := states.Spec()
		spec.Rows[row].Do = effects
		table, err := fsm.Build(spec)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		all[name] = subject{table: table}
	}
	for i, row := range states.Spec().Rows {
		if j := slices.Index(row.Do, states.Dial); j >= 0 {
			attended := slices.Clone(row.Do)
			attended[j] = states.DialAttended
			add(fmt.Sprintf("row %d: attended", i+1), i, attended)
		}
		if slices.Contains(row.On, states.DialOK) {
			add(refillsOnAHandshake, i, append(row.Do, states.Refill))
		}
	}
	return all
}

// brokenInvariant returns the number of the invariant that a subject breaks first, or 0.
func brokenInvariant(t *testing.T, s subject) int {
	_, err := explore(s)
	if err == nil {
		return 0
	}
	prefix, _, _ := strings.Cut(err.Error(), ":")
	number, _ := strconv.Atoi(prefix)
	if number == 0 {
		t.Fatalf("this names no invariant: %v", err)
	}
	return number
}

func TestEveryMutantIsCaught(t *testing.T) {
	t.Parallel()
	table := lifecycle.NewTable()
	for _, m := range check.Survivors(table, tableTraces(t)...) {
		t.Errorf("no trace catches the mutant %q", m.Name)
	}
	byInvariant, total := map[int]int{}, 0
	shared := map[question]result{}
	for _, m := range check.Mutants(table) {
		byInvariant[brokenInvariant(t, subject{table: m.Table, results: shared})]++
		total++
	}
	for name, s := range ownMutants(t) {
		number := brokenInvariant(t, s)
		if number == 0 {
			t.Errorf("no invariant catches the mutant %q", name)
		}
		byInvariant[number]++
		total++
	}
	for number := 1; number <= invariants; number++ {
		if byInvariant[number] == 0 {
			t.Errorf("no mutant breaks invariant %d, so nothing shows that its check can fail", number)
		}
	}
	t.Logf("mutants caught: %d; %d by the explorer (by invariant: %v)", total, total-byInvariant[0], byInvariant)
}

func TestCounterexampleIsAShortestTrace(t *testing.T) {
	s := ownMutants(t)[refillsOnAHandshake]
	found, err := explore(s)
	if err == nil || !strings.HasPrefix(err.Error(), "5:") {
		t.Fatalf("got %v, want a breach of invariant 5", err)
	}
	parsed, err := check.Parse(s.table, strings.NewReader(found.Counterexample.String()))
	if err != nil || len(parsed.Steps) != 2 || check.Replay(s.table, parsed) != nil {
		t.Errorf("%v\n%v", err, found.Counterexample)
	}
}
