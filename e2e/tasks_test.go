package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

// beginJob returns once the call has learnt its task's id.
func (s *shop) beginJob(ctx context.Context, f *fixture, opts ...mcpkeep.CallOption) func() (string, error) {
	s.t.Helper()
	outcome := f.callLater(ctx, "job", args{}, opts...)
	s.awaitMore("tasks/get")
	return outcome
}

// takeDown returns once the supervisor has no connection, and cannot make one.
func (s *shop) takeDown(f *fixture) {
	s.t.Helper()
	s.SetDown(true)
	s.Cut()
	must(s.t, f.Reconnect("s")) // over HTTP, a call in flight would excuse the server for a while
	eventually(s.t, "the outage", func() bool { return !f.status().State.Serving() })
}

// answering has a person answer each question with its own message, after a while.
func answering(asked *atomic.Int32, after time.Duration) func(*mcpkeep.Options) {
	return func(o *mcpkeep.Options) {
		o.Elicit = func(ctx context.Context, _ string, question *mcp.ElicitParams) (*mcp.ElicitResult, error) {
			asked.Add(1)
			if !timing.Sleep(ctx, after) {
				return nil, ctx.Err()
			}
			return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"to": question.Message}}, nil
		}
	}
}

func (s *shop) awaitAnswer(id, question string) {
	s.t.Helper()
	eventually(s.t, "the answer to "+question, func() bool {
		_, answer := s.Job(id)
		return strings.Contains(answer, question)
	})
}

func TestTaskOutlivesItsConnectionAndStartsOnce(t *testing.T) {
	inEveryShop(t, func(t *testing.T, s *shop) {
		s.entry.Tools.RetrySafe = []string{"job"} // which must not matter, once there is a task
		f := s.supervise()
		outcome := s.beginJob(t.Context(), f)
		s.Cut()
		s.awaitMore("tasks/get")
		must(t, f.Reconnect("s"))
		s.awaitMore("tasks/get")
		s.takeDown(f)
		s.Finish("1", "built")
		s.SetDown(false)
		endsWith(t, outcome, "built")
		equal(t, "starts", s.count("tools/call"), 1)
		equal(t, "cancellations", s.count("tasks/cancel"), 0)
	})
}

func TestTaskOutlivesItsSession(t *testing.T) {
	for _, status := range []int{http.StatusNotFound, http.StatusBadRequest} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			s := webShop(t, false)
			outcome := s.beginJob(t.Context(), s.supervise())
			s.ForgetSessions(status)
			s.Finish("1", "built")
			endsWith(t, outcome, "built")
			equal(t, "starts", s.count("tools/call"), 1)
		})
	}
}

func TestTaskOutlivesAParkedServer(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		f := s.supervise()
		outcome := s.beginJob(t.Context(), f, mcpkeep.WithTimeout(time.Hour))
		s.SetDown(true)
		s.Cut()
		pass(10 * time.Minute)
		equal(t, "tools", len(f.Tools()), 0)
		s.Finish("1", "built")
		s.SetDown(false)
		endsWith(t, outcome, "built")
	})
}

func TestForgottenTaskHasAnUnknownOutcome(t *testing.T) {
	inEveryShop(t, func(t *testing.T, s *shop) {
		s.entry.Tools.RetrySafe = []string{"job"}
		outcome := s.beginJob(t.Context(), s.supervise())
		s.Cut()
		s.ForgetJobs()
		endsUnknown(t, outcome, "task_lost")
		equal(t, "starts", s.count("tools/call"), 1)
	})
}

func TestTaskWhoseIDIsGivenToAnotherIsLeftAlone(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		f := s.supervise()
		first := f.callLater(t.Context(), "job", args{Size: 60_000})
		pass(5 * time.Second)
		s.ForgetJobs()
		s.Cut()
		pass(5 * time.Second)
		second := s.beginJob(t.Context(), f)
		s.Finish("1", "the second's")
		endsWith(t, second, "the second's")
		endsUnknown(t, first, "task_lost")
	})
}

func TestTaskIsCancelledWhenItsCallerGivesUp(t *testing.T) {
	inEveryShop(t, func(t *testing.T, s *shop) {
		f := s.supervise()
		ctx, cancel := context.WithCancel(t.Context())
		outcome := s.beginJob(ctx, f)
		cancel()
		endsUnknown(t, outcome, "cancelled")
		s.awaitCancelled("1")

		// The server is away at that moment, and hears of it when it is back.
		ctx, cancel = context.WithCancel(t.Context())
		outcome = f.callLater(ctx, "job", args{})
		eventually(t, "a poll of the second task", func() bool {
			polls := s.Heard("tasks/get")
			return rawjson.TextAt(polls[len(polls)-1].Params, "taskId") == "2"
		})
		s.takeDown(f)
		cancel()
		endsUnknown(t, outcome, "cancelled")
		s.SetDown(false)
		s.awaitCancelled("2")
	})
}

