package check

import (
	"fmt"
	"strings"
	"unicode"
)

const (
	header       = "fsm-trace 1"
	systemHeader = "fsm-trace 2"
	headerLines  = 1
)

// String writes the trace as text: a header, and then one step a line.
//
//	fsm-trace 1 from locked
//	coin genuine value=50 => open [genuine]: unlock takings=50
//	coin => ignored
//
// The trace of a [System] has version 2. Each step begins with its machine, after the sender if it has one.
//
//	fsm-trace 2
//	door: pull => open: tell_open
//	door > oven: opened => idle: heat_off
func (t *Trace[S, E, G, F]) String() string {
	var b strings.Builder
	b.WriteString(t.header() + "\n")
	for _, step := range t.Steps {
		b.WriteString(step.String() + "\n")
	}
	return b.String()
}

func (t *Trace[S, E, G, F]) header() string {
	isSystem := t.ofSystem || len(t.Steps) > 0 && t.Steps[0].Machine != ""
	switch {
	case isSystem && t.Cycle > 0:
		return fmt.Sprintf("%s cycle %d", systemHeader, t.Cycle)
	case isSystem:
		return systemHeader
	case t.From != "":
		return header + " from " + escape(t.From)
	}
	return header
}

// String writes the step on one line. Before the arrow are the event and the facts. After it are the new
// state, the row's guard and its effects. Notes come last on their side. In a name, and in a note's key
// and value, a space or one of %#=>:[] is written as in a URL, such as %20.
func (s Step[S, E, G, F]) String() string { return s.input() + " => " + s.outcome() }

func (s Step[S, E, G, F]) input() string {
	text := escape(s.Event) + words(s.Facts) + notes(s.Given)
	if s.Machine != "" {
		text = escape(s.Machine) + ": " + text
	}
	if s.Sender != "" {
		text = escape(s.Sender) + " > " + text
	}
	return text
}

func (s Step[S, E, G, F]) outcome() string {
	if s.Ignored {
		return "ignored"
	}
	text := escape(s.To)
	if s.Guard != "" {
		text += " [" + escape(s.Guard) + "]"
	}
	return text + ":" + words(s.Effects) + notes(s.Then)
}

// notes writes each after a space.
func notes(all []string) string {
	var b strings.Builder
	for _, note := range all {
		key, value, _ := strings.Cut(note, "=")
		b.WriteString(" " + escape(key) + "=" + escape(value))
	}
	return b.String()
}

// words writes each name after a space.
func words[N ~string](names []N) string {
	var b strings.Builder
	for _, name := range names {
		b.WriteString(" " + escape(name))
	}
	return b.String()
}

func escape[N ~string](name N) string {
	var b strings.Builder
	for _, r := range string(name) {
		if unicode.IsGraphic(r) && !unicode.IsSpace(r) && !strings.ContainsRune("%#=:[]>", r) {
			b.WriteRune(r)
			continue
		}
		for _, c := range []byte(string(r)) {
			fmt.Fprintf(&b, "%%%02X", c)
		}
	}
	return b.String()
}
