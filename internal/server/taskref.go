package server

import (
	"context"
	"encoding/json"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// This file decides whether an id still names the task that it was given to. A server that numbers its tasks
// begins again at each restart, and the new holder of an id may be another user's call.

// taskRef names a task, on any connection to its server.
type taskRef struct {
	id string
	// seenOn is the connection that last showed the task, with this time of creation, or the zero time.
	seenOn    *client.Client
	createdAt time.Time
	claim     *claim
}

// A claim is a call's hold on an id, for as long as it follows or cancels the task. Only lost changes.
type claim struct {
	id        string
	startedOn *client.Client
	createdAt time.Time
	// lost is set once the server has started another task under the id.
	lost atomic.Bool
}

// taskClaims holds one instance's claims. Its zero value is ready, and it is safe for concurrent use.
type taskClaims struct {
	mu   sync.Mutex
	held map[*claim]int // with the number of holders
}

func (all *taskClaims) hold(c *claim) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.held == nil {
		all.held = map[*claim]int{}
	}
	all.held[c]++
}

func (all *taskClaims) release(c *claim) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.held[c]--; all.held[c] <= 0 {
		delete(all.held, c)
	}
}

// noteStarted takes a new task's id from those who hold it, unless the server shows that it means the same task.
func (all *taskClaims) noteStarted(conn *client.Client, state json.RawMessage) {
	id, createdAt := rawjson.TextAt(state, "taskId"), jsonrpc.TaskCreation(state)
	all.mu.Lock()
	defer all.mu.Unlock()
	for c := range all.held {
		isSame := c.startedOn == conn && !createdAt.IsZero() && createdAt.Equal(c.createdAt)
		if c.id == id && !isSame {
			c.lost.Store(true)
		}
	}
}

// stateOfStarted returns the task in a result that starts one, in either era.
func stateOfStarted(result json.RawMessage) json.RawMessage {
	if rawjson.Get(result, "taskId") != nil {
		return result
	}
	return rawjson.Get(result, "task")
}

func (t taskRef) params() json.RawMessage { return rawjson.With(nil, "taskId", rawjson.Quote(t.id)) }

// randomID matches a random UUID, which no restart gives out again.
var randomID = regexp.MustCompile(`(?i)[0-9a-f]{8}-[0-9a-f]{4}-[47][0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}`)

// holdsOn reports whether the id is sure to mean the task on conn, without asking.
func (t taskRef) holdsOn(conn *client.Client) bool {
	return !t.claim.lost.Load() && conn == t.seenOn && (!conn.OutlivesRestarts() || randomID.MatchString(t.id))
}

// isShownBy reports whether a state that came on conn is this task's.
func (t taskRef) isShownBy(conn *client.Client, state json.RawMessage) bool {
	createdAt := jsonrpc.TaskCreation(state)
	switch {
	case t.holdsOn(conn):
		return true
	case t.claim.lost.Load():
		return false
	case !createdAt.IsZero() && !t.createdAt.IsZero() && !createdAt.Equal(t.createdAt):
		return false
	}
	return conn == t.seenOn || randomID.MatchString(t.id) || jsonrpc.ShowsTask(state, t.id, t.createdAt)
}

// cancel asks the server to stop the task, and reports whether there is no use in asking again.
func (t taskRef) cancel(ctx context.Context, conn *client.Client) (settled bool) {
	if !t.holdsOn(conn) {
		reply := askAbout(ctx, conn, jsonrpc.GetTask, t.params())
		if reply.Failure != nil || !t.isShownBy(conn, reply.Result) {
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
