package mcpkeep

import (
	"context"
	"errors"
	"fmt"
)

// Ready answers a readiness probe, at once. It returns nil from when every server's first dial has ended, well
// or badly, until [Supervisor.Shutdown] or Close is called. A server that is down is down for every replica, so
// it counts only if it is among required. One that has an instance for each caller need not be logged in to.
// The error is an [*Error].
func (s *Supervisor) Ready(required ...string) error {
	if failure := s.servers.Ready(required); failure != nil {
		return errorOf(failure, "")
	}
	return nil
}

// Shutdown lets the calls under way finish, and then does as [Supervisor.Close]. Meanwhile new calls are
// [ErrNotSent], with the cause closed, and [Supervisor.Ready] fails. If ctx ends first, the calls that are
// left are failed, and Shutdown returns ctx's error while the servers stop. Close then waits for that.
func (s *Supervisor) Shutdown(ctx context.Context) error {
	err := s.servers.Drain(ctx)
	if err != nil {
		err = fmt.Errorf("mcpkeep: calls were still under way: %w", err)
	}
	return errors.Join(err, s.Close(ctx))
}
