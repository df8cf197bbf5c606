package mcpkeep

import (
	"context"
	"errors"
	"maps"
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

func (s *Supervisor) intercept(ctx context.Context, r *request) (*Response, error) {
	var i interception
	next := func(ctx context.Context, shown *Request) (*Response, error) {
		i.begin()
		response, err := s.deliver(ctx, r.changedTo(shown))
		i.end(err)
		return response, err
	}
	shown := &Request{Server: r.Server, Method: r.Method, Params: r.Params.Rest, Meta: mcp.Meta{}, Conversation: r.conversation}
	maps.Copy(shown.Meta, r.meta)
	response, err := s.opts.Intercept(ctx, shown, next)
	switch {
	case err == nil && response != nil:
		return response, nil
	case err == nil:
		err = errors.New("Options.Intercept returned neither a response nor an error")
	}
	mayHaveRun, isOurs := i.judge(err)
	if isOurs {
		return nil, err
	}
	own := &Error{Server: r.Server, Tool: r.Tool(), Cause: fault.HostError, Err: hostError{err}, outcome: ErrNotSent}
	if mayHaveRun {
		own.outcome = ErrOutcomeUnknown
	}
	return nil, r.ofWholeCall(own)
}

// changedTo returns a copy of the request as an interceptor wants it, checked afresh.
func (r *request) changedTo(shown *Request) *request {
	changed := *r
	changed.Server, changed.meta, changed.conversation = shown.Server, shown.Meta, shown.Conversation
	if r.Borrower == nil {
		changed.refuseFor(changed.set(shown.Method, shown.Params))
	}
	return &changed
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
