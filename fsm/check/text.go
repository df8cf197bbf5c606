package check

import (
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/internal/base/textfile"
)

const (
	header      = "fsm-trace 1"
	headerLines = 1
	maxBytes    = 16 << 20
)

// String writes the trace as text: a header, and then one step a line.
//
//	fsm-trace 1 from locked
//	coin genuine => open [genuine]: unlock
//	coin => ignored
//
// Before the arrow are the event and the facts. After it are the new state, the row's guard and its
// effects. In a name, a space or one of %#=:[] is written as in a URL, such as %20.
func (t *Trace[S, E, G, F]) String() string {
	var b strings.Builder
	b.WriteString(header)
	if t.From != "" {
		b.WriteString(" from " + escape(t.From))
	}
	b.WriteString("\n")
	for _, step := range t.Steps {
		b.WriteString(step.input() + " => " + step.outcome() + "\n")
	}
	return b.String()
}

func (s Step[S, E, G, F]) input() string { return escape(s.Event) + words(s.Facts) }

func (s Step[S, E, G, F]) outcome() string {
	switch {
	case s.Ignored:
		return "ignored"
	case s.Guard != "":
		return escape(s.To) + " [" + escape(s.Guard) + "]:" + words(s.Effects)
	}
	return escape(s.To) + ":" + words(s.Effects)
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
		if unicode.IsGraphic(r) && !unicode.IsSpace(r) && !strings.ContainsRune("%#=:[]", r) {
			b.WriteRune(r)
			continue
		}
		for _, c := range []byte(string(r)) {
			fmt.Fprintf(&b, "%%%02X", c)
		}
	}
	return b.String()
}

// Parse reads up to 16 MiB of what [Trace.String] writes, in the names of a table. Blank lines, and
// comments that begin with #, are skipped. Its errors name the line.
func Parse[S, E, G, F ~string](table *fsm.Table[S, E, G, F], r io.Reader) (*Trace[S, E, G, F], error) {
	text, err := textfile.Read(r, maxBytes)
	if err != nil {
		return nil, err
	}
	p := parser[S, E, G, F]{names: table.Spec()}
	number := 0
	for line := range strings.Lines(string(text)) {
		number++
		line, _, _ = strings.Cut(line, "#")
		switch {
		case strings.TrimSpace(line) == "":
		case p.trace == nil:
			err = p.header(strings.Fields(line))
		default:
			err = p.step(number, line)
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
	}
	if p.trace == nil {
		return nil, fmt.Errorf("line 1: empty; a trace begins with %q", header)
	}
	return p.trace, nil
}

type parser[S, E, G, F ~string] struct {
	names fsm.Spec[S, E, G, F]
	trace *Trace[S, E, G, F]
	state S // where the steps so far have led
}

func (p *parser[S, E, G, F]) header(fields []string) (err error) {
	if len(fields) < 2 || fields[0]+" "+fields[1] != header {
		return fmt.Errorf("not a trace that this release reads: it must begin with %q", header)
	}
	p.trace = &Trace[S, E, G, F]{}
	p.state = p.names.Initial
	if len(fields) == 2 {
		return nil
	}
	if len(fields) != 4 || fields[2] != "from" {
		return fmt.Errorf(`only "from" and a state may follow %q`, header)
	}
	p.state, err = known("state", p.names.States, fields[3])
	p.trace.From = p.state
	return err
}

func (p *parser[S, E, G, F]) step(number int, line string) error {
	before, outcome, found := strings.Cut(line, "=>")
	input := strings.Fields(before)
	if !found || len(input) == 0 {
		return errors.New(`a step needs an event, "=>" and the outcome`)
	}
	event, eventErr := known("event", p.names.Events, input[0])
	facts, factsErr := allKnown("fact", p.names.Guards, input[1:])
	step := Step[S, E, G, F]{Line: number, Event: event, Facts: facts, From: p.state, To: p.state}
	outcomeErr := p.outcome(&step, strings.TrimSpace(outcome))
	p.trace.Steps = append(p.trace.Steps, step)
	p.state = step.To
	return errors.Join(eventErr, factsErr, outcomeErr)
}

func (p *parser[S, E, G, F]) outcome(step *Step[S, E, G, F], text string) (err error) {
	if text == "ignored" {
		step.Ignored = true
		return nil
	}
	head, effects, _ := strings.Cut(text, ":")
	state, guard, guarded := strings.Cut(head, "[")
	if step.To, err = known("state", p.names.States, strings.TrimSpace(state)); err != nil {
		return err
	}
	if guarded {
		name, closed := strings.CutSuffix(strings.TrimSpace(guard), "]")
		if !closed {
			return errors.New(`a guard is written "[name]", before the colon`)
		}
		if step.Guard, err = known("guard", p.names.Guards, name); err != nil {
			return err
		}
	}
	step.Effects, err = allKnown("effect", p.names.Effects, strings.Fields(effects))
	return err
}

func known[N ~string](kind string, names []N, word string) (N, error) {
	name, err := url.PathUnescape(word)
	if err != nil || !slices.Contains(names, N(name)) {
		return "", fmt.Errorf("unknown %s %.80q", kind, word)
	}
	return N(name), nil
}

func allKnown[N ~string](kind string, names []N, fields []string) ([]N, error) {
	var all []N
	for _, word := range fields {
		name, err := known(kind, names, word)
		if err != nil {
			return nil, err
		}
		all = append(all, name)
	}
	return all, nil
}
