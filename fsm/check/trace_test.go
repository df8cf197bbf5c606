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

type trace = check.Trace[string, string, string, string]

const header = "fsm-trace 1\n"

// turnstile has names that must be escaped.
func turnstile() *fsm.Table[string, string, string, string] {
	return must(fsm.Build(spec{
		Initial: "locked", States: names{"locked", "wide open"}, Events: names{"coin", "push", "kick"},
		Guards: names{"genuine"}, Effects: names{"unlock", "refund", "count:1"},
		Rows: []row{
			{From: names{"locked"}, On: names{"coin"}, Guard: "genuine",
				To: "wide open", Do: names{"unlock", "count:1"}},
			{From: names{"locked", "wide open"}, On: names{"coin"}, Do: names{"refund"}},
			{From: names{"wide open"}, On: names{"push"}, To: "locked"},
		},
		NoOps: []fsm.NoOp[string, string]{{From: names{"locked"}, On: names{"push"}}},
	}))
}

func parse(text string) *trace { return must(check.Parse(turnstile(), strings.NewReader(text))) }

// The fixture uses every word of the format, and must never change.
func version1() string { return string(must(os.ReadFile("testdata/v1.trace"))) }

func TestRecordAndReplay(t *testing.T) {
	var recorded trace
	machine := turnstile().Start()
	for i, event := range (names{"coin", "push", "coin", "kick", "push"}) {
		_, err := recorded.Record(machine, event, func(string) bool { return i > 0 })
		if errors.Is(err, fsm.ErrUnmatched) != (event == "kick") {
			t.Errorf("%s: %v", event, err)
		}
	}
	asSaved := "\uFEFF# a note\r\n\r\n" + strings.ReplaceAll(version1(), "\n", "\t \r\n")
	for _, tr := range []*trace{&recorded, parse(version1()), parse(asSaved)} {
		if err := check.Replay(turnstile(), tr); err != nil || tr.String() != version1() {
			t.Errorf("%v\n%s", err, tr)
		}
	}
}

