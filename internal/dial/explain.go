package dial

import (
	"errors"
	"os/exec"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
)

const maxMessageCharacters = 2000

// A shown error is one that is fit to be shown: it has only redacted text. errors.Is still sees its cause, but
// errors.As and Unwrap reach nothing whose message could hold a secret.
type shown struct {
	text  string
	cause error
}

func (s *shown) Error() string { return s.text }

func (s *shown) Is(target error) bool { return !fault.IsOutcome(target) && errors.Is(s.cause, target) }

func (s *shown) As(target any) bool {
	_, isExit := target.(**exec.ExitError)
	return isExit && errors.As(s.cause, target)
}

// Explain implements server.World.
func (c *Connector) Explain(failure *fault.Error) *fault.Error {
	if _, already := failure.Err.(*shown); already { //nolint:errorlint // only the outermost counts
		return failure
	}
	text := c.Secrets.Excerpt(failure.Error(), maxMessageCharacters)
	switch failure.Cause {
	case fault.ChildExited, fault.ConnectTimeout, fault.Unresponsive, fault.Stalled:
		if tail := c.Stderr.Tail(); tail != "" {
			text += fault.BeforeStderr + tail
		}
	default:
		text += c.loginHint(failure)
	}
	explained := *failure
	explained.Err = &shown{text, failure.Err}
	return &explained
}

// WithoutStderr returns an explained failure, less the child's last words.
func WithoutStderr(failure *fault.Error) *fault.Error {
	text, stderr := fault.CutStderr(failure.Error())
	if stderr == "" {
		return failure
	}
	cut := *failure
	cut.Err = &shown{text + "; its stderr is in its status", failure.Err}
	return &cut
}
