package config

import (
	"fmt"
	"slices"
)

// Limits on a file.
const (
	maxFileBytes     = 8 << 20
	maxServers       = 10_000
	maxDepth         = 64
	maxExpandedBytes = 64 << 20 // once YAML aliases are followed
	maxTOMLKeys      = 50_000   // the decoder's time grows with their square
)

type kind int

const (
	null kind = iota
	scalar
	list
	mapping
)

func (k kind) String() string { return [...]string{"null", "a single value", "a list", "a mapping"}[k] }

// A node is a YAML, JSON or TOML value. Scalars stay as the text typed, so that 0755, 1.10, off and
// 2026-07-28 mean what their key says and not what YAML guesses. Nodes are shared, and never changed.
type node struct {
	kind    kind
	line    int
	text    string
	items   []*node
	members []member
}

type member struct {
	key   string
	line  int
	value *node
}

// get follows a path of keys, and returns nil where it ends early or in null.
func (n *node) get(path ...string) *node {
	for _, key := range path {
		n = n.member(key)
		if n == nil || n.kind == null {
			return nil
		}
	}
	return n
}

// all is get for a key that may be given twice: it follows every occurrence.
func (n *node) all(path ...string) (found []*node) {
	if len(path) == 0 {
		return []*node{n}
	}
	for _, m := range n.members {
		if m.key == path[0] && m.value.kind != null {
			found = append(found, m.value.all(path[1:]...)...)
		}
	}
	return found
}

func (n *node) member(key string) *node {
	if n != nil {
		if i := slices.IndexFunc(n.members, func(m member) bool { return m.key == key }); i >= 0 {
			return n.members[i].value
		}
	}
	return nil
}

// has reports whether one of the keys is there, even with no value.
func (n *node) has(keys ...string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return n.member(key) != nil })
}

// entries returns the members of a mapping that may be missing.
func (n *node) entries() []member {
	if n == nil {
		return nil
	}
	return n.members
}

// withText returns a single value that stands in n's place.
func (n *node) withText(text string) *node { return &node{kind: scalar, line: n.line, text: text} }

// elements treats a single value as a list of one.
func (n *node) elements() []*node {
	switch {
	case n == nil || n.kind == null:
		return nil
	case n.kind == list:
		return n.items
	}
	return []*node{n}
}

func (n *node) scalarText() string {
	if n == nil {
		return ""
	}
	return n.text
}

// distinct returns the first member of each key, and reports the others.
func (n *node) distinct(report func(m member, message string)) (members []member) {
	first := make(map[string]int, len(n.members))
	for _, m := range n.members {
		if line, seen := first[m.key]; seen {
			report(m, fmt.Sprintf("given twice; the first is on line %d", line))
			continue
		}
		first[m.key], members = m.line, append(members, m)
	}
	return members
}

// isEmpty is true of {} and [], either of which people write for an empty section.
func (n *node) isEmpty() bool { return n.kind != scalar && len(n.items)+len(n.members) == 0 }

func tooDeep(line int) Problem {
	return Problem{Line: line, Message: fmt.Sprintf("nested deeper than the limit of %d levels", maxDepth)}
}
