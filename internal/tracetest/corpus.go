// Package tracetest keeps each table's generated traces, and holds the code that drives the table to them.
// Only tests use it.
package tracetest

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/fsm/check"
)

var regenerate = flag.Bool("regenerate", false, "rewrite the generated traces, after a deliberate change to a table")

// Keep fails unless a folder holds exactly the traces that a report generates. With -regenerate, it writes them.
func Keep[S, E, G, F ~string](t *testing.T, folder string, report check.Report[S, E, G, F]) {
	t.Helper()
	var generated []string
	for _, trace := range report.Traces() {
		generated = append(generated, trace.String())
	}
	if *regenerate {
		must(t, os.RemoveAll(folder))
		must(t, os.MkdirAll(folder, 0o755))
		for i, text := range generated {
			must(t, os.WriteFile(filepath.Join(folder, fmt.Sprintf("%03d.trace", i+1)), []byte(text), 0o644))
		}
	}
	if _, kept := read(t, folder); !slices.Equal(kept, generated) {
		t.Errorf("the traces in %s are not those of this table and world; if the change is meant, "+
			"run this test with -regenerate, and read the difference", folder)
	}
}

// Each runs a subtest for each trace in a folder.
func Each[S, E, G, F ~string](
	t *testing.T, table *fsm.Table[S, E, G, F], folder string, test func(*testing.T, *check.Trace[S, E, G, F]),
) {
	t.Helper()
	names, texts := read(t, folder)
	if len(names) == 0 {
		t.Fatalf("%s has no traces", folder)
	}
	for i, name := range names {
		t.Run(filepath.Base(name), func(t *testing.T) {
			trace, err := check.Parse(table, strings.NewReader(texts[i]))
			must(t, err)
			test(t, trace)
		})
	}
}

func read(t *testing.T, folder string) (names, texts []string) {
	t.Helper()
	names, err := filepath.Glob(filepath.Join(folder, "*.trace"))
	must(t, err)
	for _, name := range names {
		text, err := os.ReadFile(name)
		must(t, err)
		texts = append(texts, strings.ReplaceAll(string(text), "\r\n", "\n"))
	}
	return names, texts
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
