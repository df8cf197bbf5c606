package check_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/fsm/check"
)

// A maze is a world that offers exactly a table's rows. An event that begins with "help" is from outside.
type maze struct{ spec *spec }

func (m maze) Next(state string) (all []input) {
	for _, r := range m.spec.Rows {
		if r.From[0] == state {
			all = append(all, input{Event: r.On[0], Outside: strings.HasPrefix(r.On[0], "help")})
		}
	}
	return all
}

func (m maze) After(step) (maze, error) { return m, nil }

// newMaze takes moves such as "ab", from a to b, or "ab!" if it needs help. It begins in a.
func newMaze(moves ...string) maze {
	s := &spec{Initial: "a", States: strings.Split("abcdefz", "")}
	for i, move := range moves {
		event := fmt.Sprint("go", i)
		if strings.HasSuffix(move, "!") {
			event = fmt.Sprint("help", i)
		}
		s.Events = append(s.Events, event)
		s.Rows = append(s.Rows, row{From: names{move[:1]}, On: names{event}, To: move[1:2]})
	}
	return maze{s}
}

// explore returns the states along the counterexample, and the first line of the error.
func (m maze) explore(t *testing.T, property check.Property[string, maze]) (walk, failure string) {
	table := must(fsm.Build(*m.spec))
	report, err := check.Explore(table, m, property)
	if err == nil {
		return "", ""
	}
	if err := check.Replay(table, report.Counterexample); err != nil {
		t.Errorf("the counterexample does not replay: %v", err)
	}
	walk = "a"
	for _, s := range report.Counterexample.Steps {
		walk += s.To
	}
	failure, _, _ = strings.Cut(err.Error(), "\n")
	return walk, failure
}

func atZ(state string, _ maze) bool { return state == "z" }

func TestProperties(t *testing.T) {
	avoids := check.Always("p", func(state string, _ maze) bool { return state != "z" })
	reaches, ends := check.CanReach("p", atZ), check.Ends("p", atZ)
	for _, c := range []struct {
		property             check.Property[string, maze]
		moves, walk, failure string
	}{
		{avoids, "ab ba", "", ""},
		{avoids, "ab bc cz ad! dz", "adz", "p: false after these steps"},
		{check.Always("p", atZ), "az", "a", "p: false after these steps"},
		{reaches, "ab ba bz", "", ""},
		{reaches, "az ab bc cb", "ab", "p: out of reach after these steps"},
		{reaches, "az ab bz!", "ab", "p: out of reach after these steps"},
		{ends, "ab ac bz cz za", "", ""},
		{ends, "ab ba! bz", "", ""},
		{ends, "az ab bz!", "ab", "p: stuck after these steps"},
		{ends, "ab bc cb cz", "abcb", "p: the last 2 of these steps can repeat for ever"},
		{ends, "ab bc cd da ae ee ez", "aee", "p: the last 1 of these steps can repeat for ever"},
		{ends, "aa ab bc", "aa", "p: the last 1 of these steps can repeat for ever"},
	} {
		walk, failure := newMaze(strings.Fields(c.moves)...).explore(t, c.property)
		if walk != c.walk || failure != c.failure {
			t.Errorf("%s: got %q, %q; want %q, %q", c.moves, walk, failure, c.walk, c.failure)
		}
	}
}

// shortestEndless tries every walk. It returns the fewest states in one that is stuck, or that
// comes back to a state without passing z, or 0.
func shortestEndless(moves []string) int {
	for walks := []string{"a"}; len(walks) > 0 && len(walks[0]) <= 9; walks = walks[1:] {
		walk := walks[0]
		last, before := walk[len(walk)-1:], walk[:len(walk)-1]
		waysOn := slices.DeleteFunc(slices.Clone(moves), func(move string) bool { return move[:1] != last })
		sinceZ := before[strings.LastIndex(before, "z")+1:]
		if last != "z" && (len(waysOn) == 0 || strings.Contains(sinceZ, last)) {
			return len(walk)
		}
		for _, move := range waysOn {
			walks = append(walks, walk+move[1:])
		}
	}
	return 0
}

func TestEndsAgreesWithBruteForce(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	proved := 0
	for range 500 {
		var moves []string
		for range 4 + random.IntN(6) {
			moves = append(moves, string([]byte{"aabcdz"[random.IntN(6)], "abcdzzz"[random.IntN(7)]}))
		}
		slices.Sort(moves)
		moves = slices.Compact(moves)
		walk, _ := newMaze(moves...).explore(t, check.Ends("p", atZ))
		if want := shortestEndless(moves); len(walk) != want {
			t.Fatalf("%v: got %q, want a walk of %d states", moves, walk, want)
		}
		if walk == "" {
			proved++
		}
	}
	if proved == 0 || proved == 500 {
		t.Errorf("%d mazes end, so one verdict is untested", proved)
	}
}

var errFull = errors.New("the box is full")

// A till is the world of a turnstile that takes only forged coins. With no limit it never repeats itself.
type till struct {
	event        string
	coins, limit int
}

func (w till) Next(string) []input { return []input{{Event: w.event}} }

func (w till) After(step) (till, error) {
	w.coins++
	if w.coins == w.limit {
		return w, errFull
	}
	return w, nil
}

func TestFailuresWrapTheirCause(t *testing.T) {
	table := turnstile()
	report, err := check.Explore(table, till{event: "coin", limit: 3})
	if !errors.Is(err, errFull) || len(report.Counterexample.Steps) != 3 {
		t.Errorf("a broken invariant: %v", err)
	}
	report, err = check.Explore(table, till{event: "kick"})
	if !errors.Is(err, fsm.ErrUnmatched) || report.Counterexample.Steps[0].Event != "kick" {
		t.Errorf("an event with no row: %v", err)
	}
}

func TestAnEndlessWorldMeetsTheLimit(t *testing.T) {
	check.LimitConfigurations(t, 1000)
	report, err := check.Explore(turnstile(), till{event: "coin"})
	if err == nil || !strings.Contains(err.Error(), "limit of 1000 configurations") || report.Configurations != 1000 {
		t.Fatalf("%d configurations, %.200v", report.Configurations, err)
	}
	if len(err.Error()) > 200 {
		t.Errorf("the error has %d bytes", len(err.Error()))
	}
}

func TestMemoryHasALimitToo(t *testing.T) {
	check.LimitBytes(t, 1<<20)
	report, err := check.Explore(turnstile(), till{event: "coin"})
	if !errors.Is(err, check.ErrTooLarge) || report.Counterexample != nil ||
		!strings.Contains(err.Error(), "limit of 1 MiB") || !strings.HasSuffix(err.Error(), "varies most is coins") {
		t.Fatalf("%.300v", err)
	}
}

func TestUnusedRows(t *testing.T) {
	m := newMaze("ab", "cd", "ba")
	report, err := check.Explore(must(fsm.Build(*m.spec)), m)
	if err != nil || report.Configurations != 2 || !slices.Equal(report.UnusedRows, []int{1}) {
		t.Errorf("%+v, %v", report, err)
	}
}

func TestInputsHasEverySubset(t *testing.T) {
	want := []input{
		{Event: "e"}, {Event: "e", Facts: names{"g"}}, {Event: "e", Facts: names{"h"}}, {Event: "e", Facts: names{"g", "h"}},
	}
	if got := check.Inputs("e", "g", "h"); !reflect.DeepEqual(got, want) {
		t.Error(got)
	}
}
