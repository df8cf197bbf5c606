package jsonrpc

import (
	"encoding/json"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
)

// TaskCreation returns when a task's state says that it was created, or the zero time. It is to the millisecond,
// since a server's store may keep no more than that. Python often names no zone.
func TaskCreation(state json.RawMessage) time.Time {
	text := rawjson.TextAt(state, "createdAt")
	createdAt, err := time.Parse(time.RFC3339, text)
	if err != nil {
		createdAt, _ = time.Parse(time.RFC3339, text+"Z")
	}
	return createdAt.Truncate(time.Millisecond)
}

// ShowsTask reports whether a state is provably that of the task with this id and time of creation, even on another
// connection. A short id and a whole second prove nothing: a server that numbers its tasks can restart within a second.
func ShowsTask(state json.RawMessage, id string, createdAt time.Time) bool {
	const longerThanACounter = 16
	isRare := createdAt.Nanosecond() != 0 || len(id) >= longerThanACounter
	return isRare && !createdAt.IsZero() && createdAt.Equal(TaskCreation(state))
}