func TestMismatch(t *testing.T) {
	type mismatch check.Mismatch
	unparsed := &trace{From: "wide open", Steps: []step{{Event: "push", Ignored: true}}}
	for tr, want := range map[*trace]mismatch{
		parse(header + "push => ignored\n\ncoin => locked:"): {4, "coin", "locked:", "locked: refund"},
		parse(header + "kick => ignored"): {
			2, "kick", "ignored", "fsm: kick in locked: no row matches"},
		unparsed: {2, "push", "ignored", "locked:"},
	} {
		got, _ := errors.AsType[*check.Mismatch](check.Replay(turnstile(), tr))
		if got == nil || mismatch(*got) != want {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestNotesAreCheckedOnlyWhereTheTraceHasThem(t *testing.T) {
	const text = header + "coin value=5 by=Ada%20L => locked: refund\ncoin value=7 => locked: refund paid=12\n"
	tr := parse(text)
	if tr.String() != text || !slices.Equal(tr.Steps[0].Given, names{"value=5", "by=Ada L"}) {
		t.Errorf("given %q in\n%s", tr.Steps[0].Given, tr)
	}
	if err := check.Replay(turnstile(), tr); err != nil {
		t.Errorf("a table has no notes to differ in: %v", err)
	}
	paying := func(paid ...string) error {
		return check.ReplayOn(tr, func(i int) (step, error) {
			return step{To: "locked", Effects: names{"refund"}, Then: names{"coins=1", "paid=" + paid[i]}}, nil
		})
	}
	if err := paying("5", "12"); err != nil {
		t.Error(err)
	}
	want := check.Mismatch{
		Line: 3, Input: "coin value=7", Expected: "locked: refund paid=12", Actual: "locked: refund coins=1 paid=7",
	}
	if got, _ := errors.AsType[*check.Mismatch](paying("5", "7")); got == nil || *got != want {
		t.Errorf("got %v, want %v", got, &want)
	}
}

func TestMalformedTraces(t *testing.T) {
	for text, want := range map[string]string{
		"":                                  "line 1: empty",
		"fsm-trace 2":                       "line 1: not a trace that this release reads",
		"fsm-trace 1 locked":                `line 1: only "from"`,
		"fsm-trace 1 from ajar":             `line 1: unknown state "ajar"`,
		header + "coin":                     "line 2: a step needs",
		header + "=> ignored":               "line 2: a step needs",
		header + "\nslap => ignored":        `line 3: unknown event "slap"`,
		header + "coin gold => ignored":     `line 2: unknown fact "gold"`,
		header + "coin a=%zz => ignored":    `line 2: the note "a=%zz" has a bad % escape`,
		header + "coin => %zz:":             `line 2: unknown state "%zz"`,
		header + "coin => locked [genuine:": "line 2: a guard is written",
		header + "coin => locked [gold]:":   `line 2: unknown guard "gold"`,
		header + "coin => locked: applause": `line 2: unknown effect "applause"`,
	} {
		_, err := check.Parse(turnstile(), strings.NewReader(text))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestWhatTracesMiss(t *testing.T) {
	table := turnstile()
	happy := parse(header + "coin genuine => wide%20open [genuine]: unlock count%3A1\npush => locked:")
	wrong := parse(header + "coin => locked:")
	uncovered := check.Uncovered(table, happy, wrong)
	if !slices.Equal(uncovered, names{"row 2: coin in locked", "row 2: coin in wide open"}) {
		t.Errorf("uncovered: %q", uncovered)
	}
	var survivors names
	for _, m := range check.Survivors(table, happy, wrong) {
		survivors = append(survivors, m.Name)
	}
	want := names{
		"row 1: ignores its guard",
		"row 2: dropped", "row 2: without refund", "row 2: to locked", "row 2: to wide open",
	}
	if !slices.Equal(survivors, want) {
		t.Errorf("survivors: %q", survivors)
	}
	all := []*trace{parse(version1()), parse("fsm-trace 1 from wide%20open\ncoin => wide%20open: refund")}
	if len(check.Uncovered(table, all...)) > 0 || len(check.Survivors(table, all...)) > 0 {
		t.Errorf("missed: %q, %v", check.Uncovered(table, all...), check.Survivors(table, all...))
	}
}

func TestDOTNumbersTheSteps(t *testing.T) {
	tr := parse(version1() + strings.Repeat("coin => locked: refund\n", 4))
	view := fsm.View[string]{HideLoops: true, Colors: map[string]string{}}
	dot := must(check.DOT(turnstile(), view, tr))
	for _, want := range (names{"1, 5, 6, 7, … (5 times): coin", "3: coin", "4: push", `fillcolor="#80ccff"`}) {
		if !strings.Contains(dot, want) {
			t.Errorf("no %q in\n%s", want, dot)
		}
	}
	if strings.Contains(dot, ">coin<") || len(view.Colors) > 0 {
		t.Errorf("a hidden loop is drawn, or the view was changed:\n%s", dot)
	}
	if dot := must(check.DOT(turnstile(), view, &trace{})); !strings.Contains(dot, ">push<") {
		t.Errorf("a row that was not taken is missing:\n%s", dot)
	}
	tr.Steps[0].To = "ajar"
	if _, err := check.DOT(turnstile(), view, tr); err == nil {
		t.Error("drew a state that the table lacks")
	}
}

func FuzzParse(f *testing.F) {
	f.Add(version1())
	f.Add(header + "coin a=%3E =b => locked: c==")
	table := turnstile()
	f.Fuzz(func(t *testing.T, text string) {
		first, err := check.Parse(table, strings.NewReader(text))
		if err != nil {
			return
		}
		second, err := check.Parse(table, strings.NewReader(first.String()))
		if err != nil || second.String() != first.String() {
			t.Fatalf("does not survive being written back: %v\n%s", err, first)
		}
		if _, err := check.DOT(table, fsm.View[string]{}, first); err != nil {
			t.Fatal(err)
		}
	})
}
