package conformance_test

import (
	"errors"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/mcpkeep/mcpkeep/conformance"
	"github.com/mcpkeep/mcpkeep/fsm/check"
	"github.com/mcpkeep/mcpkeep/internal/lifecycle"
	"github.com/mcpkeep/mcpkeep/states"
)

var update = flag.Bool("update", false, "rewrite the corpus's outcomes from the table, after a deliberate change")

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func loadCorpus(t testing.TB) map[string]*conformance.Trace {
	names, _ := fs.Glob(conformance.Corpus(), "*.trace")
	traces := map[string]*conformance.Trace{}
	for _, name := range names {
		text, _ := fs.ReadFile(conformance.Corpus(), name)
		var err error
		if traces[name], err = conformance.Parse(strings.NewReader(string(text))); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
	}
	return traces
}

// rewrite returns text with each outcome replaced by the table's, and all else kept.
func rewrite(text string) (string, error) {
	parsed, err := conformance.Parse(strings.NewReader(text))
	if err != nil {
		return "", err
	}
	mismatch, differs := errors.AsType[*conformance.Mismatch](conformance.Replay(parsed, conformance.Reference()))
	if !differs {
		return text, nil
	}
	lines := strings.Split(text, "\n")
	input, _, _ := strings.Cut(lines[mismatch.Line-1], "=>")
	lines[mismatch.Line-1] = input + "=> " + mismatch.Actual // an error's text then fails to parse
	return rewrite(strings.Join(lines, "\n"))
}

