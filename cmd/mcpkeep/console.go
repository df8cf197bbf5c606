package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync"
	"unicode"

	"golang.org/x/term"

	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/states"
)

type color string

const (
	bold   color = "1"
	dim    color = "2"
	red    color = "31"
	green  color = "32"
	yellow color = "33"
	blue   color = "36"
)

// A console writes whole lines. Text from servers and files must go through cell or block first.
type console struct {
	mu       sync.Mutex
	file     *os.File
	terminal bool
	colored  bool
}

func newConsole(file *os.File) *console {
	terminal := term.IsTerminal(int(file.Fd()))
	return &console{file: file, terminal: terminal, colored: wantsColor(terminal)}
}

func wantsColor(terminal bool) bool {
	return terminal && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

func (c *console) line(text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	fmt.Fprintln(c.file, text)
}

func (c *console) warn(text string) { c.line(c.paint(yellow, "warning: ") + text) }
func (c *console) fail(text string) { c.line(c.paint(red, "error: ") + text) }

func (c *console) paint(with color, text string) string {
	if !c.colored {
		return text
	}
	return "\x1b[" + string(with) + "m" + text + "\x1b[0m"
}

func (c *console) state(state states.State, width int) string {
	with := dim
	switch state {
	case states.Connected, states.Proven:
		with = green
	case states.Connecting:
		with = blue
	case states.Degraded, states.Suspect:
		with = yellow
	case states.Parked:
		with = red
	case states.Dormant, states.Stopped:
	}
	return c.paint(with, fmt.Sprintf("%-*s", width, state))
}

// printJSON also escapes the control characters that encoding/json lets through to a terminal.
func printJSON[T any](c *console, value T, indent string) error {
	var encoded, safe strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return failure{err}
	}
	for _, r := range strings.TrimSpace(encoded.String()) {
		isControl := unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)
		if r > '~' && isControl {
			fmt.Fprintf(&safe, `\u%04x`, r)
		} else {
			safe.WriteRune(r)
		}
	}
	c.line(safe.String())
	return nil
}

func counted(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}

// cell makes text safe for part of one line.
func cell(text string) string { return strings.Join(strings.Fields(redact.Printable(text)), " ") }

// block makes text safe, and indents its later lines so that none can pass for one of ours.
func block(text string) string { return strings.ReplaceAll(redact.Printable(text), "\n", "\n        ") }
