package mcpkeep

import (
	"cmp"
	"context"
	"encoding/json"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/pump"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/catalog"
	"github.com/mcpkeep/mcpkeep/internal/client/inbound"
	driver "github.com/mcpkeep/mcpkeep/internal/server"
)

const (
	methodCallTool = "tools/call"
	// noticeBacklog bounds the progress notices and log messages that wait for one call's functions.
	noticeBacklog = 256
)

// A request is anything that a host sends a server, on its way to the server's driver.
// It stays on the caller's goroutine.
type request struct {
	callOptions
	method          string
	params, rawMeta json.RawMessage
	// tool is the server's own name for it, in a tool call.
	tool string
	// isRaw is set if the caller wants the server's own result, so that a utility tool cannot stand in.
	isRaw bool
	// subscriber is Subscribe's.
	subscriber *subscriber
	// borrower is Do's function, in place of a method.
	borrower func(context.Context, *mcp.ClientSession) error

	entry         *entry
	peer          inbound.Peer
	approved      bool
	utilityResult *mcp.CallToolResult
}

func (s *Supervisor) newRequest(method string, opts []CallOption) *request {
	r := &request{method: method}
	for _, opt := range opts {
		opt(&r.callOptions)
	}
	r.conversation = cmp.Or(r.conversation, &s.conversation)
	return r
}

// encodeMeta lays the options' entries over those that the params had.
func (r *request) encodeMeta() error {
	if len(r.meta) == 0 {
		return nil
	}
	encoded, err := encodeObject("_meta", r.meta)
	r.rawMeta = rawjson.Overlay(r.rawMeta, encoded)
	return err
}

// send takes a request to whichever entry has the server's name, and again if that one is replaced first.
func (s *Supervisor) send(ctx context.Context, server string, r *request) (driver.Outcome, *Error) {
	if r.progress != nil || r.logs != nil {
		notices := s.listen(server, r)
		defer s.flushNotices(ctx, notices)
	}
	for {
		outcome, err := s.sendOnce(ctx, server, r)
		if err != nil {
			return outcome, err.notSent(r.tool)
		}
		if outcome.Interrupted {
			r.approved = false
			continue
		}
		r.conversation.begin(server, outcome.Connection)
		if outcome.Failure != nil {
			return outcome, r.entry.callError(r.tool, outcome.Failure, outcome.Error, outcome.State)
		}
		return outcome, nil
	}
}

func (s *Supervisor) sendOnce(ctx context.Context, server string, r *request) (driver.Outcome, *Error) {
	e, err := s.admit(server)
	if err != nil {
		return driver.Outcome{}, err
	}
	defer e.calls.Done()
	r.entry = e
	if r.method == methodCallTool && !catalog.Allowed(e.config().Tools, r.tool) {
		return driver.Outcome{}, e.errorOf(filteredOut())
	}
	if e.poolKey != "" { // the connection may outlive this entry
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		stop := context.AfterFunc(e.released, cancel)
		defer stop()
	}
	return e.lease.Driver.Call(ctx, r), nil
}

func filteredOut() *fault.Error {
	return fault.New(fault.Request, fault.UnknownTool, "tools.include or tools.exclude leaves it out")
}

// admit returns a running entry, and counts one more call on it, which the caller must end.
func (s *Supervisor) admit(server string) (*entry, *Error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	e, err := s.runningLocked(server)
	if err == nil {
		e.calls.Add(1)
	}
	return e, err
}

// flushNotices waits for a call's functions to hear everything, but not for one that is stuck.
func (s *Supervisor) flushNotices(ctx context.Context, notices *pump.Pump[func()]) {
	if notices.Idle() { // as after most calls, which then need no timer
		return
	}
	ctx, cancel := context.WithTimeout(ctx, s.shared.Waits.HostGrace)
	defer cancel()
	notices.Flush(ctx.Done())
}

// listen puts a queue between the connection and a call's functions, so that they cannot hold it up.
func (s *Supervisor) listen(server string, r *request) *pump.Pump[func()] {
	notices := pump.New(noticeBacklog, s.tellNotice)
	if report := r.progress; report != nil {
		r.peer.Progress = func(raw json.RawMessage) {
			notices.Push(func() {
				var params mcp.ProgressNotificationParams
				if json.Unmarshal(raw, &params) == nil {
					report(&params)
				}
			})
		}
	}
	if hear := r.logs; hear != nil {
		r.peer.Hear = func(n inbound.Notification) {
			notices.Push(func() { hear(notificationOf(server, n)) })
		}
	}
	return notices
}
