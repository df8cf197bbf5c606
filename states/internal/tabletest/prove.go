// Package tabletest proves the properties of a small table.
package tabletest

import (
	"testing"

	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/fsm/check"
	"github.com/mcpkeep/mcpkeep/internal/tracetest"
)

// Prove explores a table, and checks that it has no dead row, and that testdata/generated holds its traces.
// It then shows that the properties have teeth: the mutants that they catch must be at least as many as
// when they were last counted.
func Prove[S, E, G, F ~string, W check.World[S, E, G, F, W]](
	t *testing.T, table *fsm.Table[S, E, G, F], start W, leastCaught int, properties ...check.Property[S, W],
) {
	t.Helper()
	report, err := check.Explore(table, start, properties...)
	if err != nil {
		t.Fatal(err)
	}
	if len(report.UnusedRows) > 0 {
		t.Errorf("the rows at %v never fire", report.UnusedRows)
	}
	tracetest.Keep(t, "testdata/generated", report)
	mutants := check.Mutants(table)
	caught := 0
	for _, mutant := range mutants {
		mutated, err := check.Explore(mutant.Table, start, properties...)
		if err != nil || len(mutated.UnusedRows) > 0 {
			caught++
		}
	}
	t.Logf("%d rows, %d configurations, %d of %d mutants caught",
		len(table.Spec().Rows), report.Configurations, caught, len(mutants))
	if caught < leastCaught {
		t.Errorf("the properties catch %d mutants, and once caught %d", caught, leastCaught)
	}
}
