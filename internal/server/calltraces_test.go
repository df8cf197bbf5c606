package server_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/fsm/check"
	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
	"github.com/mcpkeep/mcpkeep/internal/tracetest"
	"github.com/mcpkeep/mcpkeep/states/calls"
)

type (
	callTrace = check.Trace[calls.State, calls.Event, calls.Guard, calls.Effect]
	callStep  = check.Step[calls.State, calls.Event, calls.Guard, calls.Effect]
)

// Each trace is one call of a whole supervisor. The test plays only the HTTP server, and the person who is asked.
func TestTheCallsTracesThroughASupervisor(t *testing.T) {
	tracetest.Each(t, calls.Table, "../../states/calls/testdata/generated", func(t *testing.T, trace *callTrace) {
		synctest.Test(t, func(t *testing.T) { playCall(t, withRealRounds(trace)) })
	})
}

// withRealRounds repeats a round until the real limit is reached, where the model's is lower.
func withRealRounds(trace *callTrace) *callTrace {
	last := len(trace.Steps) - 1
	if trace.Steps[last].Event != calls.NeedsInput || trace.Steps[last].Guard != "" {
		return trace
	}
	limit, rounds := 10, 0
	if trace.Steps[last].From == calls.Following {
		limit = 100
	}
	var round []callStep
	for i, step := range trace.Steps {
		if step.Guard == calls.RoundsLeft {
			round = trace.Steps[i : i+2]
			rounds++
		}
	}
	trace.Steps = slices.Concat(trace.Steps[:last], slices.Repeat(round, limit-rounds), trace.Steps[last:])
	return trace
}

func playCall(t *testing.T, trace *callTrace) {
	s := &tracedServer{run: tracetest.Watch(t, &calls.Table, trace)}
	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	s.run.AfterStep = func() {
		due, isPause := s.run.Ahead(0).Event, slices.Contains(s.run.Ahead(-1).Effects, calls.Pause)
		if due == "" || due == calls.GaveUp || due == calls.InputFailed && isPause {
			giveUp()
		}
	}
	entry := config.Server{Transport: config.Custom, Protocol: config.Modern, Breaker: config.Breaker{Disabled: true}}
	sup, err := mcpkeep.New(&config.Config{Servers: map[string]config.Server{"s": entry}}, &mcpkeep.Options{
		Elicit: s.elicit,
		Transport: func(context.Context, string) (mcp.Transport, error) { // which opens no socket
			return &mcp.StreamableClientTransport{Endpoint: "http://127.0.0.1/mcp", HTTPClient: &http.Client{Transport: s}}, nil
		},
	})
	assert.NoError(t, err)
	defer func() { assert.NoError(t, sup.Close(context.Background())) }()

	_, err = sup.CallRemote(ctx, "s", "tool", map[string]string{"region": "north"})
	time.Sleep(time.Second)                   // a task is cancelled in the background
	if trace.Steps[0].Event != calls.Answer { // which is the one row that is taken without a machine
		s.run.Check(t)
	}
	end := trace.Steps[len(trace.Steps)-1].To
	if !end.Final() {
		return
	}
	if errors.Is(err, mcpkeep.ErrNotSent) != (end == calls.NotSent) || errors.Is(err, mcpkeep.ErrOutcomeUnknown) != (end == calls.Unknown) {
		t.Errorf("the call is %s, and its caller is told: %v", end, err)
	}
	var want []calls.Effect
	for _, step := range trace.Steps {
		want = append(want, step.Effects...)
	}
	want = slices.DeleteFunc(want, func(effect calls.Effect) bool { return effect == calls.Pause })
	if n := len(trace.Steps) - 1; trace.Steps[n].Event == calls.GaveUp { // the poll before it never leaves
		want = slices.Delete(want, len(want)-2, len(want)-1)
	}
	if got := s.seen(); !slices.Equal(got, want) {
		t.Errorf("carried out: %v\nwant: %v", got, want)
	}
}

// A tracedServer is a modern server that brings about whichever event is due, and notes the effects that reach it.
type tracedServer struct {
	run *tracetest.Run[calls.State, calls.Event, calls.Guard, calls.Effect]

	mu          sync.Mutex
	effects     []calls.Effect
	wantsHeader bool
}

func (s *tracedServer) note(effect calls.Effect) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.effects = append(s.effects, effect)
}

func (s *tracedServer) seen() []calls.Effect {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.effects)
}

func (s *tracedServer) elicit(context.Context, string, *mcp.ElicitParams) (*mcp.ElicitResult, error) {
	due := s.run.Ahead(0)
	if due.From == calls.Following {
		s.note(calls.AnswerTask)
	} else {
		s.note(calls.Ask)
	}
	if due.Event == calls.InputFailed {
		return nil, errors.New("nobody is there")
	}
	return &mcp.ElicitResult{Action: "decline"}, nil
}

