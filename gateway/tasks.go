package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// This file lets a client reach its own tasks, and no other.

// ownsAllTasks holds where there is one client and one server. A task that the gateway does not know of is then
// that client's too, from before the gateway started.
func (talk *conversation) ownsAllTasks() bool { return talk.core == nil && talk.up.g.standsIn() }

// noteTask takes in a result that begins a task, or that is about the exchange's own. It fails if that one is lost.
func (x *exchange) noteTask(server string, response *mcpkeep.Response, outages uint64) error {
	talk, state, at := x.conversation, response.Result, sighting{response.Connection, outages}
	if x.task != nil {
		talk.mu.Lock()
		defer talk.mu.Unlock()
		if !x.task.confirm(at, state) {
			return lostTask()
		}
		x.task.isFinished = x.task.isFinished || x.Method == jsonrpc.GetTaskResult
		return nil
	}
	mayBeOne := x.kind().AsksForTask || x.modern && x.terms.Declares("extensions", jsonrpc.TasksExtension)
	if !mayBeOne || !jsonrpc.Lookup(x.Method).MayAsk || !bytes.Contains(state, []byte(`"taskId"`)) {
		return nil
	}
	if inner := rawjson.Get(state, "task"); rawjson.IsObject(inner) {
		state = inner
	}
	started := &task{
		taskKey: taskKey{server, rawjson.TextAt(state, "taskId")}, starter: x.client.allowance, seen: at,
		createdAt: jsonrpc.TaskCreation(state),
	}
	if started.id == "" || len(started.id) > longestTaskID {
		return nil
	}
	started.noteStatus(state)
	if response.Instance == "" {
		talk.up.disown(started.taskKey, talk)
	}
	talk.mu.Lock()
	defer talk.mu.Unlock()
	talk.tasks.put(started, talk.isAnonymous)
	return nil
}

func lostTask() *jsonrpc.Error {
	refusal := mayHaveRun("the task is lost: its server has restarted, or has given its id to another")
	refusal.Code, refusal.Data = jsonrpc.CodeInvalidParams, rawjson.With(refusal.Data, causeKey, rawjson.Quote(fault.TaskLost))
	return refusal
}

// disown takes a shared instance's task from whoever else has it, since the server has given its id to another.
func (u *upstream) disown(reused taskKey, holder *conversation) {
	u.mu.Lock()
	all := slices.Collect(maps.Values(u.conversations))
	u.mu.Unlock()
	for _, talk := range all {
		talk.mu.Lock()
		if t := talk.tasks.byKey[reused]; t != nil && talk != holder {
			t.isLost = true
		}
		talk.mu.Unlock()
	}
}

// hearsTask reports whether a notice of a task's status concerns the conversation. It does not say its connection.
func (talk *conversation) hearsTask(server string, state json.RawMessage, isPrivate bool) bool {
	talk.mu.Lock()
	defer talk.mu.Unlock()
	t := talk.tasks.byKey[taskKey{server, rawjson.TextAt(state, "taskId")}]
	if t == nil {
		return isPrivate
	}
	if t.isLost || t.seen.outages != talk.up.outages.Load() && !t.isShownBy(state) {
		return false
	}
	t.noteStatus(state)
	return true
}

// withClientsTaskID returns a server's result or params with the id that the clients know its task by.
func (talk *conversation) withClientsTaskID(server string, raw json.RawMessage) json.RawMessage {
	talk.mu.Lock()
	defer talk.mu.Unlock()
	if talk.tasks.renamed == 0 || !bytes.Contains(raw, []byte(`"taskId"`)) {
		return raw
	}
	for _, path := range [][]string{nil, {"task"}, {"_meta", jsonrpc.RelatedTaskKey}} {
		raw = talk.tasks.replaceID(server, raw, path)
	}
	return raw
}

// taskProgressToken wraps the client's token in one that says whose it is, since a legacy task's progress goes
// on after the response. It returns nil for a request that asks for no task, or for no progress.
func (x *exchange) taskProgressToken() json.RawMessage {
	if !x.kind().AsksForTask || !x.meta.Has("progressToken") {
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

// routeTask has the server show the task first, if its connection may have changed and the request would act on it.
func (x *exchange) routeTask() (server string, _ error) {
	talk, id := x.conversation, x.params.Text("taskId")
	talk.mu.Lock()
	t := talk.tasks.byClientID[id]
	isLost, isInDoubt := t != nil && t.isLost, t != nil && t.seen.outages != talk.up.outages.Load()
	talk.mu.Unlock()
	switch {
	case t == nil && talk.ownsAllTasks():
		return talk.up.g.opts.Server, nil
	case t == nil:
		return "", jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "unknown task %.200q", id)
	case isLost:
		return "", lostTask()
	}
	x.task, x.params["taskId"] = t, rawjson.Quote(t.id)
	if isInDoubt && x.Method != jsonrpc.GetTask {
		check := *x
		check.message = &message{params: object{"taskId": x.params["taskId"]}, meta: x.meta, modern: x.modern}
		check.Method = jsonrpc.GetTask
		if _, err := check.request(x.ctx, t.server, &check); err != nil {
			return "", err
		}
	}
	return t.server, nil
}

// listTasks shows a client only its own.
func (x *exchange) listTasks() (json.RawMessage, error) {
	talk := x.conversation
	own := map[string]*[]json.RawMessage{}
	if talk.ownsAllTasks() {
		own[talk.up.g.opts.Server] = new([]json.RawMessage)
	}
	talk.mu.Lock()
	for key, t := range talk.tasks.byKey {
		if !t.isLost && own[key.server] == nil {
			own[key.server] = new([]json.RawMessage)
		}
	}
	talk.mu.Unlock()
	var failure error
	var fetching sync.WaitGroup
	for server, states := range own {
		fetching.Go(func() {
			var err error
			if *states, err = talk.tasksOn(x.ctx, server); talk.ownsAllTasks() { // otherwise it must not hide the others'
				failure = err
			}
		})
	}
	fetching.Wait()
	var all []json.RawMessage
	for _, server := range slices.Sorted(maps.Keys(own)) {
		all = append(all, *own[server]...)
	}
	return object{"tasks": rawjson.Array(all...)}.Encode(), failure
}

func (talk *conversation) tasksOn(ctx context.Context, server string) (states []json.RawMessage, _ error) {
	ctx, cancel := context.WithTimeout(ctx, sideWait)
	defer cancel()
	outages := talk.up.outages.Load()
	err := talk.fetch(ctx, server, jsonrpc.ListTasks, func(items json.RawMessage, from *mcpkeep.Response) {
		rawjson.Elements(items, func(state []byte) {
			talk.mu.Lock()
			t := talk.tasks.byKey[taskKey{server, rawjson.TextAt(state, "taskId")}]
			isOwn := t == nil && talk.ownsAllTasks() || t != nil && t.confirm(sighting{from.Connection, outages}, state)
			talk.mu.Unlock()
			if isOwn {
				states = append(states, talk.withClientsTaskID(server, state))
			}
		})
	})
	return states, err
}
