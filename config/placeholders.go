package config

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/lazy"
)

// An unsetRule is what a client makes of a variable that is not set. The zero value fails the entry.
type unsetRule int

const (
	leftAsWritten unsetRule = iota + 1
	emptied
)

// valueOf returns a variable's value, or what stands for it if it is not set. written is the reference
// as the file has it.
func (e *entry) valueOf(name, written string) (string, error) {
	if value, set := e.lookup(name); set {
		return value, nil
	}
	p := e.placeholder("variable %s is not set", name)
	isPlain := strings.Trim(written, "${}") == name
	if e.field == "args" && isPlain {
		p.forChild = name
	}
	switch rule := e.client.unset[e.field]; {
	case rule == emptied:
		p.outcome, written = "it counts as empty", ""
	case rule == leftAsWritten:
		p.outcome = passedOn
	case p.forChild == "":
		return "", errors.New(p.message)
	}
	e.placeholders = append(e.placeholders, p)
	return written, nil
}

const passedOn = "it is passed on as written"

// A placeholder is a reference that was not filled in. How much that matters is known only once the
// whole entry has been read.
type placeholder struct {
	key, field string
	line       int
	message    string
	// outcome says what is done about it. With none, the entry fails.
	outcome string
	// forChild names a variable that the child may fill in itself, as mcp-remote does. That keeps a
	// secret out of the process list, so it is no mistake if the entry's env sets it.
	forChild string
}

func (e *entry) placeholder(format string, args ...any) placeholder {
	return placeholder{key: e.key, field: e.field, line: e.line, message: fmt.Sprintf(format, args...)}
}

func (e *entry) settlePlaceholders() {
	for _, p := range e.placeholders {
		e.key, e.line = p.key, p.line
		_, childHasIt := e.server.Env[p.forChild]
		childHasIt = childHasIt || e.server.EnvHelper[p.forChild] != ""
		switch {
		case childHasIt && p.forChild != "":
		case p.outcome == "", p.field == "url" && !isWebURL(e.server.URL):
			e.fail("%s", p.message)
		default:
			e.warn("%s, so %s", p.message, p.outcome)
		}
	}
}

// strays are the ways in which clients and shells write a variable. The first group is its name. Each
// is strict enough that a password is not taken for one, and shown.
var strays = []func() *regexp.Regexp{
	lazy.Regexp(`\$\{\{\s*(?:secrets|inputs|env)\.(\w{1,60})\s*\}\}`),
	lazy.Regexp(`\$\{(?:env:|input:)?([A-Za-z_][\w-]{0,60})(?:\}|:-)`),
	lazy.Regexp(`(?:^|[^$])\{env:(\w{1,60})\}`),
	lazy.Regexp(`(?:^|[^$])\{(file:[\w~./\\:-]{1,200})\}`),
	lazy.Regexp(`(?:^|[ =:])\$([A-Z]+(?:_[A-Z0-9]+)+|HOME|TOKEN)(?:$|[ /])`),
	lazy.Regexp(`(?:^|[ =])%([A-Z][A-Z_]{3,60})%`),
}

// noteStrays names the variables in text, which is about to be passed on as it is.
func (e *entry) noteStrays(text string) {
	if e.field == "" || !strings.ContainsAny(text, "${%") {
		return
	}
	for _, stray := range strays {
		for _, match := range stray().FindAllStringSubmatch(text, maxProblems) {
			p := e.placeholder("%s is written in a way that the %s dialect does not fill in here",
				match[1], e.client.name)
			p.outcome = passedOn
			if e.field == "args" && strings.Contains(match[0], "$") {
				p.forChild = match[1]
			}
			e.placeholders = append(e.placeholders, p)
		}
	}
}

// noVariables is the expansion of a client whose values are literal.
func noVariables(e *entry, text string) (string, error) {
	e.noteStrays(text)
	return text, nil
}

// replace fills in each match of a client's own pattern for variables.
func (e *entry) replace(text string, pattern *regexp.Regexp, fill func([]string) (string, error)) (string, error) {
	var b strings.Builder
	end := 0
	for _, at := range pattern.FindAllStringIndex(text, -1) {
		value, err := fill(pattern.FindStringSubmatch(text[at[0]:at[1]]))
		if err != nil {
			return "", err
		}
		b.WriteString(text[end:at[0]])
		b.WriteString(value)
		if b.Len() > maxFileBytes {
			return "", errExpansion
		}
		end = at[1]
	}
	e.noteStrays(pattern.ReplaceAllString(text, " "))
	return b.String() + text[end:], nil
}
