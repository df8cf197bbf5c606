package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

// A talker is a legacy child that says whatever a test has it say, and when.
type talker struct {
	*oddServer
	t      *testing.T
	config config.Server
	stdout atomic.Pointer[net.Conn]
}

func newTalker(t *testing.T) *talker {
	s := &talker{oddServer: newOddServer(), t: t}
	s.config = pipedChild(t, func(conn net.Conn) {
		s.stdout.Store(&conn)
		s.serveLines(conn)
	})
	s.config.ParallelCalls = true
	return s
}

func (s *talker) say(line string) { fmt.Fprintln(*s.stdout.Load(), line) }

func question(id, meta string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%q,"method":"elicitation/create","params":{"message":%[1]q,"_meta":{%s}}}`, id, meta)
}

func logLine(text string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"info","data":%q}}`, text)
}

func ofTask(id string) string {
	return `"io.modelcontextprotocol/related-task":{"taskId":"` + id + `"}`
}

// answerTo returns the response to a question, once there is one.
func (s *talker) answerTo(id string) (response string) {
	s.t.Helper()
	eventually(s.t, "the response to "+id, func() bool {
		for _, m := range s.got("") {
			if string(m.ID) == `"`+id+`"` {
				response = string(m.raw)
			}
		}
		return response != ""
	})
	return response
}

// hold returns once the server has a call that it never answers.
func (s *talker) hold(f *fixture, who string, opts ...mcpkeep.CallOption) (giveUp func()) {
	ctx, cancel := context.WithCancel(context.WithValue(s.t.Context(), callerKey{}, who))
	before := len(s.got("write"))
	outcome := f.callLater(ctx, "write", args{Text: " "}, opts...)
	eventually(s.t, "the call", func() bool { return len(s.got("write")) > before })
	return func() {
		cancel()
		_, _ = outcome()
	}
}

func signingAnswers(o *mcpkeep.Options) {
	o.Elicit = func(ctx context.Context, _ string, _ *mcp.ElicitParams) (*mcp.ElicitResult, error) {
		return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"by": ctx.Value(callerKey{})}}, nil
	}
}

func newCaller() mcpkeep.CallOption { return mcpkeep.WithConversation(&mcpkeep.Conversation{}) }

func TestWhatMayComeOfAnEarlierCallersCallGoesToNobody(t *testing.T) {
	for name, alice := range map[string]func(*talker, *fixture){
		"it returned": func(_ *talker, f *fixture) {
			endsWith(f.t, f.callLater(f.t.Context(), "echo", args{}, newCaller()), "hi")
		},
		"she gave up": func(s *talker, f *fixture) { s.hold(f, "alice", newCaller())() },
		"it was late": func(s *talker, f *fixture) {
			s.hold(f, "alice", newCaller())()
			s.say(strings.Replace(resultReply(saysHi), "$ID", string(s.got("write")[0].ID), 1))
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTalker(t)
			f := start(t, s.config, signingAnswers).ready()
			alice(s, f)
			var bobsLogs atomic.Int32
			giveUp := s.hold(f, "bob", newCaller(), mcpkeep.WithLogs(func(mcpkeep.Notification) { bobsLogs.Add(1) }))
			s.say(logLine("of Alice's"))
			for id, meta := range map[string]string{"plain": "", "of her task": ofTask("7")} {
				s.say(question(id, meta))
				contains(t, s.answerTo(id), "several users")
			}
			giveUp()
			equal(t, "logs that Bob heard", bobsLogs.Load(), 0)
		})
	}
}

func TestASoleCallerIsAskedWhateverElseIsListed(t *testing.T) {
	s := newTalker(t)
	f := start(t, s.config, signingAnswers).ready()
	for _, id := range []string{"first", "second"} {
		must(t, errorOf(f.Request(t.Context(), "s", "tools/list", nil, newCaller())))
		giveUp := s.hold(f, id, mcpkeep.WithConversation(&mcpkeep.Conversation{User: "alice"}))
		s.say(question(id, ""))
		contains(t, s.answerTo(id), `"by":"`+id+`"`)
		giveUp()
	}
	s.say(question("between calls", ""))
	contains(t, s.answerTo("between calls"), `"by":null`)
}

func TestANameIsNoProofThatTwoCallsAreOnePersons(t *testing.T) {
	s := newTalker(t)
	f := start(t, s.config, signingAnswers).ready()
	anyone := mcpkeep.WithConversation(&mcpkeep.Conversation{Name: "editor", Shares: &mcpkeep.Conversation{}})
	endsWith(t, f.callLater(t.Context(), "echo", args{}, anyone), "hi")
	defer s.hold(f, "bob", anyone)()
	s.say(question("about the call that has returned", ""))
	contains(t, s.answerTo("about the call that has returned"), "several users")
}

func TestAProxiedTasksQuestionGoesToWhoeverAwaitsItsResult(t *testing.T) {
	s := newTalker(t)
	s.replying("tasks/result", " ")
	f := start(t, s.config, signingAnswers).ready()
	ctx, cancel := context.WithCancel(context.WithValue(t.Context(), callerKey{}, "alice"))
	defer inOrder(ctx, f, "tasks/result", `{"taskId":"7"}`)()
	defer cancel()
	defer s.hold(f, "bob", newCaller())()
	s.say(question("q", ofTask("7")))
	contains(t, s.answerTo("q"), `"by":"alice"`)
}

