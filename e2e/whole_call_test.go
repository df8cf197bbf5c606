package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

func TestAFailedTaskIsNeverASuccess(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		f := s.supervise()
		for _, own := range []string{`{}`, `{"content":[]}`, `{"isError":true}`, `{"content":[{"type":"text","text":"half"}]}`} {
			s.ForgetJobs()
			time.AfterFunc(time.Second, func() { s.End("1", "failed", mcptest.Success(own)) })
			result, err := f.CallRemote(t.Context(), "s", "job", nil)
			must(t, err)
			equal(t, own+" is an error", result.IsError, true)
			contains(t, asJSON(t, result), "it is failed")
			equal(t, "its own text stays", strings.Contains(asJSON(t, result), "half"), strings.Contains(own, "half"))
		}
	})
}

func TestATaskThatFailsAfterItsQuestionIsNoSuccess(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		f := s.supervise(func(o *mcpkeep.Options) {
			o.Elicit = func(context.Context, string, *mcp.ElicitParams) (*mcp.ElicitResult, error) {
				s.End("1", "failed", mcptest.Success(`{}`))
				return &mcp.ElicitResult{Action: "decline"}, nil
			}
		})
		outcome := s.beginJob(t.Context(), f)
		s.Ask("1", "colour")
		endsWith(t, outcome, "it is failed")
	})
}

// stampTasks has the server's tasks, whose ids are all the same, give this time of creation.
func (s *shop) stampTasks(id, createdAt string, status *atomic.Value) {
	state := func() string {
		return fmt.Sprintf(`"taskId":%q,"status":%q,%s"pollInterval":1000,"result":%s`, id, status.Load(), createdAt, saysHi)
	}
	s.Override("tools/call", func(mcptest.Heard) string {
		if s.Modern {
			return mcptest.Success(`{"resultType":"task",` + state() + `}`)
		}
		return mcptest.Success(`{"task":{` + state() + `}}`)
	})
	s.Override("tasks/get", func(mcptest.Heard) string { return mcptest.Success(`{` + state() + `}`) })
	s.always("tasks/result", mcptest.Success(saysHi))
}

func TestATasksIDMeansNothingOnANewConnectionWithoutProof(t *testing.T) {
	const sameSecond, sameInstant = `"createdAt":"2026-01-01T00:00:00Z",`, `"createdAt":"2026-01-01T00:00:00.125Z",`
	for name, c := range map[string]struct {
		id, createdAt    string
		isReused, isLost bool
	}{
		"no time of creation":      {id: "1", isLost: true},
		"the same time":            {id: "1", createdAt: sameInstant},
		"the same time, but taken": {id: "1", createdAt: sameInstant, isReused: true, isLost: true},
		"the same second":          {id: "1", createdAt: sameSecond, isLost: true},
		"that, and a long id":      {id: "K7QZ2M4XW9RB3TNE", createdAt: sameSecond},
		"a random id":              {id: "0b8f3c1e-7a52-4d19-9c64-5e2f8a7d1b30"},
	} {
		t.Run(name, func(t *testing.T) {
			inMemoryShop(t, func(t *testing.T, s *shop) {
				var status atomic.Value
				status.Store("working")
				s.stampTasks(c.id, c.createdAt, &status)
				f := s.supervise()
				first := s.beginJob(t.Context(), f)
				s.Cut()
				synctest.Wait()
				if c.isReused {
					defer endsWith(t, s.beginJob(t.Context(), f), "hi")
				}
				pass(10 * time.Second)
				status.Store("completed")
				if c.isLost {
					endsUnknown(t, first, "task_lost")
				} else {
					endsWith(t, first, "hi")
				}
				equal(t, "cancellations", s.count("tasks/cancel"), 0)
			})
		})
	}
}

func TestATaskIsLostWhenAServerWithNoSessionReusesItsID(t *testing.T) {
	s := webShop(t, true)
	outcome := s.beginJob(t.Context(), s.supervise())
	s.always("tasks/get", mcptest.Success(
		`{"taskId":"1","status":"completed","createdAt":"2001-01-01T00:00:00Z","result":`+saysHi+`}`))
	endsUnknown(t, outcome, "task_lost")
}

