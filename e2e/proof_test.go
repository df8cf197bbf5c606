package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
	"github.com/mcpkeep/mcpkeep/states"
)

// runsThenAnswers has a server run each call, and then answer under a status, with $ID for the request's id.
func runsThenAnswers(handler *mcptest.Handler, status int, body string, then func()) (runs *atomic.Int32) {
	runs = new(atomic.Int32)
	answer(handler, "tools/call", always, func(w http.ResponseWriter, r *http.Request) {
		runs.Add(1)
		then()
		w.Header().Set("Location", r.URL.String())
		sendJSON(w, status, strings.Replace(body, "$ID", requestID(r), 1))
	})
	return runs
}

func requestID(r *http.Request) string {
	body := make([]byte, r.ContentLength)
	_, _ = r.Body.Read(body) // the handler has it in memory
	return string(hear(body).ID)
}

func TestAReplyWithOurIDIsNoProofUnderAnyStatus(t *testing.T) {
	lost := errorReply(`{"code":-32000,"message":"no valid session"}`)
	bodies := map[string]string{
		"about the session": lost,
		"about the tool":    errorReply(`{"code":-32001,"message":"no such row"}`),
		"as an event":       eventOf(lost),
		"a result":          resultReply(saysHi),
		"too long to read":  `{"error":{"code":1,"message":"` + strings.Repeat("x", 70<<10) + `"},"id":$ID}`,
	}
	for name, body := range bodies {
		overEach(t, name, []string{"mcp", "sse", "modern"}, func(t *testing.T, way string) {
			for _, status := range []int{307, 400, 401, 404, 429} {
				for _, forgets := range []bool{false, true} {
					entry, handler := remote(t, script{Modern: way == "modern"})
					entry.URL = strings.Replace(entry.URL, "/mcp", "/"+way, 1)
					f := start(t, entry).proven()
					runs := runsThenAnswers(handler, status, body, func() {
						if forgets {
							handler.ForgetSessions()
						}
					})
					if err := f.try("write", nil); errors.Is(err, mcpkeep.ErrNotSent) || runs.Load() != 1 {
						t.Errorf("under %d, forgetting %t: %d runs, and %v", status, forgets, runs.Load(), err)
					}
					f.close()
				}
			}
		})
	}
}

func TestASessionThatIsLostUnderOurIDCostsASafeCallNothing(t *testing.T) {
	for _, status := range []int{http.StatusBadRequest, http.StatusNotFound} {
		entry, handler := remote(t, script{})
		entry.Tools.RetrySafe = []string{"echo"}
		f := start(t, entry).proven()
		answer(handler, "tools/call", 1, func(w http.ResponseWriter, r *http.Request) {
			sendJSON(w, status, `{"jsonrpc":"2.0","id":`+requestID(r)+`,"error":{"code":-32000,"message":"Bad session"}}`)
		})
		equal(t, "answer", f.text("echo", args{Text: "hi"}), "hi")
		equal(t, "handshakes", handler.Count("initialize"), 2)
	}
}

func TestANewTokenDoesNotResendAWriteThatWasAnswered(t *testing.T) {
	entry, handler := remote(t, script{})
	oauth := &hostsOAuth{}
	f := startCustom(t, func() mcp.Transport {
		return &mcp.StreamableClientTransport{Endpoint: entry.URL, OAuthHandler: oauth}
	}).ready()
	var runs atomic.Int32
	answer(handler, "tools/call", 1, func(w http.ResponseWriter, r *http.Request) {
		runs.Add(1)
		w.Header().Set("WWW-Authenticate", "Bearer")
		sendJSON(w, 401, `{"jsonrpc":"2.0","id":`+requestID(r)+`,"error":{"code":-32001,"message":"upstream said no"}}`)
	})
	fails(t, f.try("write", args{ID: "1"}), mcpkeep.ErrOutcomeUnknown, "connection_broken")
	equal(t, "runs", int(runs.Load())+handler.Count("write 1"), 1)
	equal(t, "logins", oauth.logins.Load(), 1)
	equal(t, "dials", f.proven().status().Dials, 1)
}

func TestPreconditionRequiredIsNotSent(t *testing.T) {
	entry, handler := remote(t, script{})
	f := start(t, entry).ready()
	answer(handler, "tools/call", 1, status(http.StatusPreconditionRequired))
	fails(t, f.try("write", nil), mcpkeep.ErrNotSent, "rejected")
}

