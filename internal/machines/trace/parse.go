package trace

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/textfile"
	"github.com/mcpkeep/mcpkeep/internal/machines/lifecycle"
	"github.com/mcpkeep/mcpkeep/states"
)

const (
	maxBytes     = 16 << 20
	maxLineBytes = 1024
)

// Parse reads a trace. Its errors name the line.
func Parse(r io.Reader) (*Trace, error) {
	text, err := textfile.Read(r, maxBytes)
	if err != nil {
		return nil, err
	}
	p := parser{names: states.Spec()}
	number := 0
	for line := range strings.Lines(string(text)) {
		number++
		line, _, _ = strings.Cut(line, "#")
		if err := p.line(number, line); err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
	}
	if p.trace == nil {
		return nil, fmt.Errorf("line 1: empty; a trace begins with %q", magic+" "+version)
	}
	return p.trace, nil
}

type parser struct {
	names lifecycle.Spec
	trace *Trace
}

func (p *parser) line(number int, line string) error {
	words := strings.Fields(line)
	switch {
	case len(words) == 0:
		return nil
	case len(line) > maxLineBytes:
		return fmt.Errorf("longer than the limit of %d bytes", maxLineBytes)
	case p.trace == nil:
		return p.header(words)
	case strings.HasPrefix(words[0], "+"):
		return p.step(number, line)
	case words[0] != "given" && words[0] != "checkpoint":
		return fmt.Errorf("a step begins with the time since the last one, such as +2s, not %q", words[0])
	case len(p.trace.Steps) > 0:
		return fmt.Errorf("%s must come before the first step", words[0])
	case words[0] == "given":
		return assign(givenSettings(p.trace), words[1:]...)
	case len(words) < 2:
		return errors.New("a checkpoint needs a state")
	}
	state, err := known("state", p.names.States, words[1])
	p.trace.From = &lifecycle.Checkpoint{State: state}
	return errors.Join(err, assign(checkpointSettings(p.trace.From), words[2:]...))
}

func (p *parser) header(words []string) error {
	if len(words) != 2 || words[0] != magic {
		return fmt.Errorf("not a trace: it must begin with %q", magic+" "+version)
	}
	if words[1] != version {
		return fmt.Errorf("trace version %q is not supported; this release reads version %s", words[1], version)
	}
	p.trace = &Trace{Policy: lifecycle.DefaultPolicy()}
	return nil
}

func (p *parser) step(number int, line string) error {
	input, outcome, found := strings.Cut(line, "=>")
	if !found {
		return errors.New(`a step needs "=>" and the outcome`)
	}
	step := Step{Line: number}
	if err := p.input(&step.Input, strings.Fields(input)); err != nil {
		return err
	}
	if err := p.outcome(&step.Outcome, outcome); err != nil {
		return err
	}
	p.trace.Steps = append(p.trace.Steps, step)
	return nil
}

func (p *parser) input(in *lifecycle.Input, words []string) (err error) {
	if len(words) < 2 {
		return errors.New("a step needs a time and an event")
	}
	if in.Elapsed, err = parseDuration(words[0][1:]); err != nil {
		return err
	}
	if in.Event, err = known("event", p.names.Events, words[1]); err != nil {
		return err
	}
	for _, word := range words[2:] {
		switch {
		case word == "stale":
			in.Stale = true
		case word == string(states.Grace):
			err = errors.New("grace is the machine's register, not a fact that comes with an event")
		case strings.Contains(word, "="):
			err = assign(inputSettings(in), word)
		default:
			_, err = known("fact", p.names.Guards, word)
			in.Facts = append(in.Facts, states.Guard(word))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *parser) outcome(o *lifecycle.Outcome, text string) (err error) {
	if strings.TrimSpace(text) == "ignored" {
		o.Ignored = true
		return nil
	}
	head, tail, _ := strings.Cut(text, ":")
	state, guard, guarded := strings.Cut(head, "[")
	if o.State, err = known("state", p.names.States, strings.TrimSpace(state)); err != nil {
		return err
	}
	if guarded {
		name, closed := strings.CutSuffix(strings.TrimSpace(guard), "]")
		if !closed {
			return errors.New(`a guard is written "[name]", before the colon`)
		}
		if o.Guard, err = known("guard", p.names.Guards, name); err != nil {
			return err
		}
	}
	for word := range strings.FieldsSeq(tail) {
		if value, ok := strings.CutPrefix(word, "after="); ok {
			delay, err := parseDuration(value)
			if err != nil {
				return err
			}
			o.Delay = &delay
			continue
		}
		effect, err := known("effect", p.names.Effects, word)
		if err != nil {
			return err
		}
		o.Effects = append(o.Effects, effect)
	}
	return nil
}

func known[N ~string](kind string, names []N, word string) (N, error) {
	if !slices.Contains(names, N(word)) {
		return "", fmt.Errorf("unknown %s %q", kind, word)
	}
	return N(word), nil
}
