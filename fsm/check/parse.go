package check

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/internal/base/textfile"
)

const maxBytes = 16 << 20

// Parse reads up to 16 MiB of what [Trace.String] writes, in the names of a table. Blank lines, and
// comments that begin with #, are skipped. Its errors name the line.
func Parse[S, E, G, F ~string](table *fsm.Table[S, E, G, F], r io.Reader) (*Trace[S, E, G, F], error) {
	p := parser[S, E, G, F]{names: table.Spec()}
	if err := textfile.EachLine(r, maxBytes, p.line); err != nil {
		return nil, err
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

func (p *parser[S, E, G, F]) line(number int, line string) error {
	if p.trace == nil {
		return p.header(strings.Fields(line))
	}
	step, err := ParseStep(p.names, line)
	if err != nil {
		return err
	}
	step.Line, step.From, step.To = number, p.state, cmp.Or(step.To, p.state)
	p.trace.Steps = append(p.trace.Steps, step)
	p.state = step.To
	return nil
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

// ParseStep reads what [Step.String] writes, for a format of your own that has steps in it. A line does not
// say where it begins, so From is left empty, and so is To if the step is ignored.
func ParseStep[S, E, G, F ~string](names fsm.Spec[S, E, G, F], line string) (Step[S, E, G, F], error) {
	var step Step[S, E, G, F]
	before, outcome, found := strings.Cut(line, "=>")
	input := strings.Fields(before)
	if !found || len(input) == 0 {
		return step, errors.New(`a step needs "=>" between an event and its outcome`)
	}
	var err error
	if step.Event, err = known("event", names.Events, input[0]); err != nil {
		return step, err
	}
	if step.Facts, step.Given, err = namesAndNotes("fact", names.Guards, input[1:]); err != nil {
		return step, err
	}
	err = step.parseOutcome(names, strings.TrimSpace(outcome))
	return step, err
}

func (s *Step[S, E, G, F]) parseOutcome(names fsm.Spec[S, E, G, F], text string) (err error) {
	if text == "ignored" {
		s.Ignored = true
		return nil
	}
	head, effects, _ := strings.Cut(text, ":")
	state, guard, guarded := strings.Cut(head, "[")
	if s.To, err = known("state", names.States, strings.TrimSpace(state)); err != nil {
		return err
	}
	if guarded {
		name, closed := strings.CutSuffix(strings.TrimSpace(guard), "]")
		if !closed {
			return errors.New(`a guard is written "[name]", before the colon`)
		}
		if s.Guard, err = known("guard", names.Guards, name); err != nil {
			return err
		}
	}
	s.Effects, s.Then, err = namesAndNotes("effect", names.Effects, strings.Fields(effects))
	return err
}

func namesAndNotes[N ~string](kind string, declared []N, words []string) (names []N, notes []string, _ error) {
	for _, word := range words {
		if strings.Contains(word, "=") {
			note, err := url.PathUnescape(word)
			if err != nil || !utf8.ValidString(note) {
				return nil, nil, fmt.Errorf("the note %.80q has a bad %% escape", word)
			}
			notes = append(notes, note)
			continue
		}
		name, err := known(kind, declared, word)
		if err != nil {
			return nil, nil, err
		}
		names = append(names, name)
	}
	return names, notes, nil
}

func known[N ~string](kind string, names []N, word string) (N, error) {
	name, err := url.PathUnescape(word)
	if err != nil || !slices.Contains(names, N(name)) {
		return "", fmt.Errorf("unknown %s %.80q", kind, word)
	}
	return N(name), nil
}
