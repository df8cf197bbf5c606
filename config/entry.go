package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/filewatch"
	"github.com/mcpkeep/mcpkeep/internal/base/lazy"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

// An entry decodes one server, and gathers its problems.
type entry struct {
	*document
	name   string
	node   *node
	server Server
	keys   []key
	oauth  OAuth
	auth   authMode

	key      string // being decoded
	field    string // the native key that it stands for
	line     int
	lines    map[string]int // of each key that was given
	errs     []error
	warnings []Problem

	additions    []func() // readings that wait for the other keys
	placeholders []placeholder
}

func (d *document) decodeEntry(m member) (Server, []Problem) {
	e := &entry{document: d, name: m.key, node: m.value, line: m.line, lines: map[string]int{"": m.line}}
	e.keys = nativeKeys(&e.server, &e.oauth, &e.auth)
	if m.value.kind != mapping {
		e.fail("must be a mapping with a command or a url, not %s", m.value.kind)
		return Server{Err: e.errs[0]}, nil
	}
	e.decodeSwitch()
	if kind := e.ownKind(); kind != "" {
		if !e.server.Disabled {
			e.at("").warn("is %s, which mcpkeep cannot run, so it is disabled", kind)
		}
		return Server{Disabled: true}, e.warnings
	}
	e.section("", m.value)
	e.finish()
	if !e.server.Disabled {
		e.server.Err = errors.Join(e.errs...)
	}
	return e.server, e.warnings
}

func (e *entry) ownKind() string {
	if e.client.ownEntry == nil {
		return ""
	}
	return e.client.ownEntry(e.node)
}

func (e *entry) problem(format string, args ...any) Problem {
	secrets := redact.New(e.server.Secrets...)
	key := e.key
	if i := strings.IndexAny(key, "=: "); i >= 0 { // a whole NAME=value was typed as a key
		key = key[:i+1] + "…"
	}
	return Problem{
		File: e.location.name, Line: e.line, Server: e.name,
		Key: secrets.Excerpt(key, 80), Message: secrets.Text(fmt.Sprintf(format, args...)),
	}
}

// quoted names a wrong value in a message: as typed, never as expanded, and only if it is too short
// or plain to be a credential put under the wrong key.
func quoted(n *node) string {
	if !harmless().MatchString(n.text) {
		return "the value"
	}
	return strconv.Quote(n.text)
}

var harmless = lazy.Regexp(`^(?:.{0,7}|[a-z_ -]{1,12}|[0-9][0-9 .,:]{0,11}[a-z]{0,8}|\$\{[\w:]{1,60}\})$`)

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
	e.server.Disabled = e.switchedOff()
	for _, name := range []string{"enabled", "disabled"} {
		if n := e.node.get(name); n != nil {
			e.key, e.line = name, n.line
			if value, ok := e.flag(n); ok && value == (name == "disabled") {
				e.server.Disabled = true
			}
		}
	}
}

// members returns those of a mapping, and fails the entry for a key that is given twice.
func (e *entry) members(prefix string, n *node) []member {
	return n.distinct(func(m member, message string) {
		e.key, e.line = prefix+m.key, m.line
		e.fail("%s", message)
	})
}

func (e *entry) section(prefix string, n *node) {
	for _, m := range e.members(prefix, n) {
		e.key, e.line = prefix+m.key, m.line
		switch {
		case m.value.kind != null:
			e.read(m.value)
		case e.key == "cwd" && m.value.text == "~":
			e.warn(`a bare ~ is YAML's null; write "~" for the home folder`)
		case strings.ContainsAny(m.key, ":="):
			e.fail(noValue)
		}
	}
}

// read decodes the current key: as this client means it, as other clients do, or as a native one.
func (e *entry) read(n *node) {
	read := e.client.keys[e.key]
	if read == nil {
		read = sharedKey(e.key)
	}
	if read == nil {
		read = as(e.key)
	}
	read(e, n)
}

// In YAML's braces, {a:b} and {a=b} are keys with no value.
const noValue = "has no value; write a colon and a space between a name and its value"