func TestTaskIsCancelledThoughCloseFollowsAtOnce(t *testing.T) {
	s := webShop(t, true)
	f := s.supervise()
	ctx, cancel := context.WithCancel(t.Context())
	outcome := s.beginJob(ctx, f)
	cancel()
	endsUnknown(t, outcome, "cancelled")
	f.close()
	status, _ := s.Job("1")
	equal(t, "the task", status, "cancelled")
}

func TestLateCancellationSparesAnotherTaskWithThatID(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		f := s.supervise()
		ctx, cancel := context.WithCancel(t.Context())
		first := s.beginJob(ctx, f)
		s.always("tasks/cancel", mcptest.Silence)
		cancel()
		endsUnknown(t, first, "cancelled")
		synctest.Wait()
		s.Override("tasks/cancel", nil)
		s.ForgetJobs()
		s.Cut()
		synctest.Wait()
		second := s.beginJob(t.Context(), f)
		pass(time.Minute)
		equal(t, "cancellations", s.count("tasks/cancel"), 1)
		s.Finish("1", "built")
		endsWith(t, second, "built")
	})
}

func TestTaskIsPolledAtItsIntervalUntilTheTimeout(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		f := s.supervise()
		began := time.Now()
		endsUnknown(t, f.callLater(t.Context(), "job", args{Size: 7000}, mcpkeep.WithTimeout(time.Minute)), "timeout")
		equal(t, "time taken", time.Since(began), time.Minute)
		equal(t, "polls", s.count("tasks/get"), 8)
		for i, poll := range s.Heard("tasks/get") {
			equal(t, "a poll's time", poll.At.Sub(began), time.Duration(i+1)*7*time.Second)
		}
		s.awaitCancelled("1")

		began = time.Now()
		limits := []mcpkeep.CallOption{mcpkeep.WithTimeout(10 * time.Second), mcpkeep.WithMaxTimeout(time.Hour)}
		endsUnknown(t, f.callLater(t.Context(), "job", args{Size: 7000}, limits...), "timeout")
		equal(t, "time taken, with each poll as progress", time.Since(began), time.Hour)
	})
}

func TestTaskQuestionsAreAnswered(t *testing.T) {
	inEveryShop(t, func(t *testing.T, s *shop) {
		var asked atomic.Int32
		outcome := s.beginJob(t.Context(), s.supervise(answering(&asked, 0)))
		s.Ask("1", "colour")
		s.awaitAnswer("1", "colour")
		s.Cut()
		s.Ask("1", "size")
		s.awaitAnswer("1", "size")
		s.Finish("1", "built")
		endsWith(t, outcome, "built")
		equal(t, "starts", s.count("tools/call"), 1)
	})
}

func TestTaskQuestionIsAskedOnceAndOffTheClock(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		var asked atomic.Int32
		s.entry.Timeout, s.entry.MaxTimeout = 10*time.Second, time.Minute
		f := s.supervise(answering(&asked, 2*time.Minute))
		outcome := f.callLater(t.Context(), "job", args{Size: 1000})
		synctest.Wait()
		s.Ask("1", "colour")
		pass(2*time.Minute + 45*time.Second) // the work after the answer outlasts the timeout too
		s.awaitAnswer("1", "colour")
		s.Finish("1", "built")
		endsWith(t, outcome, "built")
		equal(t, "questions", asked.Load(), 1)
	})
}

func TestTaskQuestionsGoToTheirOwnCallers(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		f := s.supervise(func(o *mcpkeep.Options) {
			o.Elicit = func(ctx context.Context, _ string, _ *mcp.ElicitParams) (*mcp.ElicitResult, error) {
				return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"by": ctx.Value(callerKey{})}}, nil
			}
		})
		var outcomes []func() (string, error)
		for _, user := range []string{"user 1", "user 2"} {
			ctx := context.WithValue(t.Context(), callerKey{}, user)
			outcomes = append(outcomes, s.beginJob(ctx, f, mcpkeep.WithConversation(&mcpkeep.Conversation{})))
		}
		for _, id := range []string{"2", "1"} {
			s.Ask(id, "who")
			s.awaitAnswer(id, "user "+id)
		}
		for i, outcome := range outcomes {
			s.Finish(fmt.Sprint(i+1), "built")
			endsWith(t, outcome, "built")
		}
	})
}