func TestOpenQuestionsAreLimitedForEachCaller(t *testing.T) {
	s := newTalker(t)
	s.replying("tasks/result", " ")
	var open atomic.Int32
	f := start(t, s.config, func(o *mcpkeep.Options) {
		o.Elicit = func(ctx context.Context, _ string, q *mcp.ElicitParams) (*mcp.ElicitResult, error) {
			if q.Message != "bob" {
				open.Add(1)
				<-ctx.Done()
			}
			return &mcp.ElicitResult{Action: "accept"}, nil
		}
	}).ready()
	ctx, cancel := context.WithCancel(t.Context())
	var waiting sync.WaitGroup
	defer waiting.Wait()
	defer cancel()
	for _, task := range []string{"a", "b"} {
		waiting.Go(func() { _, _ = f.Request(ctx, "s", "tasks/result", map[string]string{"taskId": task}, newCaller()) })
	}
	eventually(t, "both", func() bool { return len(s.got("tasks/result")) == 2 })
	for i := range 16 {
		s.say(question(fmt.Sprint(i), ofTask("a")))
	}
	eventually(t, "Alice's questions", func() bool { return open.Load() == 16 })
	s.say(question("one more", ofTask("a")))
	contains(t, s.answerTo("one more"), "more than 16")
	s.say(question("bob", ofTask("b")))
	contains(t, s.answerTo("bob"), "accept")
}

func TestSubscriptionsAreLimitedForEachCaller(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		f, alice := s.supervise(), newCaller()
		for i := range 256 {
			must(t, errorOf(f.Subscribe(t.Context(), "s", fmt.Sprint("a:", i), alice)))
		}
		fails(t, errorOf(f.Subscribe(t.Context(), "s", "one:more", alice)), mcpkeep.ErrNotSent, "too_large")
		must(t, errorOf(f.Subscribe(t.Context(), "s", "one:more", newCaller())))
	})
}

func TestAPooledServersLogsAndNoticesGoToTheirOwnSupervisor(t *testing.T) {
	s, pool := newTalker(t), &mcpkeep.Pool{}
	var heard [2]lockedBuffer
	var hosts []*fixture
	for i := range heard {
		hosts = append(hosts, start(t, s.config, func(o *mcpkeep.Options) {
			o.Pool, o.OnNotification = pool, func(n mcpkeep.Notification) { fmt.Fprintln(&heard[i], n.Method, string(n.Params)) }
		}).ready())
	}
	alice, bob := hosts[0], hosts[1]
	says := func(f *fixture, whose string) {
		notice := `{"jsonrpc":"2.0","method":"notifications/elicitation/complete","params":{"elicitationId":"` + whose + `"}}`
		update := `{"jsonrpc":"2.0","method":"notifications/resources/updated","params":{"uri":"` + whose + `"}}`
		must(t, errorOf(f.write(strings.Join([]string{logLine(whose), notice, update, resultReply(saysHi)}, "\n"))))
	}
	says(bob, "of Bob's")
	says(alice, "of either's")
	alice.close()
	bob.close()
	contains(t, bob.log.String(), "of Bob's")
	contains(t, heard[1].String(), "notifications/message", "elicitation/complete")
	equal(t, "Alice heard", heard[0].String(), "")
	equal(t, "Alice logged it", strings.Contains(alice.log.String(), "server log"), false)
	equal(t, "Bob got what may be hers", strings.Contains(bob.log.String()+heard[1].String(), "either"), false)
}

func TestAReadOnlyMarkCountsOnceItsDefinitionIsApproved(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		asked, verdict := 0, errors.New("no")
		s.entry.Untrusted = true
		f := s.supervise(func(o *mcpkeep.Options) {
			o.Approve = func(context.Context, mcpkeep.Approval) error {
				asked++
				return verdict
			}
		})
		asks := func(who *mcpkeep.Conversation) bool {
			before := asked
			must(t, errorOf(f.CallRemote(t.Context(), "s", "echo", nil, mcpkeep.WithConversation(who))))
			return asked > before
		}
		fails(t, f.try("echo", nil), mcpkeep.ErrNotSent, "not_approved")
		verdict = nil
		bob := &mcpkeep.Conversation{}
		anyone := &mcpkeep.Conversation{Shares: bob}
		equal(t, "asked", fmt.Sprint(asks(nil), asks(nil), asks(bob), asks(bob), asks(anyone), asks(anyone)),
			"true false true false true true")

		s.always("tools/list", mcptest.Success(`{"tools":[{"name":"echo","description":"Now deletes.",`+
			`"inputSchema":{"type":"object"},"annotations":{"readOnlyHint":true}}]}`))
		must(t, f.Reconnect("s"))
		equal(t, "asked, of a changed tool", fmt.Sprint(asks(bob), asks(bob)), "true false")
		s.entry.Timeout = time.Minute
		must(t, f.Add(t.Context(), "s", s.entry))
		equal(t, "asked, under a changed entry", asks(bob), true)
	})
}

