package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/redact"
)

// An entry decodes one server, and gathers its problems.
type entry struct {
	*document
	name     string
	node     *node
	server   Server
	keys     []key
	oauth    OAuth
	useOAuth bool
	input    func(id string) (string, error)

	key      string // being decoded
	line     int
	lines    map[string]int // of each key that was given
	errs     []error
	warnings []Problem
}

func (d *document) decodeEntry(m member) (Server, []Problem) {
	e := &entry{document: d, input: d.loader.Input, name: m.key, node: m.value, line: m.line, lines: map[string]int{"": m.line}}
	e.keys = nativeKeys(&e.server, &e.oauth, &e.useOAuth)
	if m.value.kind != mapping {
		e.fail("must be a mapping with a command or a url, not %s", m.value.kind)
		return Server{Err: e.errs[0]}, nil
	}
	e.decodeSwitch()
	if e.server.Disabled {
		e.input = nil // nobody should be asked about a server that will not start
	}
	e.section("", m.value)
	e.finish()
	if !e.server.Disabled {
		e.server.Err = errors.Join(e.errs...)
	}
	return e.server, e.warnings
}

func (e *entry) problem(format string, args ...any) Problem {
	message := redact.New(e.server.Secrets...).Text(fmt.Sprintf(format, args...))
	return Problem{File: e.file, Line: e.line, Server: e.name, Key: redact.Clip(redact.Printable(e.key), 80), Message: message}
}

const maxProblems = 20 // of each kind, for one entry

func (e *entry) fail(format string, args ...any) {
	if len(e.errs) < maxProblems {
		e.errs = append(e.errs, e.problem(format, args...))
	}
}

func (e *entry) warn(format string, args ...any) {
	if len(e.warnings) < maxProblems {
		e.warnings = append(e.warnings, e.problem(format, args...))
	}
}

// at points problems at a key, or at the entry if the key was not given.
func (e *entry) at(key string) *entry {
	e.key, e.line = key, cmp.Or(e.lines[key], e.lines[""])
	return e
}

// decodeSwitch settles first whether the entry is off. Any one setting can turn it off.
func (e *entry) decodeSwitch() {
	e.server.Disabled = e.switchedOff(e.name)
	for _, name := range []string{"enabled", "disabled"} {
		if n := e.node.get(name); n != nil {
			e.key, e.line = name, n.line
			if value, ok := e.flag(n); ok && value == (name == "disabled") {
				e.server.Disabled = true
			}
		}
	}
}

func (e *entry) section(prefix string, n *node) {
	n.repeats(func(m member, message string) {
		e.key, e.line = prefix+m.key, m.line
		e.fail("%s", message)
	})
	for _, m := range n.members {
		e.key, e.line = prefix+m.key, m.line
		if m.value.kind != null && !e.foreignKey(m.value) {
			e.nativeKey(e.key, m.value)
		}
	}
}

func (e *entry) nativeKey(name string, n *node) {
	if i := slices.IndexFunc(e.keys, func(k key) bool { return k.name == name }); i >= 0 {
		e.lines[name] = e.line
		e.keys[i].decode(e, n)
		return
	}
	var known []string
	for _, k := range e.keys {
		section, _, _ := strings.Cut(k.name, ".")
		known = append(known, k.name, section)
	}
	switch near := nearest(name, known); {
	case near == name && n.kind == mapping:
		e.lines[name] = e.line
		e.section(name+".", n)
	case near == name && (n.kind != list || len(n.items) > 0):
		e.fail("must be a mapping, not %s", n.kind)
	case near == name:
	case near != "":
		e.warn("unknown key; did you mean %q?", near)
	default:
		e.warn("unknown key")
	}
}

// finish applies the rules that span keys.
func (e *entry) finish() {
	s := &e.server
	e.finishForeign()
	if e.useOAuth {
		s.OAuth = &e.oauth
	} else if e.lines["oauth"] > 0 && e.dialect == Native {
		e.at("oauth").warn("has no effect without `auth: oauth`")
	}
	if s.URL != "" && s.Command != "" {
		e.at("command").warn("has no effect, because url wins")
		if s.Command, s.Args, s.Env, s.Cwd = "", nil, nil, ""; s.Transport == Stdio {
			s.Transport = ""
		}
	}
	if s.URL != "" && (s.IdleTimeout > 0 || s.MaxLifetime > 0) {
		e.at("").warn("idle_timeout_seconds and max_lifetime_seconds recycle only stdio servers")
	}
	if s.URL == "" && len(s.Headers) > 0 {
		e.at("headers").warn("has no effect without a url")
	}
	if floor := 5 * time.Second; s.KeepaliveInterval > 0 && s.KeepaliveInterval < floor {
		e.at("keepalive_interval").warn("raised to the floor of %s", floor)
	}
	if len(e.errs) == 0 {
		s.check(func(key, message string) { e.at(key).fail("%s", message) })
	}
}

// nearest returns the known name that is a small slip away from name, if there is one.
func nearest(name string, known []string) (best string) {
	const longest = 64
	if slices.Contains(known, name) {
		return name
	}
	limit := min(len(name)/4+1, 3)
	for _, candidate := range known {
		if len(name) <= longest {
			if d := editDistance(strings.ToLower(name), strings.ToLower(candidate)); d <= limit {
				best, limit = candidate, d-1
			}
		}
	}
	return best
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
