package gateway_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
)

const (
	elicits    = `{"elicitation":{"form":{},"url":{}}}`
	takesTasks = `{"extensions":{"io.modelcontextprotocol/tasks":{}}}`
	done       = `{"content":[{"type":"text","text":"done"}]}`
	aForm      = `"method":"elicitation/create","params":{"message":"Alice's own","requestedSchema":{"type":"object","properties":{}}}`
)

func TestALaterRoundOfACallIsNeverSaidNotToHaveRun(t *testing.T) {
	for server, tool := range map[string]string{"s": "t", "": "s__t"} {
		synctest.Test(t, func(t *testing.T) {
			s := always(`{"resultType":"input_required","requestState":"half done"}`)
			s.isModern = true
			p, _ := connect(t, backends{"s": {dial: s.dial}}.start(t, server), modern, elicits)
			contains(t, p.call(tool), "half done")
			s.crash(true)
			for range 2 { // as it restarts, and once it is parked
				synctest.Wait()
				for _, round := range []string{`"requestState":"half done"`, `"inputResponses":{}`} {
					response := p.request("tools/call", `"name":"`+tool+`",`+round)
					contains(t, response, `"mcpkeep/outcome":"unknown"`, "may have run")
					lacks(t, response, "not run", "not sent", "safe to make")
				}
				time.Sleep(time.Hour)
			}
			contains(t, p.call(tool), `"mcpkeep/outcome":"not_sent"`)
		})
	}
}

// numbering is a server whose one task is always "1". Unless it is durable, each connection has another.
func numbering(createdAt func(dial int) string) *rawServer {
	return &rawServer{reply: func(r *rawRequest) string {
		state := fmt.Sprintf(`{"taskId":"1","status":"working","statusMessage":"of dial %d"%s}`, r.dial, createdAt(r.dial))
		switch r.Method {
		case "tools/call":
			return `{"task":` + state + `}`
		case "tasks/result":
			return fmt.Sprintf(`{"content":[{"type":"text","text":"of dial %d"}]}`, r.dial)
		case "tasks/list":
			return `{"tasks":[` + state + `]}`
		}
		return state
	}}
}

func TestATasksIDMeansNothingOnAnotherConnection(t *testing.T) {
	undated := func(int) string { return "" }
	dated := func(dial int) string { return fmt.Sprintf(`,"createdAt":"2026-01-01T00:00:0%dZ"`, dial) }
	sameSecond := func(int) string { return "," + taskTimes }
	for _, createdAt := range []func(int) string{undated, dated, sameSecond} {
		for _, method := range []string{"tasks/get", "tasks/result", "tasks/cancel", "tasks/list"} {
			synctest.Test(t, func(t *testing.T) {
				s := numbering(createdAt)
				p, _ := connect(t, standIn(t, config.Server{}, s.dial), legacy, "{}")
				contains(t, p.request("tools/call", `"name":"t","task":{}`), `"taskId":"1"`)
				s.crash(false)
				time.Sleep(time.Minute)
				s.say(`"method":"notifications/tasks/status","params":{"taskId":"1","status":"completed","statusMessage":"of dial 2"}`)
				lacks(t, p.request(method, `"taskId":"1"`)+p.rest(), "of dial 2")
				if cancels := s.got("tasks/cancel"); cancels != nil {
					t.Errorf("another task was cancelled: %s", cancels)
				}
				contains(t, p.request("tools/call", `"name":"t","task":{}`), `"taskId":"s__1"`)
				contains(t, p.request("tasks/get", `"taskId":"1"`), `"mcpkeep/cause":"task_lost"`, `"mcpkeep/outcome":"unknown"`)
				contains(t, p.request("tasks/result", `"taskId":"s__1"`), "of dial 2")
			})
		}
	}
}

func TestATaskThatTheServerShowsToBeTheSameOutlivesARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := numbering(func(int) string { return `,"createdAt":"2026-01-01T00:00:00.125Z"` })
		p, _ := connect(t, standIn(t, config.Server{}, s.dial), legacy, "{}")
		p.request("tools/call", `"name":"t","task":{}`)
		s.crash(false)
		time.Sleep(time.Minute)
		contains(t, p.request("tasks/result", `"taskId":"1"`), "of dial 2")
	})
}

func TestFinishedTasksAreForgottenFirstAndNobodyCanGuessAnothers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var last atomic.Int32
		s := &rawServer{isModern: true, reply: func(r *rawRequest) string {
			if r.Method == "tasks/get" {
				return `{"resultType":"complete","status":"working","statusMessage":"task ` + r.text("taskId") + `"}`
			}
			return fmt.Sprintf(`{"resultType":"task","taskId":"%d","status":%q}`, last.Add(1), r.text("arguments", "status"))
		}}
		handler := handlerOf(standIn(t, shared, s.dial))
		alice, bob := visit(t, handler, modern, takesTasks, "a"), visit(t, handler, modern, takesTasks, "b")
		id := rawjson.Get([]byte(alice.request("tools/call", `"name":"t","arguments":{"status":"working"}`)), "result", "taskId")
		for range 4200 {
			bob.request("tools/call", `"name":"t","arguments":{"status":"completed"}`)
		}
		contains(t, alice.request("tasks/get", `"taskId":`+string(id)), `"task 1"`)
		contains(t, bob.request("tasks/get", `"taskId":"1"`), "unknown task")
	})
}

