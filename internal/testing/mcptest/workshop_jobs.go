package mcptest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
)

const tasksExtension = "io.modelcontextprotocol/tasks"

// A job is one task. Its id is its number since the last ForgetJobs, from "1".
type job struct {
	id        string
	createdAt time.Time
	pollMs    string
	status    string
	// outcome is a response, once the job has ended. question is the message of the one that is open.
	outcome, question string
	answer            json.RawMessage
	// changed is closed, and replaced, at each change of status.
	changed chan struct{}
}

func (j *job) become(status string) {
	j.status = status
	close(j.changed)
	j.changed = make(chan struct{})
}

// Finish completes a job with this text.
func (w *Workshop) Finish(id, text string) { w.End(id, "completed", Success(saying(text))) }

// End gives a job any last status, and the response that stands for its outcome.
func (w *Workshop) End(id, status, outcome string) {
	w.locked(func() {
		w.jobs[id].outcome = outcome
		w.jobs[id].become(status)
	})
}

// Ask has a job wait for a person's answer.
func (w *Workshop) Ask(id, message string) {
	w.locked(func() {
		w.jobs[id].question, w.jobs[id].answer = message, nil
		w.jobs[id].become("input_required")
	})
}

// Job returns a job's status, or "" if there is none, and the answer to its latest question.
func (w *Workshop) Job(id string) (status, answer string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if j := w.jobs[id]; j != nil {
		return j.status, string(j.answer)
	}
	return "", ""
}

// ForgetJobs is a restart of a server that keeps its tasks in memory.
func (w *Workshop) ForgetJobs() { w.locked(func() { clear(w.jobs) }) }

// startJob takes the poll interval, in milliseconds, from the argument size.
func (w *Workshop) startJob(h Heard) string {
	offered := rawjson.Get(h.Params, "_meta", mcp.MetaKeyClientCapabilities, "extensions", tasksExtension)
	switch {
	case w.Modern && offered == nil:
		return Refusal(-32021, "the client has not declared tasks")
	case !w.Modern && rawjson.Get(h.Params, "task") == nil:
		return Refusal(-32601, "the tool must run as a task")
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	j := &job{
		id: strconv.Itoa(len(w.jobs) + 1), status: "working", changed: make(chan struct{}),
		createdAt: time.Now().Add(time.Millisecond), // a virtual clock stands on whole seconds, which prove nothing
		pollMs:    cmp.Or(string(rawjson.Get(h.Params, "arguments", "size")), "1"),
	}
	w.jobs[j.id] = j
	if w.Modern {
		return Success(`{"resultType":"task",` + w.stateOf(j) + `}`)
	}
	return Success(`{"task":{` + w.stateOf(j) + `}}`)
}

// stateOf returns the members of a task's object. The caller holds mu.
func (w *Workshop) stateOf(j *job) string {
	state := fmt.Sprintf(`"taskId":%q,"status":%q,"statusMessage":"it is %s","createdAt":%q`,
		j.id, j.status, j.status, j.createdAt.Format(time.RFC3339Nano))
	if !w.Modern {
		return state + `,"ttl":null,"pollInterval":` + j.pollMs
	}
	state += `,"ttlMs":null,"pollIntervalMs":` + j.pollMs
	switch {
	case j.status == "input_required":
		return state + fmt.Sprintf(`,"inputRequests":{%q:{%s}}`, j.question, j.elicitation())
	case j.outcome != "":
		return state + "," + j.outcome
	}
	return state
}

func (j *job) elicitation() string {
	return fmt.Sprintf(`"method":"elicitation/create","params":{"message":%q,"requestedSchema":{"type":"object"},`+
		`"_meta":{"io.modelcontextprotocol/related-task":{"taskId":%q}}}`, j.question, j.id)
}

func (w *Workshop) serveJob(line *workLine, h Heard) string {
	var j *job
	w.locked(func() { j = w.jobs[rawjson.TextAt(h.Params, "taskId")] })
	switch {
	case j == nil:
		return Refusal(-32602, "no such task")
	case h.Method == "tasks/result" && !w.Modern:
		return w.awaitJob(line, j)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case h.Method == "tasks/get":
		return Success(`{` + w.stateOf(j) + `}`)
	case h.Method == "tasks/cancel":
		j.become("cancelled")
	case h.Method == "tasks/update" && w.Modern:
		j.take(rawjson.Get(h.Params, "inputResponses", j.question))
	default:
		return Refusal(-32601, "no such method")
	}
	return Success(`{}`)
}

func (j *job) take(answer json.RawMessage) {
	if answer != nil && j.status == "input_required" {
		j.answer = answer
		j.become("working")
	}
}

// awaitJob answers a legacy tasks/result, and asks the job's questions on its line meanwhile.
func (w *Workshop) awaitJob(line *workLine, j *job) string {
	for {
		var now job
		w.locked(func() { now = *j })
		switch {
		case now.outcome != "":
			return now.outcome
		case now.status == "cancelled":
			return Refusal(-32603, "the task has no result")
		case now.status == "input_required":
			answer := w.request(line, now.elicitation())
			w.locked(func() { j.take(answer) })
		}
		select {
		case <-now.changed:
		case <-line.Done():
			return Silence
		}
	}
}
