package config

import (
	"maps"
	"strconv"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/lazy"
)

// A reading decodes one key of another client's entry. The functions below make the readings
// in each client's table of keys.
type reading func(*entry, *node)

// as reads the value as that of a native key.
func as(native string) reading {
	return func(e *entry, n *node) { e.nativeKey(native, n) }
}

// asOAuth is as, for a key whose presence turns OAuth on.
func asOAuth(native string) reading {
	return func(e *entry, n *node) {
		e.auth = authOAuth
		e.nativeKey(native, n)
	}
}

// ignored is for a key that is read elsewhere, or that matters only to the client's own screens.
func ignored(*entry, *node) {}

// refused fails the entry, which would not do what the file says.
func refused(why string) reading {
	return func(e *entry, _ *node) { e.fail("%s", why) }
}

// nested reads a mapping's keys under their dotted names.
func nested(e *entry, n *node) {
	if n.kind != mapping && !n.isEmpty() {
		e.fail("must be a mapping, not %s", n.kind)
		return
	}
	e.section(e.key+".", n)
}

// addsTo puts off a reading that adds to a native key, until that key has been read.
func addsTo(native string, read reading) reading {
	return func(e *entry, n *node) {
		key, line := e.key, e.line
		e.additions = append(e.additions, func() {
			e.key, e.line, e.field = key, line, native
			read(e, n)
			e.field = ""
		})
	}
}

// A unit is that of a time which is written as a bare number.
type unit struct{ symbol, name string }

var (
	seconds      = unit{"s", "seconds"}
	milliseconds = unit{"ms", "milliseconds"}
)

// in reads a time as that of a native key.
func (u unit) in(native string) reading {
	return func(e *entry, n *node) {
		if number, bare := e.bareNumber(n); bare {
			n = n.withText(strconv.FormatFloat(number, 'f', -1, 64) + u.symbol)
		}
		e.nativeKey(native, n)
	}
}

func (e *entry) bareNumber(n *node) (number float64, ok bool) {
	number, err := strconv.ParseFloat(strings.TrimSpace(e.expanded(n)), 64)
	return number, err == nil
}

// setHeader replaces a header of that name in any case.
func (e *entry) setHeader(name, value string) {
	if e.server.Headers == nil {
		e.server.Headers = map[string]string{}
	}
	maps.DeleteFunc(e.server.Headers, func(other, _ string) bool { return strings.EqualFold(other, name) })
	e.server.Headers[name] = strings.TrimSpace(value)
}

func (e *entry) hasHeader(name string) bool {
	for other := range e.server.Headers {
		if strings.EqualFold(other, name) {
			return true
		}
	}
	return false
}

// addEnv adds a variable, unless the entry gives it a value of its own.
func (e *entry) addEnv(name, value string) {
	if e.server.Env == nil {
		e.server.Env = map[string]string{}
	}
	if _, given := e.server.Env[name]; !given {
		e.server.Env[name] = value
	}
}

var usualVariableName = lazy.Regexp(`^(?:[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+|[A-Z]{1,16}|[a-z_]{1,16})$`)

// variableLabel names a variable in a message. People often put the secret itself where its variable's
// name belongs, so an odd name is not shown.
func variableLabel(name string) string {
	if usualVariableName().MatchString(name) {
		return "variable " + name
	}
	return "the variable that it names"
}