func TestCorpusThroughTheTable(t *testing.T) {
	for name, tr := range loadCorpus(t) {
		err := conformance.Replay(tr, conformance.Reference())
		if err != nil && *update {
			text, _ := fs.ReadFile(conformance.Corpus(), name)
			var updated string
			if updated, err = rewrite(string(text)); err == nil {
				err = os.WriteFile(filepath.Join("testdata", name), []byte(updated), 0o644)
			}
		}
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestUpdateChangesOnlyTheWrongOutcome(t *testing.T) {
	const before = "mcpkeep-trace 1\n# why\n+0s  start => parked:\n+0s lost => degraded: drop charge\n"
	want := strings.Replace(before, "parked:", "connecting: dial_attended", 1)
	if got, err := rewrite(before); err != nil || got != want {
		t.Errorf("%v\n%s", err, got)
	}
}

// tableTraces returns the corpus as the table sees it. A stale event never gets that far.
// The grace, which the core remembers, becomes a fact.
func tableTraces(t *testing.T) []*conformance.KitTrace {
	var traces []*conformance.KitTrace
	for _, tr := range loadCorpus(t) {
		tr.Steps = slices.DeleteFunc(tr.Steps, func(step conformance.Step) bool { return step.Input.Stale })
		seen := conformance.AsKitTrace(tr)
		for i, step := range seen.Steps {
			if step.Guard == states.Grace {
				seen.Steps[i].Facts = append(seen.Steps[i].Facts, states.Grace)
			}
		}
		traces = append(traces, seen)
	}
	return traces
}

// Each row must fire from each of its states on each of its events. A guard's other outcome is the
// row below it, so both are covered.
func TestEveryRowHasATrace(t *testing.T) {
	traces := tableTraces(t)
	for _, missing := range check.Uncovered(lifecycle.NewTable(), traces...) {
		t.Errorf("no trace fires %s", missing)
	}
	t.Logf("rows covered: %d, by %d traces", len(states.Spec().Rows), len(traces))
}

func TestMismatchNamesTheLine(t *testing.T) {
	for steps, want := range map[string]conformance.Mismatch{
		"+0s start => connecting: dial": {Line: 2, Input: "start", Expected: "connecting: dial", Actual: "connecting: dial_attended"},
		"+0s start => connecting: dial_attended\n\n+0s lost => degraded: drop charge after=2s": {
			Line: 4, Input: "lost", Expected: "degraded: drop charge after=2s", Actual: "degraded: drop charge after=1s"},
		"+0s tick => ignored": {Line: 2, Input: "tick", Expected: "ignored", Actual: "fsm: tick in dormant: no row matches"},
		"checkpoint degraded\n+0s budget_exhausted => parked: withdraw arm_probe": {
			Line: 3, Input: "budget_exhausted", Expected: "parked: withdraw arm_probe", Actual: "no charge has found the budget empty"},
	} {
		tr, err := conformance.Parse(strings.NewReader("mcpkeep-trace 1\n" + steps))
		if err != nil {
			t.Fatal(err)
		}
		if got, _ := errors.AsType[*conformance.Mismatch](conformance.Replay(tr, conformance.Reference())); got == nil || *got != want {
			t.Errorf("got %v, want %v", got, &want)
		}
	}
}

// stayingPut names its state even when it ignores an input.
type stayingPut struct{ conformance.Implementation }

func (stayingPut) Step(conformance.Input) (conformance.Outcome, error) {
	return conformance.Outcome{Ignored: true, State: states.Stopped}, nil
}

func TestAnIgnoredOutcomeMustBeEmpty(t *testing.T) {
	unparsed := &conformance.Trace{Steps: []conformance.Step{{Input: conformance.Input{Event: states.Tick}, Outcome: conformance.Outcome{Ignored: true}}}}
	want := conformance.Mismatch{Line: 0, Input: "tick", Expected: "ignored", Actual: "ignored, but with a state, a guard or effects"}
	if got, _ := errors.AsType[*conformance.Mismatch](conformance.Replay(unparsed, stayingPut{conformance.Reference()})); got == nil || *got != want {
		t.Errorf("got %v, want %v", got, &want)
	}
}

func TestMalformedTraces(t *testing.T) {
	const header = "mcpkeep-trace 1\n"
	for text, want := range map[string]string{
		"":                                           "line 1: empty",
		"hello":                                      "line 1: not a trace",
		"# note\nmcpkeep-trace 2":                    `line 2: trace version "2" is not supported`,
		header + "start => ignored":                  "line 2: a step begins with the time",
		header + "+0s start":                         `line 2: a step needs "=>"`,
		header + "+-1s start => ignored":             `line 2: "-1s" is not a time`,
		header + "\n+0s begin => ignored":            `line 3: unknown event "begin"`,
		header + "+0s start warm => ignored":         `line 2: unknown fact "warm"`,
		header + "+0s start => asleep:":              `line 2: unknown state "asleep"`,
		header + "+0s start => dormant [cached: x":   "line 2: a guard is written",
		header + "+0s start => dormant: nap":         `line 2: unknown effect "nap"`,
		header + "+0s lost cause=It-broke => parked": "line 2: cause: a cause code",
		header + "+0s start => dormant [stale]:":     `line 2: unknown guard "stale"`,
		header + "+0s start grace => ignored":        "line 2: grace is the machine's register",
		header + "+0s start => dormant: in=1s":       `line 2: unknown effect "in=1s"`,
		header + "+0s start => dormant: after=soon":  `line 2: "soon" is not a time`,
		header + "checkpoint asleep":                 `line 2: unknown state "asleep"`,
		header + "given retries=many":                `line 2: retries: "many" is not a count`,
		header + "+0s stop => ignored\ngiven":        "line 3: given must come before",
		header + strings.Repeat("x", 2000):           "line 2: longer than the limit",
	} {
		if _, err := conformance.Parse(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", text, err, want)
		}
	}
}

func TestTracesAsPeopleSaveThem(t *testing.T) {
	text, _ := fs.ReadFile(conformance.Corpus(), "auth_grace.trace")
	saved := "\uFEFF" + strings.NewReplacer("\n", " \t\r\n", "  ", "\t").Replace(string(text))
	got, err := conformance.Parse(strings.NewReader(saved))
	if want := loadCorpus(t)["auth_grace.trace"]; err != nil || got.String() != want.String() {
		t.Errorf("%v\n%v", err, got)
	}
}

func TestDOTShowsThePathTaken(t *testing.T) {
	dot := conformance.DOT(loadCorpus(t)["dies_after_every_handshake.trace"])
	if !strings.Contains(dot, "2, 5, 8, 11, … (7 times): dial_ok") || strings.Contains(dot, ": call_served") {
		t.Error(dot)
	}
}

func FuzzParse(f *testing.F) {
	for _, tr := range loadCorpus(f) {
		f.Add(tr.String())
	}
	f.Fuzz(func(t *testing.T, text string) {
		first, err := conformance.Parse(strings.NewReader(text))
		if err != nil || slices.ContainsFunc(first.Steps, func(s conformance.Step) bool { return len(s.String()) > 1000 }) {
			return
		}
		_ = conformance.Replay(first, conformance.Reference()) // it may disagree, but must not panic or hang
		if second, err := conformance.Parse(strings.NewReader(first.String())); err != nil || second.String() != first.String() {
			t.Fatalf("does not survive being written back: %v\n%s", err, first)
		}
	})
}
