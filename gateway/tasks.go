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
	relatedTaskKey = "io.modelcontextprotocol/related-task"
	// maxTasks bounds the tasks that are remembered. The oldest is forgotten first.
	maxTasks      = 4096
	longestTaskID = 1024
)

var taskList = listKind{"tasks/list", "tasks", "tasks", "taskId"}

type task struct {
	// id is the server's own.
	server, id string
	// owner is nil for a modern client, whose proof is that it knows the id.
	owner *client
}

// A taskTable holds tasks by the ids that clients know. The lock of its upstream guards it.
// The zero value is ready to use.
type taskTable struct {
	byID  map[string]task
	order []string
	// hasRenamed is set once a task has needed another id. Until then, no message need be read for one.
	hasRenamed bool
}

// idForClients is the server's own, unless another server's task has that. The server's name then goes before it.
func (t *taskTable) idForClients(server, ownID string) (id string, known bool) {
	for id = ownID; ; id = server + separator + id {
		holder, taken := t.byID[id]
		if !taken || holder.server == server && holder.id == ownID {
			return id, taken
		}
	}
}

func (t *taskTable) put(started task) {
	if t.byID == nil {
		t.byID = map[string]task{}
	}
	id, known := t.idForClients(started.server, started.id)
	if !known {
		t.order = append(t.order, id)
	}
	t.byID[id] = started
	t.hasRenamed = t.hasRenamed || id != started.id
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
	x.up.tasks.put(task{server, id, x.taskOwner()})
}

// withClientsTaskID returns a server's result or params with the id that the clients know its task by.
func (u *upstream) withClientsTaskID(server string, raw json.RawMessage) json.RawMessage {
	u.mu.Lock()
	hasRenamed := u.tasks.hasRenamed
	u.mu.Unlock()
	if !hasRenamed || !bytes.Contains(raw, []byte(`"taskId"`)) {
		return raw
	}
	for _, path := range [][]string{nil, {"task"}, {"_meta", relatedTaskKey}} {
		raw = u.replaceTaskID(server, raw, path)
	}
	return raw
}

// replaceTaskID returns raw itself unless the object at that path has an id to replace.
func (u *upstream) replaceTaskID(server string, raw json.RawMessage, path []string) json.RawMessage {
	members := objectOf(raw)
	if len(path) > 0 {
		inner := u.replaceTaskID(server, members[path[0]], path[1:])
		if bytes.Equal(inner, members[path[0]]) {
			return raw
		}
		return members.encode(member{path[0], inner})
	}
	ownID := members.text("taskId")
	u.mu.Lock()
	id, known := u.tasks.idForClients(server, ownID)
	u.mu.Unlock()
	if !known || id == ownID {
		return raw
	}
	return members.encode(member{"taskId", quote(id)})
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
	x.Params["taskId"] = quote(t.id)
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
			ownID := objectOf(item).text("taskId")
			item = u.withClientsTaskID(server, item)
			if t, _ := u.findTask(objectOf(item).text("taskId")); t == (task{server, ownID, x.client}) {
				own = append(own, item)
			}
		}
	}
	return object{"tasks": array(own)}.encode(), nil
}
