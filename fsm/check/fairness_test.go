package check_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/fsm/check"
)

// named is a maze whose moves share events: "abx" goes from a to b on x, and "ab!" on a request from outside.
func named(moves ...string) maze {
	s := &spec{Initial: "a", States: strings.Split("abcdz", ""), Events: names{"x", "y", "help"}}
	for _, move := range moves {
		event := strings.Replace(move[2:], "!", "help", 1)
		s.Rows = append(s.Rows, row{From: names{move[:1]}, On: names{event}, To: move[1:2]})
	}
	return maze{s}
}

func TestEventually(t *testing.T) {
	const twoForEver = "p: the last 2 of these steps can repeat for ever"
	for _, c := range []struct{ name, moves, walk, failure string }{
		{"two steps to start, and arrivals wait", "abx bzx aa! bb!", "", ""},
		{"each arrival begins the start afresh", "abx bzx aa! ba!", "aba", twoForEver},
		{"a harmless tick", "abx bzx aay bby", "", ""},
		{"a way out that comes and goes", "abx bax bzy", "aba", twoForEver},
		{"a way out that stays", "abx bax azy bzy", "", ""},
		{"only an arrival helps", "abx bz!", "ab", "p: stuck after these steps"},
		{"it is lost again after the goal", "azx zb! bcx cbx", "azbcb", twoForEver},
	} {
		walk, failure := named(strings.Fields(c.moves)...).explore(t, check.Eventually("p", atZ))
		if walk != c.walk || failure != c.failure {
			t.Errorf("%s: got %q, %q; want %q, %q", c.name, walk, failure, c.walk, c.failure)
		}
	}
}

// isFairLap goes by the definition: each event that is possible all the way round is taken.
func isFairLap(moves, lap []string) bool {
	for _, event := range []string{"x", "y"} {
		lapses := func(taken string) bool {
			isPossible := slices.ContainsFunc(moves, func(move string) bool { return move[0] == taken[0] && move[2:] == event })
			return taken[2:] == event || !isPossible
		}
		if !slices.ContainsFunc(lap, lapses) {
			return false
		}
	}
	return !slices.ContainsFunc(lap, func(taken string) bool { return taken[0] == 'z' })
}

// starves tries every lap that is long enough to matter, from every state that can be reached.
func starves(moves []string) bool {
	reached := "a"
	for range 5 {
		for _, move := range moves {
			if strings.Contains(reached, move[:1]) {
				reached += move[1:2]
			}
		}
	}
	var goesRound func(start, at byte, lap []string) bool
	goesRound = func(start, at byte, lap []string) bool {
		if len(lap) > 0 && at == start && isFairLap(moves, lap) {
			return true
		}
		return len(lap) < 8 && at != 'z' && slices.ContainsFunc(moves, func(move string) bool {
			return move[0] == at && goesRound(start, move[1], append(lap, move))
		})
	}
	return slices.ContainsFunc([]byte("abcd"), func(state byte) bool {
		stuck := !slices.ContainsFunc(moves, func(move string) bool { return move[0] == state && move[2] != '!' })
		return strings.IndexByte(reached, state) >= 0 && (stuck || goesRound(state, state, nil))
	})
}

func TestEventuallyAgreesWithBruteForce(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	proved, lassos := 0, 0
	for range 500 {
		var moves []string
		for _, from := range "abcdz" {
			for _, event := range "xy!" {
				if random.IntN(4) > 0 {
					moves = append(moves, fmt.Sprintf("%c%c%c", from, "abcdzz"[random.IntN(6)], event))
				}
			}
		}
		m := named(moves...)
		report, err := check.Explore(must(fsm.Build(*m.spec)), m, check.Eventually("p", atZ))
		if (err != nil) != starves(moves) {
			t.Fatalf("%v: %v", moves, err)
		}
		if err == nil {
			proved++
			continue
		}
		var lap []string
		found := report.Counterexample
		for _, s := range found.Steps[len(found.Steps)-found.Cycle:] {
			lap = append(lap, s.From+s.To+strings.Replace(s.Event, "help", "!", 1))
		}
		if lap != nil {
			lassos++
			if lap[0][0] != lap[len(lap)-1][1] || !isFairLap(moves, lap) {
				t.Fatalf("%v: %v is no fair lap", moves, lap)
			}
		}
	}
	if proved < 50 || lassos < 50 {
		t.Errorf("%d proofs and %d lassos, so one verdict is barely tested", proved, lassos)
	}
}