func TestAnswerThatTheServerLosesIsSentAgainUnasked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var asked atomic.Int32
		s := &shop{mcptest.NewWorkshop(true), t, config.Server{Transport: config.Custom}}
		outcome := s.beginJob(t.Context(), s.supervise(answering(&asked, 0)))
		s.always("tasks/update", mcptest.Success(`{}`)) // it crashes before it has stored the answer
		s.Ask("1", "colour")
		pass(5 * time.Second)
		equal(t, "updates", s.count("tasks/update"), 1)
		s.always("tasks/update", mcptest.Refusal(jsonrpc.CodeInternalError, "not yet"))
		s.Cut()
		s.awaitMore("tasks/update")
		s.Override("tasks/update", nil)
		s.awaitAnswer("1", "colour")
		equal(t, "questions", asked.Load(), 1)

		s.always("tasks/update", mcptest.Refusal(jsonrpc.CodeInvalidParams, "a bad answer"))
		s.Ask("1", "size")
		text, _ := outcome()
		contains(t, text, "a bad answer", "may have run")
		s.awaitCancelled("1")
	})
}

func TestTaskWhoseQuestionNobodyCanAnswerIsCancelled(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		outcome := s.beginJob(t.Context(), s.supervise())
		s.Ask("1", "colour")
		cause := "timeout" // a legacy server is refused, and this one goes on waiting
		if s.Modern {
			cause = "host_error"
		}
		endsUnknown(t, outcome, cause)
		s.awaitCancelled("1")
	})
}

func TestTaskEndings(t *testing.T) {
	const toolError = `{"isError":true,"content":[{"type":"text","text":"no such target"}]}`
	inMemoryShop(t, func(t *testing.T, s *shop) {
		f := s.supervise()
		end := func(status, response string) func() (string, error) {
			s.ForgetJobs()
			outcome := s.beginJob(t.Context(), f)
			s.End("1", status, response)
			return outcome
		}
		endsWith(t, end("failed", mcptest.Success(toolError)), "no such target")
		_, err := end("failed", mcptest.Refusal(-32001, "out of disk"))()
		fails(t, err, nil, "server_error")
		refusal, _ := errors.AsType[*jsonrpc.Error](err)
		equal(t, "the server's error", fmt.Sprint(refusal.Code, refusal.Message), "-32001out of disk")
		endsUnknown(t, end("cancelled", ""), "task_lost")
		equal(t, "cancellations", s.count("tasks/cancel"), 0)
		endsUnknown(t, end("dancing", ""), "task_lost")
		s.awaitCancelled("1")
	})
}

func TestTaskOutlastsBadPolls(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		f := s.supervise()
		outcome := s.beginJob(t.Context(), f)
		for _, response := range []string{mcptest.Silence, mcptest.Refusal(-32000, "slow down")} {
			s.always("tasks/get", response)
			s.awaitMore("tasks/get")
			s.Override("tasks/get", nil)
			s.awaitMore("tasks/get")
		}
		s.Finish("1", "built")
		endsWith(t, outcome, "built")

		outcome = s.beginJob(t.Context(), f)
		s.always("tasks/get", mcptest.Refusal(jsonrpc.CodeInternalError, "broken"))
		endsUnknown(t, outcome, "task_lost")
		s.awaitCancelled("2")
	})
}

func TestTaskIsNotAskedOfAServerThatHasNone(t *testing.T) {
	s := webShop(t, false)
	s.always("initialize", mcptest.Success(`{"protocolVersion":"2025-11-25","capabilities":{"tools":{}}}`))
	fails(t, s.supervise().try("job", nil), nil, "server_error")
	equal(t, "task", string(rawjson.Get(s.Heard("tools/call")[0].Params, "task")), "")
}

func TestTaskThroughDoAndRequest(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		f := s.supervise()
		time.AfterFunc(time.Second, func() { s.Finish("1", "by Do") })
		must(t, f.Do(t.Context(), "s", func(ctx context.Context, session *mcp.ClientSession) error {
			result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "job"})
			if err == nil {
				equal(t, "result", result.Content[0].(*mcp.TextContent).Text, "by Do")
			}
			return err
		}))
		time.AfterFunc(time.Second, func() { s.Finish("2", "by Request") })
		result, err := f.Request(t.Context(), "s", "tools/call", map[string]string{"name": "job"})
		must(t, err)
		contains(t, string(result), "by Request")

		params := []byte(`{"name":"job","task":{}}`)
		result, err = f.Request(t.Context(), "s", "tools/call", params, mcpkeep.WithProxy(mcpkeep.Proxy{Modern: f.status().Protocol == modernVersion}))
		must(t, err)
		contains(t, string(result), `"taskId":"3"`)
	})
}
