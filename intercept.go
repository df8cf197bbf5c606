package mcpkeep

import (
	"context"
	"encoding/json"
	"errors"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
)

// An interception records what Options.Intercept's next has done. The host may call it on any
// goroutine, and leave it running.
type interception struct {
	mu       sync.Mutex
	underWay int
	ran      bool  // a call that has returned may have run
	last     error // what the latest returned
}

func (s *Supervisor) intercept(
	ctx context.Context, server, tool string, params json.RawMessage, opts []CallOption,
) (*mcp.CallToolResult, error) {
	var i interception
	next := func(ctx context.Context, meta mcp.Meta) (*mcp.CallToolResult, error) {
		i.begin()
		result, err := s.callTool(ctx, server, tool, params, append(opts[:len(opts):len(opts)], WithMeta(meta)))
		i.end(err)
		return result, err
	}
	result, err := s.opts.Intercept(ctx, server, tool, next)
	if err == nil {
		return result, nil
	}
	mayHaveRun, isOurs := i.judge(err)
	if isOurs {
		return result, err
	}
	own := (&Error{Server: server, Cause: fault.HostError, Err: hostError{err}}).notSent(tool)
	if mayHaveRun {
		own.outcome = ErrOutcomeUnknown
	}
	return nil, own
}

func (i *interception) begin() {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.underWay++
}

func (i *interception) end(err error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.underWay--
	i.ran = i.ran || !errors.Is(err, ErrNotSent)
	i.last = err
}

// judge reports whether the call may have run, and whether err is next's own and tells the truth of that.
func (i *interception) judge(err error) (mayHaveRun, isOurs bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	mayHaveRun = i.ran || i.underWay > 0
	outermost, _ := errors.AsType[*Error](err)
	latest, _ := errors.AsType[*Error](i.last)
	agrees := errors.Is(err, ErrNotSent) == !mayHaveRun &&
		errors.Is(err, ErrOutcomeUnknown) == errors.Is(i.last, ErrOutcomeUnknown)
	return mayHaveRun, outermost != nil && outermost == latest && agrees
}
