package mcpkeep

import (
	"maps"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// CallOption changes one call.
type CallOption func(*callOptions)

type callOptions struct {
	meta                mcp.Meta
	progress            func(*mcp.ProgressNotificationParams)
	logs                func(Notification)
	timeout, maxTimeout time.Duration
	conversation        *Conversation
	unfollowed          bool
}

// WithProgress asks the server for progress. report is called in order, on another goroutine, and
// has heard everything by the time that the call returns, unless it is 256 notices or 15 s behind, or ctx ends.
func WithProgress(report func(*mcp.ProgressNotificationParams)) CallOption {
	return func(o *callOptions) { o.progress = report }
}

// WithLogs gives hear the server's log messages that come of this call, in place of
// [Options.OnNotification]. It is called as [WithProgress] describes, and in order with it.
func WithLogs(hear func(Notification)) CallOption {
	return func(o *callOptions) { o.logs = hear }
}

// WithMeta adds entries to the request's _meta.
func WithMeta(meta mcp.Meta) CallOption {
	return func(o *callOptions) {
		if o.meta == nil && len(meta) > 0 {
			o.meta = mcp.Meta{}
		}
		maps.Copy(o.meta, meta)
	}
}

// WithTimeout replaces the entry's timeout, and the tool's. Unlike a context's deadline it can be longer
// than theirs, and does not count the time that a person takes to answer.
func WithTimeout(timeout time.Duration) CallOption {
	return func(o *callOptions) { o.timeout = timeout }
}

// WithMaxTimeout replaces the entry's max_timeout: each sign of progress starts the call's timeout
// again, until it has taken this long in all. A total below the timeout changes nothing.
func WithMaxTimeout(total time.Duration) CallOption {
	return func(o *callOptions) { o.maxTimeout = total }
}

// WithConversation says whose call it is.
func WithConversation(c *Conversation) CallOption {
	return func(o *callOptions) { o.conversation = c }
}

// WithoutFollowing makes [Supervisor.Request] return a result that asks for input, or that is a task,
// for the caller to follow. It is for a proxy. An untrusted server's questions are followed all the
// same, since they need approval.
func WithoutFollowing() CallOption {
	return func(o *callOptions) { o.unfollowed = true }
}
