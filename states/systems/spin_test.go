//go:build spin

package systems

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// promises maps the names in held.pml to the words that our own failures begin with.
var promises = map[string]string{
	"runs_twice": "no write runs twice", "ran_but_not_sent": "nothing that ran is called not sent",
	"asks_another": "no question reaches another caller", "runs_for_nobody": "no call runs on for nobody",
	"alices_call_ends": "every call ends", "bobs_call_ends": "every call ends", "held_call_ends": "every held call ends",
}

// A verdict is spin's. broken is empty if all holds, and steps is zero unless an assertion failed.
type verdict struct {
	broken        string
	states, steps int
}

func askSpin(t *testing.T, macro string) verdict {
	model, err := os.ReadFile("testdata/held.pml")
	dir := t.TempDir()
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, "held.pml"), model, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	run := func(line string) string {
		words := strings.Fields(line)
		cmd := exec.CommandContext(t.Context(), words[0], words[1:]...)
		cmd.Dir = dir
		output, err := cmd.CombinedOutput()
		isCutShort := strings.Contains(string(output), "depth too small") || strings.Contains(string(output), "out of memory")
		if err != nil || isCutShort || words[0] == "./pan" && !strings.Contains(string(output), "states, stored") {
			t.Fatalf("%s: %v\n%s", line, err, output)
		}
		return string(output)
	}
	// spin's own optimisations are off, since they would change the number of states.
	run("spin -o1 -o2 -o3 -D" + macro + " -a held.pml")
	run("gcc -w -DNOCLAIM -DSAFETY -DBFS -DNOREDUCE -o pan pan.c")
	output := run("./pan -n -w18")
	if failed := regexp.MustCompile(`assertion violated +!\((\w+)\) \(at depth (\d+)\)`).FindStringSubmatch(output); failed != nil {
		depth, _ := strconv.Atoi(failed[2])
		return verdict{broken: failed[1], steps: depth + 1 - stepsOfInit}
	}
	stored := regexp.MustCompile(`(\d+) states, stored`).FindStringSubmatch(output)
	if !strings.Contains(output, "errors: 0") {
		t.Fatal(output)
	}
	states, _ := strconv.Atoi(stored[1])
	run("gcc -w -DNFAIR=6 -DNOREDUCE -o pan pan.c")
	for _, claim := range []string{"alices_call_ends", "bobs_call_ends", "held_call_ends"} {
		switch output := run("./pan -a -f -n -w20 -m1000000 -N " + claim); {
		case strings.Contains(output, "acceptance cycle (at depth"):
			return verdict{broken: claim}
		case !strings.Contains(output, "errors: 0"):
			t.Fatal(output)
		}
	}
	return verdict{states: states - stepsOfInit}
}

// stepsOfInit is what spin takes to start the processes, each step of which is also a state.
const stepsOfInit = 17

func TestSpinProvesTheSame(t *testing.T) {
	found, err := heldWithBob.explore(ourDesign())
	if theirs := askSpin(t, "NO_MISTAKE"); err != nil || theirs != (verdict{states: found.Configurations}) {
		t.Fatalf("spin: %+v; ours: %d configurations, %v", theirs, found.Configurations, err)
	}
	t.Logf("all holds for both, in the same %d configurations", found.Configurations)
}

func TestSpinFindsTheSameMistakes(t *testing.T) {
	for macro, name := range map[string]string{
		"DISOWN_IS_REFUSAL":       "an error with the request's id is taken for a refusal",
		"LATER_ROUND_IS_NOT_SENT": "a later round that is refused is called not sent",
		"FORGETS_AT_REPLY":        "a caller whose call has returned is forgotten",
		"FORGETS_AT_TIMEOUT":      "a caller whose call has timed out is forgotten",
		"LEAVING_CANCELS_NOTHING": "a client that leaves cancels nothing",
		"POLLS_PAST_DEADLINE":     "a task is polled past its deadline",
		"KEEPS_OUTCOME":           "an outcome is kept for ever",
	} {
		t.Run(macro, func(t *testing.T) {
			m := mutants[name]
			m.in = heldWithBob
			found, err := m.explore()
			theirs := askSpin(t, macro)
			if macro == "DISOWN_IS_REFUSAL" && theirs.broken == "ran_but_not_sent" {
				theirs.broken = "runs_twice" // it breaks both in as many steps, so either may be found first
			}
			promise, isKnown := promises[theirs.broken]
			if !isKnown || !strings.HasPrefix(fmt.Sprint(err), promise) {
				t.Fatalf("spin: %+v; ours: %v", theirs, err)
			}
			if ours := found.Counterexample; ours.Cycle == 0 && theirs.steps != len(ours.Steps) {
				t.Errorf("spin's shortest counterexample has %d steps; ours: %v", theirs.steps, err)
			}
			t.Logf("both find that this breaks: %s", promise)
		})
	}
}
