package mcptest

import (
	"encoding/json"
	"math/rand/v2"
	"strings"
)

// Random makes the input of property tests. One seed always gives the same input.
type Random struct {
	*rand.Rand
	// Words are what keys and texts are mostly made of, so that a parser meets the names that it knows.
	Words []string
}

// NewRandom returns a source that is seeded with seed.
func NewRandom(seed uint64, words ...string) Random {
	return Random{rand.New(rand.NewPCG(seed, 0)), words} //nolint:gosec // it must be repeatable
}

// Pick returns one of the choices.
func (r Random) Pick(choices ...string) string { return choices[r.IntN(len(choices))] }

// Text returns one of the words, or some of the characters that trip up a parser.
func (r Random) Text() (text string) {
	if len(r.Words) > 0 && r.IntN(5) > 0 {
		return r.Pick(r.Words...)
	}
	for range r.IntN(5) {
		text += r.Pick("a", " ", `"`, `\`, "{", "}", "[", "]", ",", ":", "\n", "é", "😀", "\u2028")
	}
	return text
}

// Value returns valid JSON on one line, nested no deeper than depth.
func (r Random) Value(depth int) string {
	const kinds = 4
	switch kind := r.IntN(kinds); {
	case kind == 0 && depth > 0:
		return r.Object(depth)
	case kind == 1 && depth > 0:
		return "[" + r.list(func() string { return r.Value(depth - 1) }) + "]"
	case kind%2 == 0:
		return r.quotedText()
	}
	return r.Pick("null", "true", "false", "0", "-1.5e3", "9007199254740993")
}

// Object is Value for an object. It has no key twice.
func (r Random) Object(depth int) string {
	used := map[string]bool{}
	return "{" + r.list(func() string {
		key := r.quotedText()
		for used[key] {
			key = r.quotedText()
		}
		used[key] = true
		return key + r.Pick(":", " : ") + r.Value(depth-1)
	}) + "}"
}

func (r Random) quotedText() string {
	quoted, _ := json.Marshal(r.Text())
	return string(quoted)
}

func (r Random) list(item func() string) string {
	items := make([]string, r.IntN(5))
	for i := range items {
		items[i] = item()
	}
	return strings.Join(items, r.Pick(",", " ,\t"))
}