func TestALoggedReplyIsNotTheResult(t *testing.T) {
	const logged = `{"content":[{"type":"text","text":"logged"}]}`
	server, child := newOddServer(), make(chan net.Conn, 1)
	entry := pipedChild(t, func(conn net.Conn) {
		child <- conn
		server.serveLines(conn)
	})
	f := start(t, entry, waits(func(w *timing.Waits) { w.Retraction = time.Nanosecond })).ready()
	stdout := <-child
	for i, log := range []string{
		"[debug] upstream said " + resultReply(logged),
		"{\n  \"jsonrpc\": \"2.0\",\n  \"id\": $ID,\n  \"result\": " + logged + "\n}",
	} {
		outcome := f.callLater(t.Context(), "write", args{Text: log + "\nlogged it"})
		eventually(t, "the log", func() bool { return f.status().SkippedLines > i })
		_, err := f.Request(t.Context(), "s", "ping", nil)
		must(t, err)
		fmt.Fprintln(stdout, strings.Replace(resultReply(saysHi), "$ID", string(server.got("write")[i].ID), 1))
		endsWith(t, outcome, "hi")
	}
	_, err := f.CallRemote(t.Context(), "s", "write", args{Text: "said " + resultReply(logged)}, mcpkeep.WithTimeout(time.Second))
	fails(t, err, mcpkeep.ErrOutcomeUnknown, "timeout")
}

func TestARefusalDoesNotSpendASafeCallsResend(t *testing.T) {
	for _, fates := range []string{"broken refused", "refused broken", "refused broken refused"} {
		t.Run(fates, func(t *testing.T) {
			var tries atomic.Int32
			server, fate := newOddServer(), strings.Fields(fates)
			server.intercept = func(w http.ResponseWriter, _ *http.Request, m heard) bool {
				if m.Method != "tools/call" {
					return false
				}
				try := int(tries.Add(1)) - 1
				switch {
				case try >= len(fate):
					return false
				case fate[try] == "broken":
					sendEvents(w, ": and no answer\n\n")
				default:
					sendJSON(w, http.StatusNotFound, `{"jsonrpc":"2.0","id":null,"error":{"code":-32001,"message":"Session not found"}}`)
				}
				return true
			}
			entry := server.entry(t, viaJSON)
			entry.Tools.RetrySafe = []string{"echo"}
			equal(t, "result", start(t, entry).text("echo", nil), "hi")
			equal(t, "tries", int(tries.Load()), len(fate)+1)
		})
	}
}

func TestALaterStepOfACallIsNeverSaidToBeUnsent(t *testing.T) {
	server := newOddServer()
	server.intercept = func(w http.ResponseWriter, _ *http.Request, m heard) bool {
		refuses := m.Method == "tools/call" || m.Method == "tasks/result"
		if refuses {
			w.WriteHeader(http.StatusTooManyRequests)
		}
		return refuses
	}
	f := start(t, server.entry(t, viaJSON), func(o *mcpkeep.Options) {
		o.Intercept = func(ctx context.Context, r *mcpkeep.Request, next mcpkeep.Handler) (*mcpkeep.Response, error) {
			if r.Tool() == "write" {
				return nil, errors.New("closed today")
			}
			return next(ctx, r)
		}
	})
	send := func(method, params string) error {
		return errorOf(f.Request(t.Context(), "s", method, []byte(params), mcpkeep.WithProxy(mcpkeep.Proxy{Modern: true})))
	}
	fails(t, send("tools/call", `{"name":"echo","requestState":null}`), mcpkeep.ErrNotSent, "rate_limited")
	fails(t, send("tools/call", `{"name":"echo","requestState":"2"}`), mcpkeep.ErrOutcomeUnknown, "rate_limited")
	fails(t, send("tools/call", `{"name":"gone","inputResponses":{}}`), mcpkeep.ErrOutcomeUnknown, "unknown_tool")
	fails(t, send("tools/call", `{"name":"write","requestState":"2"}`), mcpkeep.ErrOutcomeUnknown, "host_error")
	fails(t, send("tasks/result", `{"taskId":"1"}`), mcpkeep.ErrOutcomeUnknown, "rate_limited")
}

