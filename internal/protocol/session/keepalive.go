package session

import (
	"context"
	"net/http"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/protocol/wire"
)

// Keepalive asks the server whether it is there, always on the wire. A failure of class Request
// means no answer, a 429 or a 5xx; any other class is a verdict on the connection.
func (s *Session) Keepalive(ctx context.Context) *fault.Error {
	ctx, cancel := context.WithTimeout(ctx, s.cfg.Waits.Keepalive)
	defer cancel()
	quirk := &s.cfg.Quirks.Pingless
	if !quirk.Load() {
		pingCtx, cancel := context.WithTimeout(ctx, s.cfg.Waits.Keepalive/3)
		defer cancel()
		_, failure := s.exchange(pingCtx, true, s.ping)
		if failure == nil || failure.Class != fault.Request || failure.Cause == fault.RateLimited || failure.RetryAfter > 0 {
			return failure
		}
	}
	fate, failure := s.page(ctx, nil)
	switch {
	case failure == nil, s.offers.Tools == nil && fate.ServerError != nil && failure.Status == 0:
		quirk.Store(true) // with no tools, even a refusal is an answer
		return nil
	case failure.Class == fault.Request && refused(fate, failure):
		return fault.New(fault.Lost, fault.SessionLost, "the server no longer honours this session: %w", failure)
	}
	return failure
}

func refused(fate wire.Fate, f *fault.Error) bool {
	if f.Status != 0 {
		return f.Status < http.StatusInternalServerError && f.Status != http.StatusTooManyRequests
	}
	return fate.ServerError != nil
}

// ping is server/discover in the modern era, where the SDK's Ping never leaves the process.
func (s *Session) ping(ctx context.Context) error {
	if s.modern {
		_, err := s.sdk.Discover(ctx, nil)
		return err
	}
	return s.sdk.Ping(ctx, &mcp.PingParams{})
}