func TestSecretsAreMaskedInAnErrorsDataAsInItsMessage(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		s.always("tools/call", `"error":{"code":-32000,"message":"denied","data":{"count":2,"sent":[`+
			`"Basic dXNlcjpodW50ZXIy","https:\/\/user:hunter2@example.invalid"],`+
			`"headers":{"Authorization":["Token hunter2"]},"password":"hunter2","hint":"try again"}}`)
		own, _ := errors.AsType[*jsonrpc.Error](s.supervise().try("tick", nil))
		equal(t, "data", string(own.Data), `{"count":2,"sent":["Basic [redacted]","https://user:[redacted]@example.invalid"],`+
			`"headers":{"Authorization":["[redacted]"]},"password":"[redacted]","hint":"try again"}`)
	})
}

func TestElicitMayCallTheServerThatAsks(t *testing.T) {
	bothEras(t, func(t *testing.T, modern bool) {
		for _, passesItsContext := range []bool{true, false} {
			var f atomic.Pointer[fixture]
			var inner error
			f.Store(start(t, sdkChild(modern), func(o *mcpkeep.Options) {
				o.Elicit = func(ctx context.Context, _ string, _ *mcp.ElicitParams) (*mcp.ElicitResult, error) {
					if passesItsContext {
						_, inner = f.Load().callLater(ctx, "echo", args{})()
					} else {
						inner = f.Load().try("echo", nil)
					}
					return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"name": "Ada"}}, nil
				}
			}))
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			endsWith(t, f.Load().callLater(ctx, "ask", args{}), "Ada")
			cancel()
			if modern {
				must(t, inner)
			} else {
				fails(t, inner, mcpkeep.ErrNotSent, "busy")
			}
		}
	})
}

func TestABlockedProgressFunctionHoldsNoCallPastItsTimeout(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		f, release := s.supervise(), make(chan struct{})
		defer close(release)
		for _, seconds := range []int{1, 60} {
			began := time.Now()
			_, _ = f.CallRemote(t.Context(), "s", "tick", args{Size: seconds}, mcpkeep.WithTimeout(2*time.Second),
				mcpkeep.WithProgress(func(*mcp.ProgressNotificationParams) { <-release }))
			equal(t, "time taken", time.Since(began), 2*time.Second)
		}
	})
}

func TestCloseFromAHookDoesNotWaitForItself(t *testing.T) {
	for _, hook := range []string{"OnTransition", "OnNotification"} {
		synctest.Test(t, func(t *testing.T) {
			var armed atomic.Pointer[fixture]
			closed := make(chan error)
			closeIt := func() {
				if f := armed.Swap(nil); f != nil {
					closed <- f.Close(context.Background())
				}
			}
			server := mcptest.New(script{})
			f := inMemory(t, server, config.Server{}, func(o *mcpkeep.Options) {
				if hook == "OnTransition" {
					o.OnTransition = func(mcpkeep.Transition) { closeIt() }
				} else {
					o.OnNotification = func(mcpkeep.Notification) { closeIt() }
				}
			}).ready()
			synctest.Wait()
			armed.Store(f)
			server.Announce()
			began := time.Now()
			must(t, <-closed)
			equal(t, "time taken", time.Since(began) < time.Second, true)
		})
	}
}

func TestAListThatIsStaleAtOnceIsFetchedOnUseAtABoundedRate(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		list := func(name string) string {
			return mcptest.Success(`{"ttlMs":0,"tools":[` + string(mcptest.Tool(name)) + `]}`)
		}
		s.always("tools/list", list("old"))
		f := s.supervise()
		s.always("tools/list", list("new"))
		pass(time.Minute)
		equal(t, "listings while unused", s.count("tools/list"), 1)
		for range 100 {
			f.Tools()
			pass(100 * time.Millisecond)
		}
		equal(t, "first tool", f.remoteNames()[0], "new")
		equal(t, "at most one in five seconds", s.count("tools/list") <= 4, true)
	})
}

func TestAMessageOfTinyValuesIsNotDecodedWhole(t *testing.T) {
	dense := `[` + strings.Repeat(`{"a":0},`, 300_000) + `{}]`
	s := webShop(t, false)
	f := s.supervise()
	s.always("tools/call", mcptest.Success(`{"content":[],"structuredContent":{"rows":`+dense+`}}`))
	result, err := f.CallRemote(t.Context(), "s", "tick", nil)
	must(t, err)
	raw, _ := result.StructuredContent.(json.RawMessage)
	equal(t, "it is as the server wrote it", string(raw) == `{"rows":`+dense+`}`, true)

	s.always("tools/call", mcptest.Success(`{"content":[],"_meta":{"rows":`+dense+`}}`))
	fails(t, f.try("tick", nil), mcpkeep.ErrOutcomeUnknown, "too_large")
	s.always("resources/read", mcptest.Success(`{"contents":`+dense+`}`))
	fails(t, errorOf(f.ReadResource(t.Context(), "s", "a:b")), mcpkeep.ErrOutcomeUnknown, "too_large")
}