func (s *tracedServer) RoundTrip(r *http.Request) (*http.Response, error) {
	var request struct {
		ID     json.RawMessage
		Method string
		Params struct{ RequestState string }
	}
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		return nil, err
	}
	due := s.run.Ahead(0)
	if request.Method == "tools/call" && request.Params.RequestState != "" {
		s.note(calls.SendInput)
	} else if request.Method == "tools/call" && s.run.Taken() > 0 {
		s.note(calls.Resend)
	}
	switch {
	case request.Method != "tools/call":
	case due.Event == calls.Unrun && due.Guard == calls.Passing:
		httptrace.ContextClientTrace(r.Context()).GetConn("") // as net/http does before it finds a port closed
		return nil, errors.New("connection refused")
	case due.Event == calls.Broken && due.Guard == calls.Repeatable:
		return nil, io.ErrUnexpectedEOF
	}
	status, member := s.reply(request.Method, due)
	response := httptest.NewRecorder()
	response.Header().Set("Content-Type", "application/json")
	response.WriteHeader(status)
	if member != "" {
		fmt.Fprintf(response, `{"jsonrpc":"2.0","id":%s,%s}`, request.ID, member)
	}
	return response.Result(), nil
}

func result(members string) (status int, member string) {
	return http.StatusOK, `"result":{` + members + `}`
}

func refusal(status, code int) (_ int, member string) {
	return status, fmt.Sprintf(`"error":{"code":%d,"message":"no"}`, code)
}

const (
	complete = `"resultType":"complete"`
	theTask  = `"taskId":"6f1d1c3e-5b0a-4c57-9d2e-0a1b2c3d4e5f","pollIntervalMs":50`
)

func (s *tracedServer) reply(method string, due callStep) (status int, member string) {
	questions := fmt.Sprintf(`"inputRequests":{"q%d":{"method":"elicitation/create","params":`+
		`{"message":"?","requestedSchema":{"type":"object","properties":{}}}}}`, s.run.Taken())
	switch method {
	case "server/discover":
		return result(complete + `,"supportedVersions":["2026-07-28"],` +
			`"capabilities":{"tools":{},"extensions":{"io.modelcontextprotocol/tasks":{}}}`)
	case "tools/list":
		return s.list(due)
	case "tools/call":
		return replyToCall(due.Event, questions)
	case "tasks/get":
		s.note(calls.Poll)
		return replyToPoll(due.Event, questions)
	case "tasks/update":
		return result(complete)
	case "tasks/cancel":
		s.note(calls.CancelTask)
		return result(complete)
	}
	return refusal(http.StatusNotFound, -32601)
}

func (s *tracedServer) list(due callStep) (status int, member string) {
	if due.Event == calls.Relisted && !slices.Contains(s.seen(), calls.Relist) { // the listing may fetch it too
		s.note(calls.Relist)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	region := `{"type":"string"}`
	if s.wantsHeader = s.wantsHeader || due.Guard == calls.NewHeaders; s.wantsHeader {
		region = `{"type":"string","x-mcp-header":"Region"}`
	}
	return result(complete + `,"tools":[{"name":"tool","annotations":{"readOnlyHint":true},` +
		`"inputSchema":{"type":"object","properties":{"region":` + region + `}}}]`)
}

func replyToCall(due calls.Event, questions string) (status int, member string) {
	switch due {
	case calls.Unrun:
		return http.StatusTooManyRequests, ""
	case calls.Broken:
		return http.StatusInternalServerError, ""
	case calls.StaleHeaders:
		return refusal(http.StatusBadRequest, mcp.CodeHeaderMismatch)
	case calls.NeedsInput:
		return result(`"resultType":"input_required","requestState":"s",` + questions)
	case calls.Deferred:
		return result(`"resultType":"input_required","requestState":"s"`)
	case calls.TaskStarted:
		return result(`"resultType":"task","status":"working",` + theTask)
	default:
		return result(complete + `,"content":[]`)
	}
}

func replyToPoll(due calls.Event, questions string) (status int, member string) {
	const state = complete + "," + theTask
	switch due {
	case calls.TaskUnreachable:
		return http.StatusServiceUnavailable, ""
	case calls.TaskLost:
		return refusal(http.StatusOK, -32602)
	case calls.NeedsInput:
		return result(state + `,"status":"input_required",` + questions)
	case calls.Answer:
		return result(state + `,"status":"completed","result":{"content":[]}`)
	default:
		return result(state + `,"status":"working"`)
	}
}
