package conformance

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep/fsm/check"
	"github.com/mcpkeep/mcpkeep/internal/base/textfile"
	"github.com/mcpkeep/mcpkeep/internal/lifecycle"
	"github.com/mcpkeep/mcpkeep/states"
)

const (
	maxBytes     = 16 << 20
	maxLineBytes = 1024
)

// Parse reads a trace of up to 16 MiB. A BOM, UTF-16, CRLF, tabs and trailing spaces are fine.
// Its errors name the line.
func Parse(r io.Reader) (*Trace, error) {
	p := parser{names: states.Spec()}
	p.names.Guards = append(p.names.Guards, stale)
	if err := textfile.EachLine(r, maxBytes, p.line); err != nil {
		return nil, err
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
	case len(line) > maxLineBytes:
		return fmt.Errorf("longer than the limit of %d bytes", maxLineBytes)
	case p.trace == nil:
		return p.header(words)
	case strings.HasPrefix(words[0], "+"):
		return p.step(number, words[0][1:], strings.Join(words[1:], " "))
	case words[0] != "given" && words[0] != "checkpoint":
		return fmt.Errorf("a step begins with the time since the last one, such as +2s, not %q", words[0])
	case len(p.trace.Steps) > 0:
		return fmt.Errorf("%s must come before the first step", words[0])
	case words[0] == "given":
		return assign(givenSettings(p.trace), words[1:]...)
	case len(words) < 2:
		return errors.New("a checkpoint needs a state")
	}
	state := states.State(words[1])
	if !slices.Contains(p.names.States, state) {
		return fmt.Errorf("unknown state %q", state)
	}
	p.trace.From = &Checkpoint{State: state}
	return assign(checkpointSettings(p.trace.From), words[2:]...)
}

func (p *parser) header(words []string) error {
	if len(words) != 2 || words[0] != magic {
		return fmt.Errorf("not a trace: it must begin with %q", magic+" "+version)
	}
	if words[1] != version {
		return fmt.Errorf("trace version %q is not supported; this release reads version %s", words[1], version)
	}
	p.trace = &Trace{Policy: Policy(lifecycle.DefaultPolicy())}
	return nil
}

func (p *parser) step(number int, time, rest string) error {
	elapsed, err := parseDuration(time)
	if err != nil {
		return err
	}
	parsed, err := check.ParseStep(p.names, rest)
	if err != nil {
		return err
	}
	step, err := fromKit(parsed)
	if err != nil {
		return err
	}
	step.Line, step.Input.Elapsed = number, elapsed
	p.trace.Steps = append(p.trace.Steps, step)
	return nil
}
