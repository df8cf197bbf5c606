package gateway

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"slices"
	"strconv"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

const (
	// maxTasks bounds the tasks that one conversation remembers.
	maxTasks      = 4096
	longestTaskID = 1024
)

// A taskKey has the server's own id.
type taskKey struct{ server, id string }

// A task is one that a conversation has begun. The lock of that conversation guards it.
type task struct {
	taskKey
	clientID string
	starter  *allowance
	// seen is where the server last showed that it has this very task, which it said was created at createdAt.
	seen      sighting
	createdAt time.Time
	// isLost is set once its id has come to mean something else, or nothing.
	isLost, isFinished bool
}

// A sighting is a connection to a server, and the count of the gateway's outages from before it was used.
type sighting struct{ connection, outages uint64 }

// isShownBy reports whether a state, wherever it came from, proves itself this task's.
func (t *task) isShownBy(state json.RawMessage) bool {
	return jsonrpc.ShowsTask(state, t.id, t.createdAt)
}

// confirm takes in a server's answer about the task, and reports whether it is about this one. An id from one
// connection means nothing on the next, unless the server shows that it does.
func (t *task) confirm(at sighting, state json.RawMessage) bool {
	if t.isLost = t.isLost || at.connection != t.seen.connection && !t.isShownBy(state); t.isLost {
		return false
	}
	t.seen = at
	t.noteStatus(state)
	return true
}

func (t *task) noteStatus(state json.RawMessage) {
	t.isFinished = t.isFinished || slices.Contains([]string{"completed", "failed", "cancelled"}, rawjson.TextAt(state, "status"))
}

// A taskTable holds one conversation's tasks. The lock of that conversation guards it. The zero value is ready to use.
type taskTable struct {
	byClientID map[string]*task
	// byKey has the latest holder of each of the servers' ids.
	byKey map[taskKey]*task
	order []*task
	// renamed counts the tasks that have needed another id. Until there is one, no message need be read for it.
	renamed int
}

// put gives a task the server's own id, unless another has had that, or it must be one that nobody can guess.
func (all *taskTable) put(started *task, isSecret bool) {
	if all.byKey == nil {
		all.byClientID, all.byKey = map[string]*task{}, map[taskKey]*task{}
	}
	if earlier := all.byKey[started.taskKey]; earlier != nil {
		isRepeat := earlier.seen.connection == started.seen.connection && earlier.createdAt.Equal(started.createdAt)
		if isRepeat && !earlier.isLost && !isSecret {
			return
		}
		earlier.isLost = true
	}
	id := started.id
	if isSecret {
		id = rand.Text()
	}
	if all.byClientID[id] != nil {
		id = started.server + separator + started.id
	}
	for all.byClientID[id] != nil {
		all.renamed++
		id = started.server + separator + started.id + separator + strconv.Itoa(all.renamed)
	}
	if id != started.id {
		all.renamed++
	}
	if len(all.order) == maxTasks {
		all.forgetOne(started.starter)
	}
	started.clientID = id
	all.byClientID[id], all.byKey[started.taskKey], all.order = started, started, append(all.order, started)
}

// forgetOne takes the oldest that is over, or else the oldest of the client who needs the room, or else the oldest.
func (all *taskTable) forgetOne(needy *allowance) {
	i := slices.IndexFunc(all.order, func(t *task) bool { return t.isFinished || t.isLost })
	if i < 0 {
		i = max(slices.IndexFunc(all.order, func(t *task) bool { return t.starter == needy }), 0)
	}
	forgotten := all.order[i]
	all.order = slices.Delete(all.order, i, i+1)
	delete(all.byClientID, forgotten.clientID)
	if all.byKey[forgotten.taskKey] == forgotten {
		delete(all.byKey, forgotten.taskKey)
	}
}

// replaceID returns raw itself unless the object at that path has an id to replace.
func (all *taskTable) replaceID(server string, raw json.RawMessage, path []string) json.RawMessage {
	if len(path) > 0 {
		inner := rawjson.Get(raw, path[0])
		if replaced := all.replaceID(server, inner, path[1:]); !bytes.Equal(replaced, inner) {
			return rawjson.With(raw, path[0], replaced)
		}
		return raw
	}
	if t := all.byKey[taskKey{server, rawjson.TextAt(raw, "taskId")}]; t != nil && t.clientID != t.id {
		return rawjson.With(raw, "taskId", rawjson.Quote(t.clientID))
	}
	return raw
}