// The server closes a socket just as a request arrives on it, if the socket was there before the pause.
func TestNoWriteGoesOnASocketThatIsAboutToClose(t *testing.T) {
	const staleAfter = 20 * time.Millisecond
	type born struct{}
	for _, headers := range []map[string]string{nil, {"Idempotency-Key": "k"}} {
		var pauses atomic.Int32
		handler := mcptest.NewHandler(script{})
		answer(handler, "tools/call", always, func(w http.ResponseWriter, r *http.Request) {
			if r.Context().Value(born{}) != pauses.Load() {
				panic(http.ErrAbortHandler)
			}
			sendJSON(w, http.StatusOK, strings.Replace(resultReply(saysHi), "$ID", requestID(r), 1))
		})
		server := httptest.NewUnstartedServer(handler)
		server.Config.ConnContext = func(ctx context.Context, _ net.Conn) context.Context {
			return context.WithValue(ctx, born{}, pauses.Load())
		}
		server.Start()
		t.Cleanup(server.Close)
		brief := waits(func(w *timing.Waits) { w.StaleSocket = staleAfter })
		f := start(t, config.Server{URL: server.URL, Headers: headers}, brief).ready()
		for range 3 {
			time.Sleep(10 * staleAfter) // net/http times a real socket, which synctest cannot
			pauses.Add(1)
			must(t, f.try("write", nil))
		}
	}
}

func TestABare401ForAForgottenSessionCostsOneHandshake(t *testing.T) {
	for _, path := range []string{"/mcp", "/sse"} {
		entry, handler := remote(t, script{})
		handler.LostSession, entry.URL = http.StatusUnauthorized, strings.Replace(entry.URL, "/mcp", path, 1)
		f := start(t, entry).ready()
		for i := range 3 {
			handler.ForgetSessions()
			must(t, f.try("write", args{ID: fmt.Sprint(i)}))
		}
		equal(t, "runs", handler.Count("write "), 3)
		equal(t, "auth failures", f.saw(states.AuthFailed), 0)
		answer(handler, "*", always, status(http.StatusUnauthorized))
		fails(t, f.try("write", nil), mcpkeep.ErrNotSent, "unauthorized")
		f.parksFor("unauthorized", "401")
	}
}

func TestAPolledReplyIsResumedUntilItComes(t *testing.T) {
	var reply atomic.Value
	var polls atomic.Int32
	server := httpHabit(func(s *oddServer, w http.ResponseWriter, r *http.Request, m heard) bool {
		switch {
		case m.Params.Name == "write":
			reply.Store(s.reply(m))
			sendEvents(w, "id: 1\nretry: 1\ndata:\n\n")
		case r.Header.Get("Last-Event-ID") != "1":
			return false
		case polls.Add(1) == 3:
			w.WriteHeader(http.StatusBadGateway)
		case polls.Load() < 13:
			sendEvents(w, "")
		default:
			sendEvents(w, eventOf(fmt.Sprint(reply.Load())))
		}
		return true
	}).server()
	_, err := start(t, server.entry(t, viaJSON)).write(resultReply(saysHi))
	must(t, err)
	equal(t, "runs", len(server.got("write")), 1)
}

func TestAWholeReplyOnAStreamThatStaysOpenIsRead(t *testing.T) {
	for _, format := range []string{"event: message\rdata: %s\r\r", "data: %s\n", "data: %s\r\n", "data: %s"} {
		server := httpHabit(func(s *oddServer, w http.ResponseWriter, r *http.Request, m heard) bool {
			if m.Method == "tools/call" {
				sendEvents(w, fmt.Sprintf(format, s.reply(m)))
				<-r.Context().Done()
			}
			return m.Method == "tools/call"
		}).server()
		start(t, server.entry(t, viaJSON)).works(0)
	}
}

func TestAnSSEEndpointBehindAPrefixIsFoundOrNamed(t *testing.T) {
	behind := func(routes ...string) config.Server {
		proxy, server := http.NewServeMux(), http.StripPrefix("/org/team", newOddServer())
		for _, route := range routes {
			proxy.Handle(route, server)
		}
		return config.Server{URL: serve(t, proxy).URL + "/org/team/sse", Transport: config.SSE}
	}
	start(t, behind("/org/team/")).works(jsonrpc.PrefixedEndpoint)
	entry := behind("/org/team/sse")
	start(t, entry).parksFor("session_lost", strings.TrimSuffix(entry.URL, "/org/team/sse")+"/message")
}

func TestReplicasWithoutAffinityAreNamed(t *testing.T) {
	first, second := mcptest.NewHandler(script{}), mcptest.NewHandler(script{})
	first.Intercept(func(w http.ResponseWriter, r *http.Request, method string) bool {
		if method != "initialize" {
			second.ServeHTTP(w, r)
		}
		return method != "initialize"
	})
	start(t, config.Server{URL: serve(t, first).URL}).parksFor("session_lost", "no session affinity")
}