func TestRoundsThatAskNothingArePacedUntilTheTimeout(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		f, ready := s.supervise(), time.Now().Add(30*time.Second)
		s.Override("tools/call", func(mcptest.Heard) string {
			if time.Now().Before(ready) {
				return mcptest.Success(`{"resultType":"input_required","requestState":"busy"}`)
			}
			return ""
		})
		endsUnknown(t, f.callLater(t.Context(), "echo", args{}, mcpkeep.WithTimeout(10*time.Second)), "timeout")
		endsWith(t, f.callLater(t.Context(), "echo", args{Text: "done"}), "done")
		equal(t, "about a round each second", s.count("tools/call") < 45, true)
	})
}

func TestOnModernHTTPClosingTheStreamIsTheCancellation(t *testing.T) {
	bothEras(t, func(t *testing.T, modern bool) {
		s := webShop(t, modern)
		f := s.supervise()
		s.always("tools/call", mcptest.Silence)
		ctx, cancel := context.WithCancel(t.Context())
		outcome := f.callLater(ctx, "tick", args{})
		eventually(t, "the call", func() bool { return s.count("tools/call") == 1 })
		cancel()
		endsUnknown(t, outcome, "cancelled")
		s.Override("tools/call", nil)
		f.text("echo", nil)
		if modern {
			f.close()
			equal(t, "notices", s.count("notifications/cancelled"), 0)
		} else {
			eventually(t, "the notice", func() bool { return s.count("notifications/cancelled") == 1 })
		}
	})
}

// A stallingReader reads nothing from when stalled is closed until resume is.
type stallingReader struct {
	net.Conn
	stalled chan struct{}
	resume  <-chan struct{}
}

func (r stallingReader) Read(p []byte) (int, error) {
	if timing.IsClosed(r.stalled) {
		<-r.resume
	}
	return r.Conn.Read(p)
}

func TestEveryCancellationReachesAServerThatWasNotReading(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const calls = 1000
		server, stalled, resume := mcptest.NewWorkshop(false), make(chan struct{}), make(chan struct{})
		server.Override("tools/call", func(mcptest.Heard) string { return mcptest.Silence })
		entry := config.Server{Transport: config.Custom, MaxConcurrentCalls: calls, KeepaliveInterval: time.Hour}
		f := startAll(t, &config.Config{Servers: servers{"s": entry}}, func(o *mcpkeep.Options) {
			o.Transport = func(context.Context, string) (mcp.Transport, error) {
				near, far := net.Pipe()
				go server.ServeConn(stallingReader{far, stalled, resume})
				return &mcp.IOTransport{Reader: io.NopCloser(near), Writer: near}, nil
			}
		}).ready()
		ctx, cancel := context.WithCancel(t.Context())
		var calling sync.WaitGroup
		for range calls {
			calling.Go(func() { _, _ = f.CallRemote(ctx, "s", "tick", nil) })
		}
		synctest.Wait()
		close(stalled)
		cancel()
		calling.Wait()
		pass(time.Minute)
		close(resume)
		synctest.Wait()
		equal(t, "cancellations", len(server.Heard("notifications/cancelled")), calls)
	})
}

func TestARequestPastTheDepthLimitReachesNoServer(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		f, ctx := s.supervise(), t.Context()
		nested := func(levels int) json.RawMessage {
			return []byte(`{"a":` + strings.Repeat("[", levels-1) + strings.Repeat("]", levels-1) + `}`)
		}
		deep := nested(5000)
		for _, err := range []error{
			f.try("echo", nested(255)),
			errorOf(f.Request(ctx, "s", "vendor/deep", deep)),
			errorOf(f.Request(ctx, "s", "notifications/vendor/deep", deep)),
			errorOf(f.CallRemote(ctx, "s", "echo", nil, mcpkeep.WithMeta(mcp.Meta{"a": deep}))),
		} {
			fails(t, err, mcpkeep.ErrNotSent, "too_large")
		}
		equal(t, "calls that arrived", s.count("tools/call")+s.count("vendor/deep"), 0)
		must(t, f.try("echo", nested(254)))
	})
}
