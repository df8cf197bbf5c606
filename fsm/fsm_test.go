package fsm_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep/fsm"
)

type (
	row  = fsm.Row[string, string, string, string]
	spec = fsm.Spec[string, string, string, string]
	list = []string
)

func turnstile() spec {
	return spec{
		Initial: "locked", States: list{"locked", "open"}, Events: list{"coin", "push"},
		Guards: list{"genuine"}, Effects: list{"unlock", "refund"},
		Rows: []row{
			{From: list{"locked"}, On: list{"coin"}, Guard: "genuine", To: "open", Do: list{"unlock"}},
			{From: list{"locked"}, On: list{"coin"}, Do: list{"refund"}},
			{From: list{"open"}, On: list{"push"}, To: "locked"},
		},
		NoOps: []fsm.NoOp[string, string]{{From: list{"locked"}, On: list{"push"}}},
	}
}

func Example() {
	table, err := fsm.Build(turnstile())
	if err != nil {
		panic(err)
	}
	machine := table.Start()
	for _, genuine := range []bool{false, true} {
		step, _ := machine.Fire("coin", func(string) bool { return genuine })
		fmt.Println(step.To, step.Effects)
	}
	// Output:
	// locked [refund]
	// open [unlock]
}

func TestBuildRejects(t *testing.T) {
	coin := row{From: list{"locked"}, On: list{"coin"}}
	for want, damage := range map[string]func(*spec){
		"row 4: coin in locked duplicates row 2": func(s *spec) { s.Rows = append(s.Rows, coin) },
		"row 2: coin in locked is shadowed":      func(s *spec) { s.Rows[0], s.Rows[1] = s.Rows[1], s.Rows[0] },
		`row 1: unknown state "ajar"`:            func(s *spec) { s.Rows[0].To = "ajar" },
		`row 1: unknown event "kick"`:            func(s *spec) { s.Rows[0].On = list{"kick"} },
		`row 1: unknown guard "rich"`:            func(s *spec) { s.Rows[0].Guard = "rich" },
		`row 1: unknown effect "beep"`:           func(s *spec) { s.Rows[0].Do = list{"beep"} },
		"row 3: needs at least one state":        func(s *spec) { s.Rows[2].From = nil },
		`unknown initial state ""`:               func(s *spec) { s.Initial = "" },
		`state "open" is declared twice`:         func(s *spec) { s.States = append(s.States, "open") },
		"must not be empty or contain a slash":   func(s *spec) { s.Events = append(s.Events, "coin/genuine") },
		"no-op 1: coin in locked is shadowed":    func(s *spec) { s.NoOps[0].On = list{"coin"} },
	} {
		s := turnstile()
		damage(&s)
		if _, err := fsm.Build(s); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestNoOpAndUnmatchedLeaveTheState(t *testing.T) {
	table, _ := fsm.Build(turnstile())
	if step, err := table.Start().Fire("push", nil); err != nil || step.Row != -1 || step.To != "locked" {
		t.Errorf("declared no-op: %+v, %v", step, err)
	}
	machine, _ := table.Resume("open")
	if _, err := machine.Fire("coin", nil); !errors.Is(err, fsm.ErrUnmatched) || machine.State() != "open" {
		t.Errorf("unmatched pair: %v in %s", err, machine.State())
	}
	if _, err := table.Resume("ajar"); err == nil {
		t.Error("resumed in an unknown state")
	}
}

func TestRenderers(t *testing.T) {
	table, _ := fsm.Build(turnstile())
	view := fsm.View[string]{Effects: true, Path: list{"locked", "open"}, Notes: map[string]string{"open": `<a "b">`}}
	for text, wants := range map[string]list{
		table.DOT(view):     {`"/1" -> "open" [dir=forward, color="#1a7f37"`, "/ refund<", "&lt;a &#34;b&#34;&gt;"},
		table.Mermaid(view): {"[*] --> s0", "s0 --> s1: coin [genuine] / unlock", "#lt;a #quot;b#quot;#gt;"},
		table.Markdown():    {"| 2 | locked | coin |  | (stays) | refund |", "| locked | push |"},
	} {
		for _, want := range wants {
			if !strings.Contains(text, want) {
				t.Errorf("no %q in\n%s", want, text)
			}
		}
	}
	view.HideLoops = true
	if dot := table.DOT(view); strings.Contains(dot, "refund") {
		t.Errorf("a hidden loop is drawn:\n%s", dot)
	}
}

func TestDOTLayout(t *testing.T) {
	s := turnstile()
	s.States = append(s.States, "broken")
	s.Events = append(s.Events, "kick")
	s.Rows = append(s.Rows, row{From: list{"locked", "open"}, On: list{"kick"}, To: "broken"})
	table, _ := fsm.Build(s)
	notes := map[string]string{"genuine": "not <forged>", "unlock": "free the arm"}

	dot := table.DOT(fsm.View[string]{GuardNotes: notes, EffectNotes: notes})
	if strings.Count(dot, ">kick<") != 1 || strings.Count(dot, `-> "broken"`) != 1 {
		t.Errorf("arrows with the same label and destination do not join:\n%s", dot)
	}
	if !strings.Contains(dot, `"locked" -> "/2" [dir=back`) {
		t.Errorf("the way back is not drawn upwards:\n%s", dot)
	}
	if !strings.Contains(dot, "not &lt;forged&gt;") || strings.Contains(dot, "free the arm") {
		t.Errorf("the legend does not explain exactly what is shown:\n%s", dot)
	}
	dot = table.DOT(fsm.View[string]{LegendFrom: 2})
	if !strings.Contains(dot, `"/in locked, open" -> "/3"`) || !strings.Contains(dot, `"/3" -> "broken"`) {
		t.Errorf("a wide row is not drawn from a box of its own:\n%s", dot)
	}
}

func TestAnObserverSeesEachStepOfItsOwnTable(t *testing.T) {
	plain, err := fsm.Build(turnstile())
	if err != nil {
		t.Fatal(err)
	}
	var seen list
	observed := plain.Observed(func(m *fsm.Machine[string, string, string, string], event string, step fsm.Step[string, string, string]) {
		seen = append(seen, fmt.Sprintf("%s %d %s", event, step.Row, m.State()))
	})
	for _, machine := range []*fsm.Machine[string, string, string, string]{observed.Start(), plain.Start()} {
		for _, event := range (list{"push", "kick", "coin"}) {
			_, _ = machine.Fire(event, func(string) bool { return true })
		}
	}
	if got := strings.Join(seen, ", "); got != "push -1 locked, coin 0 open" {
		t.Error(got)
	}
}
