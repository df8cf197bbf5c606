package gateway

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
)

// This file remembers whose each task is, and which server runs it.

const (
	tasksExtension = "io.modelcontextprotocol/tasks"
	// maxTasks bounds the tasks that are remembered. The oldest is forgotten first.
	maxTasks      = 4096
	longestTaskID = 1024
)

var taskList = listKind{"tasks/list", "tasks", "tasks", "taskId"}

type task struct {
	server string
	// owner is nil for a modern client, whose proof is that it knows the id.
	owner *client
}

// A taskTable is guarded by the lock of its upstream. The zero value is ready to use.
type taskTable struct {
	byID  map[string]task
	order []string
}

func (t *taskTable) put(id string, started task) {
	if t.byID == nil {
		t.byID = map[string]task{}
	}
	if _, known := t.byID[id]; !known {
		t.order = append(t.order, id)
	}
	t.byID[id] = started
	if len(t.order) > maxTasks {
		delete(t.byID, t.order[0])
		t.order = t.order[1:]
	}
}

func (u *upstream) findTask(id string) (_ task, found bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	t, found := u.tasks.byID[id]
	return t, found
}

func (x *exchange) taskOwner() *client {
	if x.modern {
		return nil
	}
	return x.client
}

// ownsAllTasks holds where there is one client and one server, and so nothing to remember.
func (x *exchange) ownsAllTasks() bool { return x.client.isSole && x.up.g.standsIn() }

// noteTask remembers a result that is a task.
func (x *exchange) noteTask(server string, result json.RawMessage) {
	if x.ownsAllTasks() || !asksByResult[x.Method] || !bytes.Contains(result, []byte(`"taskId"`)) {
		return
	}
	members := objectOf(result)
	id := cmp.Or(members.text("taskId"), members.child("task").text("taskId"))
	if id == "" || len(id) > longestTaskID {
		return
	}
	x.up.mu.Lock()
	defer x.up.mu.Unlock()
	x.up.tasks.put(id, task{server, x.taskOwner()})
}

// wantsTaskProgress holds for a legacy request that asks for a task, whose progress goes on after the response.
func (x *exchange) wantsTaskProgress(h hello) bool {
	isLegacy := !x.modern && !h.isModern
	return x.meta.progressToken != nil && isLegacy && h.offers("tasks") && x.Params.has("task")
}

// taskProgressToken wraps the client's token in one that says whose it is, so that nothing need be remembered.
func (x *exchange) taskProgressToken() json.RawMessage {
	return quote(x.client.mark() + " " + string(x.meta.progressToken))
}

func (u *upstream) tellTaskProgress(params json.RawMessage) {
	progress := objectOf(params)
	mark, token, _ := strings.Cut(progress.text("progressToken"), " ")
	if !json.Valid([]byte(token)) {
		return
	}
	params = progress.encode(member{"progressToken", json.RawMessage(token)})
	u.broadcast(progressNotice, params, func(c *client) bool { return c.mark() == mark })
}

func (x *exchange) routeTask() (server string, _ error) {
	if x.ownsAllTasks() {
		return x.up.g.opts.Server, nil
	}
	id := x.Params.text("taskId")
	t, found := x.up.findTask(id)
	if !found || t.owner != x.taskOwner() {
		return "", refuse(jsonrpc.CodeInvalidParams, "unknown task %.200q", id)
	}
	return t.server, nil
}

// listTasks shows a client only its own.
func (x *exchange) listTasks() (json.RawMessage, error) {
	u := x.up
	if x.ownsAllTasks() {
		return x.forward(u.g.opts.Server)
	}
	servers := map[string]bool{}
	u.mu.Lock()
	for _, t := range u.tasks.byID {
		if t.owner == x.client {
			servers[t.server] = true
		}
	}
	u.mu.Unlock()
	var own []json.RawMessage
	for _, server := range slices.Sorted(maps.Keys(servers)) {
		ctx, cancel := context.WithTimeout(x.ctx, errandWait)
		items, _ := u.fetch(ctx, server, taskList) // a server that is away has lost its tasks
		cancel()
		for _, item := range items {
			if t, _ := u.findTask(objectOf(item).text("taskId")); t == (task{server, x.client}) {
				own = append(own, item)
			}
		}
	}
	return object{"tasks": array(own)}.encode(), nil
}