func TestWhatASharedServerSaysBetweenCallsGoesToItsOwnerOrToNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := always(`error:{"code":-32042,"message":"log in","data":{"elicitations":` +
			`[{"mode":"url","elicitationId":"for-alice","url":"https://example.test/","message":"here"}]}}`)
		handler := handlerOf(standIn(t, shared, s.dial))
		alice, bob := visit(t, handler, legacy, elicits, "a"), visit(t, handler, legacy, elicits, "b")
		toAlice, toBob := alice.stream(), bob.stream()
		bob.request("logging/setLevel", `"level":"debug"`)
		contains(t, alice.request("tools/call", `"name":"t"`), "for-alice")
		s.say(`"method":"notifications/message","params":{"level":"error","data":"about alice"}`)
		s.say(`"method":"notifications/elicitation/complete","params":{"elicitationId":"for-alice"}`)
		s.say(`"method":"notifications/custom","params":{"about":"alice"}`)
		s.say(`"method":"notifications/prompts/list_changed","params":{"_meta":{"by":"alice"}}`)
		contains(t, toAlice(), "for-alice")
		heard := toBob()
		contains(t, heard, "prompts/list_changed")
		lacks(t, heard, "alice")
	})
}

func TestTwoModernClientsOfOneNameAreNotOnePerson(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &rawServer{}
		s.reply = func(r *rawRequest) string {
			if r.text("arguments", "from") == "alice" {
				time.Sleep(2 * time.Second)
				s.say(`"id":"q",` + aForm)
				return ""
			}
			time.Sleep(5 * time.Second)
			return done
		}
		handler := handlerOf(standIn(t, config.Server{Instance: config.Shared, ParallelCalls: true}, s.dial))
		alice, bob := visit(t, handler, modern, elicits, "a"), visit(t, handler, modern, elicits, "b")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		alice.send(ctx, http.MethodPost, encode(modern, elicits, 1, "tools/call", `"name":"t","arguments":{"from":"alice"}`))
		lacks(t, bob.request("tools/call", `"name":"t"`), "Alice's own")

		alice.request("tools/call", `"name":"t"`)
		s.crash(false)
		synctest.Wait()
		bob.address = "bob's next connection"
		for _, client := range []*visitor{alice, bob} {
			contains(t, client.request("tools/call", `"name":"t"`), "restarted", "mcpkeep/stateLost")
			lacks(t, client.request("tools/call", `"name":"t"`), "restarted")
		}
		lacks(t, visit(t, handler, modern, "{}", "a newcomer").request("tools/call", `"name":"t"`), "restarted")
	})
}

func TestTheLimitOnHeldCallsIsEachClientsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		entries := backends{}
		const servers, each = 17, 16 // a server has a limit of its own on open questions
		for i := range servers {
			entries[fmt.Sprint("s", i)] = backend{config.Server{Instance: config.Shared, Untrusted: true}, always(done).dial}
		}
		handler := handlerOf(entries.start(t, ""))
		alice, bob := visit(t, handler, modern, elicits, "a"), visit(t, handler, modern, elicits, "b")
		alice.header.Set("Mcpkeep-Conversation", "alice")
		var last string
		for i := range servers*each - 1 {
			last = alice.request("tools/call", fmt.Sprintf(`"name":"s%d__t"`, i/each))
		}
		contains(t, last, "limit of 256")
		contains(t, bob.request("tools/call", `"name":"s16__t"`), "input_required")
	})
}

func TestAnAbandonedSessionKeepsLittleAndExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := always(done)
		handler := handlerOf(standIn(t, config.Server{}, s.dial))
		away, listening := visit(t, handler, legacy, "{}", "a"), visit(t, handler, legacy, "{}", "b")
		away.request("tools/call", `"name":"t"`)
		s.say(`"method":"notifications/prompts/list_changed"`)
		for range 100 {
			s.say(`"method":"notifications/message","params":{"level":"info","data":"` + strings.Repeat("x", 60<<10) + `"}`)
			synctest.Wait()
		}
		if kept := away.stream()(); len(kept) > 300<<10 || !strings.Contains(kept, "xxx") || !strings.Contains(kept, "list_changed") {
			t.Errorf("%d bytes were kept: %.200s", len(kept), kept)
		}
		defer listening.stream()()
		time.Sleep(25 * time.Hour)
		contains(t, away.request("ping", ""), "the session has ended")
		contains(t, listening.request("ping", ""), `"result":{}`)
	})
}
