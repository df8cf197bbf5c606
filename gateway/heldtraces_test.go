package gateway_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/fsm/check"
	"github.com/mcpkeep/mcpkeep/internal/tracetest"
	"github.com/mcpkeep/mcpkeep/keeptest"
	"github.com/mcpkeep/mcpkeep/states/heldcalls"
)

type heldTrace = check.Trace[heldcalls.State, heldcalls.Event, heldcalls.Guard, heldcalls.Effect]

// Each trace is one call through a whole gateway. The test plays only a modern client, and a legacy server's tool.
func TestTheHeldCallsTracesThroughAGateway(t *testing.T) {
	tracetest.Each(t, heldcalls.Table, "../states/heldcalls/testdata/generated", func(t *testing.T, trace *heldTrace) {
		synctest.Test(t, func(t *testing.T) { playHeldCall(t, trace) })
	})
}

// A tracedTool asks a question, or returns, when it is told to.
type tracedTool struct {
	orders    chan heldcalls.Event
	answers   atomic.Int32
	cancelled atomic.Bool
}

func (tool *tracedTool) run(ctx context.Context, request *mcp.CallToolRequest) string {
	for {
		select {
		case <-ctx.Done():
			tool.cancelled.Store(true)
			return "cancelled"
		case order := <-tool.orders:
			if order == heldcalls.Outcome {
				return "the outcome"
			}
		}
		go func() {
			form := &mcp.ElicitParams{Message: "?", RequestedSchema: json.RawMessage(`{"type":"object","properties":{}}`)}
			if answer, err := request.Session.Elicit(ctx, form); err == nil && answer.Action == "decline" {
				tool.answers.Add(1)
			}
		}()
	}
}

func playHeldCall(t *testing.T, trace *heldTrace) {
	const day = 24 * time.Hour
	server, tool := keeptest.New(nil), &tracedTool{orders: make(chan heldcalls.Event)}
	addTool(server, "traced", tool.run)
	entries := backends{"s": {config.Server{Protocol: config.Legacy, Timeout: day, Elicitation: config.Elicitation{Timeout: day}}, server.Transport}}
	fillers := addFillers(entries, trace)
	p, _ := connect(t, entries.start(t, ""), modern, canElicit)
	p.request("tools/list", "")
	for _, name := range fillers {
		contains(t, p.call(name), "requestState")
	}

	run := tracetest.Watch(t, &heldcalls.Table, trace)
	call, state, answers := `"name":"s__traced","arguments":{}`, "", int32(0)
	p.begin("tools/call", call)
	p.rest()
	for _, step := range trace.Steps {
		switch step.Event {
		case heldcalls.Question, heldcalls.Outcome:
			tool.orders <- step.Event
		case heldcalls.Leave:
			p.write(fmt.Sprintf(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":%d}}`, p.lastID))
		case heldcalls.Answer:
			p.begin("tools/call", call+state+`,"inputResponses":{"question":{"action":"decline"}}`)
		case heldcalls.Return:
			p.begin("tools/call", call+state)
		case heldcalls.Expire:
			time.Sleep(10 * time.Minute)
		}
		response := p.rest()
		var asked struct{ Result struct{ RequestState string } }
		if json.Unmarshal([]byte(response), &asked) == nil && asked.Result.RequestState != "" {
			state = fmt.Sprintf(`,"requestState":%q`, asked.Result.RequestState)
		}
		for effect, seen := range map[heldcalls.Effect]bool{
			heldcalls.AskClient: asked.Result.RequestState != "", heldcalls.Deliver: strings.Contains(response, "the outcome"),
			heldcalls.RefuseFull: strings.Contains(response, "the limit of"), heldcalls.Cancel: tool.cancelled.Load(),
			heldcalls.PassAnswer: tool.answers.Load() > answers,
		} {
			if seen != slices.Contains(step.Effects, effect) {
				t.Errorf("line %d: %v: %s was carried out: %t\n%s", step.Line, step, effect, seen, response)
			}
		}
		answers = tool.answers.Load()
	}
	time.Sleep(10 * time.Minute) // an outcome is raised only with the event that finds it
	run.Check(t)
}

// addFillers returns the tools whose calls leave no room, if the trace needs that. Each has its own
// server, since a question that names no call is taken to be the oldest one's.
func addFillers(entries backends, trace *heldTrace) (tools []string) {
	const room = 256
	if !slices.Contains(trace.Steps[len(trace.Steps)-1].Effects, heldcalls.RefuseFull) {
		return nil
	}
	for i := range room {
		name, server := fmt.Sprint("filler", i), keeptest.New(nil)
		addQuestion(server, func() {})
		entries[name] = backend{config.Server{Protocol: config.Legacy}, server.Transport}
		tools = append(tools, name+"__ask")
	}
	return tools
}