func (e *entry) nativeKey(name string, n *node) {
	if inner, nested := strings.CutPrefix(name, "lifecycle."); nested && e.find(name) != nil {
		name = inner
	}
	k := e.find(name)
	isInside := func(k key) bool { return strings.HasPrefix(k.name, name+".") }
	isSection := k == nil && slices.ContainsFunc(e.keys, isInside)
	switch {
	case k != nil:
		e.decode(k, n)
	case isSection && n.kind == mapping:
		e.lines[name] = e.line
		e.section(name+".", n)
	case isSection && !n.isEmpty():
		e.fail("must be a mapping, not %s", n.kind)
	case !isSection && len(e.warnings) < maxProblems: // suggestions are slow
		e.warn("unknown key%s", suggestion(name, e.keys, e.client))
	}
}

func (e *entry) find(name string) *key {
	if i := slices.IndexFunc(e.keys, func(k key) bool { return k.name == name }); i >= 0 {
		return &e.keys[i]
	}
	return nil
}

// decode refuses two spellings of one key that disagree. Exclusions add up instead.
func (e *entry) decode(k *key, n *node) {
	e.field = k.name
	defer func() { e.field = "" }()
	first, given := e.lines[k.name]
	e.lines[k.name] = e.line
	if !given || k.name == "tools.exclude" {
		k.decode(e, n)
		return
	}
	before := k.show()
	k.decode(e, n)
	if !slices.Equal(before, k.show()) {
		e.fail("disagrees with line %d, which sets %s too", first, k.name)
	}
}

// finish applies the rules that span keys.
func (e *entry) finish() {
	s := &e.server
	e.finishForeign()
	e.settlePlaceholders()
	s.NoOAuth = e.auth == authNone && s.URL != ""
	if e.auth == authOAuth {
		s.OAuth = &e.oauth
	} else if e.lines["oauth"] > 0 && e.isNative() {
		e.at("oauth").warn("has no effect without `auth: oauth`")
	}
	if s.URL != "" && s.Command != "" {
		e.at("command").warn("has no effect, because url wins")
		s.Command, s.Args, s.Env, s.Cwd = "", nil, nil, ""
		if s.Transport == Stdio {
			s.Transport = ""
		}
	}
	e.settleRecycling(&s.IdleTimeout, "idle_timeout_seconds", "session.idle_timeout")
	e.settleRecycling(&s.MaxLifetime, "max_lifetime_seconds", "session.max_lifetime")
	if s.URL == "" && s.HeadersHelper != "" {
		e.at("headers_helper").warn("has no effect without a url")
	}
	if s.URL != "" && s.HeadersHelper != "" && s.Cwd == "" {
		s.Cwd = e.workspace
	}
	if s.Command == "" && len(s.EnvHelper) > 0 {
		e.at("env_helper").warn("has no effect without a command")
		s.EnvHelper = nil
	}
	if s.Command == "" && len(s.Watch) > 0 {
		e.at("watch").warn("has no effect without a command")
		s.Watch = nil
	}
	if s.URL == "" && len(s.Headers) > 0 {
		e.at("headers").warn("has no effect without a url")
	}
	if s.KeepaliveInterval > 0 && s.KeepaliveInterval < timing.KeepaliveFloor {
		e.at("keepalive_interval").warn("raised to the floor of %s", timing.KeepaliveFloor)
	}
	if s.URL != "" && s.KeepaliveInterval == 0 && e.lines["keepalive_interval"] > 0 && len(e.errs) == 0 {
		e.at("keepalive_interval").warn("0 means the default; a remote server always gets keepalives")
	}
	if len(e.errs) == 0 {
		s.check(func(key, message string) { e.at(key).fail("%s", message) })
	}
	if len(e.errs) == 0 && !s.Disabled {
		for _, warning := range filewatch.Warnings(s.Cwd, s.Watch) {
			e.at("watch").warn("%s", warning)
		}
	}
}

// settleRecycling keeps the key for children from closing a remote session. Files share that key among
// their entries through anchors, and closing a session loses its state, so a remote entry has to ask.
func (e *entry) settleRecycling(limit *time.Duration, childKey, sessionKey string) {
	switch {
	case e.lines[childKey] == 0:
	case e.lines[sessionKey] > 0:
		e.at(sessionKey).fail("and %s set the same limit; keep one", childKey)
	case e.server.URL != "" && *limit > 0:
		e.at(childKey).warn("recycles only stdio servers; to close a remote session, write %s", sessionKey)
		*limit = 0
	}
}
