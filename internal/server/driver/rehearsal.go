package driver

import (
	"fmt"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/lifecycle"
	"github.com/mcpkeep/mcpkeep/states"
)

// The methods in this file let the conformance tests play what the outside world cannot stage.

// Resume makes a server that is in the checkpoint's state remember the rest of it too, and begins its history there.
func (s *Server) Resume(at lifecycle.Checkpoint) error {
	result := make(chan error, 1)
	s.mailbox.Push(func() { result <- s.resume(at) })
	return <-result
}

func (s *Server) resume(at lifecycle.Checkpoint) error {
	if s.next.State != at.State {
		return fmt.Errorf("the server is %s, and the checkpoint %s", s.next.State, at.State)
	}
	core, err := lifecycle.Resume(s.cfg.Table, s.policy, at)
	if err != nil {
		return err
	}
	s.core, s.lastStep = core, time.Now()
	s.history.mu.Lock()
	defer s.history.mu.Unlock()
	s.history.records, s.history.midLife = nil, true
	return nil
}

// RaiseLate raises an event as the loser of a race would: after the step that made it pointless.
func (s *Server) RaiseLate(name states.Event) { s.raise(event{name: name}) }
