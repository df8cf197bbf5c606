package check

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strconv"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/textfile"
)

// Replay feeds a trace to the system, and returns a [*Mismatch] for the first step that differs. A step with
// a sender must find its event first in the queue, and no step may overfill one.
func (s System) Replay(trace *Trace[string, string, string, string]) error {
	n, err := s.network()
	if err != nil {
		return err
	}
	at := n.initial()
	return ReplayOn(trace, func(index int) (systemStep, error) {
		want := trace.Steps[index]
		machine, err := n.find(want.Machine)
		if err != nil {
			return systemStep{}, err
		}
		mv := n.moveFor(at, machine, &Input[string, string]{Event: want.Event, Facts: want.Facts, Sender: want.Sender})
		switch {
		case mv == nil:
			return systemStep{}, errors.New("that event is not first in the queue")
		case mv.err != nil:
			return systemStep{}, mv.err
		case !n.apply(at, mv):
			return systemStep{}, errors.New("the step waits for room in a queue")
		}
		got := mv.step
		got.Then = want.Then // they are the world's business
		return got, nil
	})
}

// Parse is [Parse] for the trace of a system.
func (s System) Parse(r io.Reader) (*Trace[string, string, string, string], error) {
	n, err := s.network()
	if err != nil {
		return nil, err
	}
	p := systemParser{network: n, at: n.initial()}
	if err := textfile.EachLine(r, maxBytes, p.line); err != nil {
		return nil, err
	}
	switch {
	case p.trace == nil:
		return nil, fmt.Errorf("line 1: empty; a system's trace begins with %q", systemHeader)
	case p.trace.Cycle > len(p.trace.Steps):
		return nil, fmt.Errorf("line %d: the cycle is longer than the trace", p.headerLine)
	}
	return p.trace, nil
}

type systemParser struct {
	network    *systemNetwork
	trace      *systemTrace
	headerLine int
	at         control // where the steps so far have led
}

func (p *systemParser) line(number int, line string) error {
	if p.trace == nil {
		p.headerLine = number
		return p.header(strings.Fields(line))
	}
	who, rest, found := strings.Cut(line, ":")
	if !found || strings.Contains(who, "=>") {
		return errors.New(`a step begins with its machine and a colon, such as "door:" or "door > oven:"`)
	}
	sender, receiver, isSent := strings.Cut(who, ">")
	if !isSent {
		receiver = who
	}
	machine, err := p.machine(receiver)
	if err != nil {
		return err
	}
	m := p.network.members[machine]
	step, err := ParseStep(m.spec, rest)
	if err != nil {
		return err
	}
	step.Line, step.Machine, step.From = number, m.name, m.spec.States[p.at[machine]]
	if isSent {
		from, err := p.machine(sender)
		if err != nil {
			return err
		}
		step.Sender = p.network.members[from].name
		if l := p.network.linkFor(step.Sender, machine, step.Event); l != nil && l.fresh {
			step.From = m.spec.Initial
		}
	}
	step.To = cmp.Or(step.To, step.From)
	p.at[machine], p.trace.Steps = m.number(step.To), append(p.trace.Steps, step)
	return nil
}

func (p *systemParser) machine(word string) (int, error) {
	name, err := url.PathUnescape(strings.TrimSpace(word))
	if err != nil {
		return 0, fmt.Errorf("unknown machine %.80q", word)
	}
	return p.network.find(name)
}

func (p *systemParser) header(fields []string) (err error) {
	if len(fields) < 2 || fields[0]+" "+fields[1] != systemHeader {
		return fmt.Errorf("not a system's trace that this release reads: it must begin with %q", systemHeader)
	}
	p.trace = &systemTrace{ofSystem: true}
	if len(fields) == 2 {
		return nil
	}
	if len(fields) == 4 && fields[2] == "cycle" {
		if p.trace.Cycle, err = strconv.Atoi(fields[3]); err == nil && p.trace.Cycle > 0 {
			return nil
		}
	}
	return fmt.Errorf(`only "cycle" and a number of steps may follow %q`, systemHeader)
}
