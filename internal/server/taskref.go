package server

import (
	"context"
	"encoding/json"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// taskRef names a task, on any connection to its server.
type taskRef struct {
	id string
	// seenOn is the connection that last showed the task, with this time of creation, or the zero time.
	seenOn    *client.Client
	createdAt time.Time
}

func (t taskRef) params() json.RawMessage { return rawjson.With(nil, "taskId", rawjson.Quote(t.id)) }

// creationOf is to the millisecond, since a server's store may keep no more than that.
func creationOf(state json.RawMessage) time.Time {
	createdAt, _ := time.Parse(time.RFC3339, rawjson.TextAt(state, "createdAt"))
	return createdAt.Truncate(time.Millisecond)
}

// isReplaced reports whether a state that came on conn is another task's. A server that numbers its tasks
// begins again at each restart, and the new holder of an id may be another user's call.
func (t taskRef) isReplaced(conn *client.Client, state json.RawMessage) bool {
	if conn == t.seenOn {
		return false
	}
	createdAt := creationOf(state)
	return !createdAt.IsZero() && !t.createdAt.IsZero() && !createdAt.Equal(t.createdAt)
}

// cancel asks the server to stop the task, and reports whether there is no use in asking again.
func (t taskRef) cancel(ctx context.Context, conn *client.Client) (settled bool) {
	if conn != t.seenOn {
		reply := askAbout(ctx, conn, jsonrpc.GetTask, t.params())
		if reply.Failure != nil || t.isReplaced(conn, reply.Result) {
			return reply.Answered()
		}
	}
	reply := askAbout(ctx, conn, jsonrpc.CancelTask, t.params())
	return reply.Answered()
}

// askAbout sends a request about a task that is no call's, and that says nothing of the connection.
func askAbout(ctx context.Context, conn *client.Client, method string, params json.RawMessage) client.Reply {
	return conn.Send(ctx, client.Request{Method: method, Params: params, Uncancelled: true})
}
