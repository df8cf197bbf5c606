package gateway

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// This file remembers which tasks are a conversation's, and which server runs each.

const (
	// maxTasks bounds the tasks that one conversation remembers. The oldest is forgotten first.
	maxTasks      = 4096
	longestTaskID = 1024
)

// A task has its server's own id.
type task struct{ server, id string }

// A taskTable holds tasks by the ids that clients know. The lock of its conversation guards it.
// The zero value is ready to use.
type taskTable struct {
	byID  map[string]task
	order []string
	// hasRenamed is set once a task has needed another id. Until then, no message need be read for one.
	hasRenamed bool
}

// idForClients is the server's own, unless another server's task has that. The server's name then goes before it.
func (t *taskTable) idForClients(of task) (id string, known bool) {
	for id = of.id; ; id = of.server + separator + id {
		if holder, taken := t.byID[id]; !taken || holder == of {
			return id, taken
		}
	}
}

func (t *taskTable) put(started task) {
	if t.byID == nil {
		t.byID = map[string]task{}
	}
	id, known := t.idForClients(started)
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

func (talk *conversation) hasTask(server, ownID string) bool {
	talk.mu.Lock()
	defer talk.mu.Unlock()
	_, known := talk.tasks.idForClients(task{server, ownID})
	return known
}

// ownsAllTasks holds where there is one client and one server, and so nothing to remember.
func (talk *conversation) ownsAllTasks() bool { return talk.core == nil && talk.up.g.standsIn() }

// noteTask remembers a result that is a task.
func (x *exchange) noteTask(server string, response *mcpkeep.Response) {
	talk, result := x.conversation, response.Result
	if talk.ownsAllTasks() || !jsonrpc.Lookup(x.Method).MayAsk || !bytes.Contains(result, []byte(`"taskId"`)) {
		return
	}
	started := task{server, cmp.Or(rawjson.TextAt(result, "taskId"), rawjson.TextAt(result, "task", "taskId"))}
	if started.id == "" || len(started.id) > longestTaskID {
		return
	}
	if response.Instance == "" {
		talk.up.disown(started)
	}
	talk.mu.Lock()
	defer talk.mu.Unlock()
	talk.tasks.put(started)
}

// disown takes a shared instance's task from whoever has it, since the server has given its id to another.
func (u *upstream) disown(reused task) {
	u.mu.Lock()
	all := slices.Collect(maps.Values(u.conversations))
	u.mu.Unlock()
	for _, talk := range all {
		talk.mu.Lock()
		if id, known := talk.tasks.idForClients(reused); known {
			talk.tasks.byID[id] = task{} // which keeps its place, for the ids that were made to differ from it
		}
		talk.mu.Unlock()
	}
}

// withClientsTaskID returns a server's result or params with the id that the clients know its task by.
func (talk *conversation) withClientsTaskID(server string, raw json.RawMessage) json.RawMessage {
	talk.mu.Lock()
	defer talk.mu.Unlock()
	if !talk.tasks.hasRenamed || !bytes.Contains(raw, []byte(`"taskId"`)) {
		return raw
	}
	for _, path := range [][]string{nil, {"task"}, {"_meta", jsonrpc.RelatedTaskKey}} {
		raw = talk.tasks.replaceID(server, raw, path)
	}
	return raw
}

// replaceID returns raw itself unless the object at that path has an id to replace.
func (t *taskTable) replaceID(server string, raw json.RawMessage, path []string) json.RawMessage {
	if len(path) > 0 {
		inner := rawjson.Get(raw, path[0])
		if replaced := t.replaceID(server, inner, path[1:]); !bytes.Equal(replaced, inner) {
			return rawjson.With(raw, path[0], replaced)
		}
		return raw
	}
	ownID := rawjson.TextAt(raw, "taskId")
	if id, known := t.idForClients(task{server, ownID}); known && id != ownID && ownID != "" {
		return rawjson.With(raw, "taskId", rawjson.Quote(id))
	}
	return raw
}

// taskProgressToken wraps the client's token in one that says whose it is, since a legacy task's progress goes
// on after the response. It returns nil for a request that asks for no task, or for no progress.
func (x *exchange) taskProgressToken() json.RawMessage {
	if x.modern || !x.params.Has("task") || !x.meta.Has("progressToken") {
		return nil
	}
	return rawjson.Quote(x.client.mark() + " " + string(x.meta["progressToken"]))
}

// ownTaskProgress undoes that, and reports whether the notice is this client's.
func (c *client) ownTaskProgress(params json.RawMessage) (_ json.RawMessage, isOwn bool) {
	token, isOwn := strings.CutPrefix(rawjson.TextAt(params, "progressToken"), c.mark()+" ")
	if !isOwn || !json.Valid([]byte(token)) {
		return nil, false
	}
	return rawjson.With(params, "progressToken", []byte(token)), true
}

func (x *exchange) routeTask() (server string, _ error) {
	talk, id := x.conversation, x.params.Text("taskId")
	if talk.ownsAllTasks() {
		return talk.up.g.opts.Server, nil
	}
	talk.mu.Lock()
	defer talk.mu.Unlock()
	t := talk.tasks.byID[id]
	if t.server == "" {
		return "", jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "unknown task %.200q", id)
	}
	x.params["taskId"] = rawjson.Quote(t.id)
	return t.server, nil
}

// listTasks shows a client only its own.
func (x *exchange) listTasks() (json.RawMessage, error) {
	talk := x.conversation
	if talk.ownsAllTasks() {
		return x.forward(talk.up.g.opts.Server)
	}
	servers := map[string]bool{}
	talk.mu.Lock()
	for _, t := range talk.tasks.byID {
		servers[t.server] = true
	}
	talk.mu.Unlock()
	delete(servers, "")
	var own []json.RawMessage
	for _, server := range slices.Sorted(maps.Keys(servers)) {
		ctx, cancel := context.WithTimeout(x.ctx, sideWait)
		items, _, _ := talk.fetch(ctx, server, x.Method) // a server that is away has lost its tasks
		cancel()
		for _, item := range items {
			if talk.hasTask(server, rawjson.TextAt(item, "taskId")) {
				own = append(own, talk.withClientsTaskID(server, item))
			}
		}
	}
	return object{"tasks": rawjson.Array(own...)}.Encode(), nil
}
