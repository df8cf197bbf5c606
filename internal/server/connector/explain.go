package connector

import (
	"errors"
	"os/exec"
	"regexp"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
)

const maxMessageCharacters = 2000

// A shown error has only redacted text. errors.Is still sees its cause, but errors.As and Unwrap
// reach nothing whose message could hold a secret.
type shown struct {
	text  string
	cause error
}

func (s *shown) Error() string { return s.text }

func (s *shown) Is(target error) bool { return errors.Is(s.cause, target) }

func (s *shown) As(target any) bool {
	_, isExit := target.(**exec.ExitError)
	return isExit && errors.As(s.cause, target)
}

// Explain implements driver.World.
func (c *Connector) Explain(failure *fault.Error) *fault.Error {
	if _, already := failure.Err.(*shown); already { //nolint:errorlint // only the outermost counts
		return failure
	}
	text := c.Secrets.Excerpt(failure.Error(), maxMessageCharacters)
	switch failure.Cause {
	case fault.ChildExited, fault.ConnectTimeout, fault.Unresponsive:
		if tail := c.Stderr.Tail(); tail != "" {
			text += "; stderr: " + tail
		}
	case fault.LoginNeeded, fault.Unauthorized, fault.InsufficientScope:
		if auth := c.currentAuth(); auth != nil && auth.Interactive() {
			text += "; to log in, run: mcpkeep login " + shellWord(c.name)
		}
	}
	explained := *failure
	explained.Err = &shown{text, failure.Err}
	return &explained
}

var plainWord = regexp.MustCompile(`^\w[\w.@/-]*$`)

// shellWord keeps a name as text in a command that a person may paste.
func shellWord(name string) string {
	if plainWord.MatchString(name) {
		return name
	}
	return "-- '" + strings.ReplaceAll(name, "'", `'\''`) + "'"
}
