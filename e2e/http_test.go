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

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
	"github.com/mcpkeep/mcpkeep/states"
)

// answer has respond take the next so many requests with that method, or with any if it is "*".
func answer(handler *mcptest.Handler, method string, times int32, respond http.HandlerFunc) {
	var taken atomic.Int32
	handler.Intercept(func(w http.ResponseWriter, r *http.Request, got string) bool {
		mine := (got == method || method == "*") && taken.Add(1) <= times
		if mine {
			respond(w, r)
		}
		return mine
	})
}

const always = 1 << 30

func respond(status int, contentType, body string, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", contentType)
		for i := 0; i < len(headers); i += 2 {
			w.Header().Set(headers[i], headers[i+1])
		}
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

func status(code int) http.HandlerFunc { return respond(code, "text/plain", "") }

func TestOneFailedRequestKeepsTheConnection(t *testing.T) {
	const jsonType, streamType = "application/json", "text/event-stream"
	notSent, unknown := mcpkeep.ErrNotSent, mcpkeep.ErrOutcomeUnknown
	bothEras(t, func(t *testing.T, modern bool) {
		entry, handler := remote(t, script{Modern: modern})
		entry.Breaker.Disabled = true
		f := start(t, entry).proven()
		for _, c := range []struct {
			respond http.HandlerFunc
			outcome error
			cause   string
		}{
			{status(400), notSent, "rejected"},
			{respond(400, jsonType, `{"jsonrpc":"2.0","id":1,"error":{"code":-32602,"message":"no"}}`), notSent, "rejected"},
			{status(403), notSent, "forbidden"}, {status(413), notSent, "rejected"},
			{status(429), notSent, "rate_limited"},
			{status(408), unknown, "rejected"}, {status(409), unknown, "rejected"}, {status(422), unknown, "rejected"},
			{status(500), unknown, "http_server_error"}, {status(501), unknown, "http_server_error"}, {status(503), unknown, "http_server_error"},
			{respond(200, "text/html", "<html>"), unknown, "not_mcp"},
			{respond(200, jsonType, `{"jsonrpc":`), unknown, "bad_reply"},
			{respond(200, jsonType, `{"jsonrpc":"2.0","id":"other","result":{}}`), unknown, "bad_reply"},
			{respond(200, jsonType, `{"json`, "Content-Length", "99"), unknown, "connection_broken"},
			{respond(200, streamType, "data: not json\n\n"), unknown, "connection_broken"},
			{func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, unknown, "connection_broken"},
			{respond(303, "", "", "Location", "/elsewhere"), unknown, "redirected"},
		} {
			answer(handler, "tools/call", 1, c.respond)
			fails(t, f.try("write", args{ID: "w"}), c.outcome, c.cause)
			f.text("echo", nil)
		}
		answer(handler, "tools/call", 1, status(202))
		if modern {
			fails(t, f.try("write", args{ID: "w"}), unknown, "bad_reply")
		} else { // the answer might still come on the notification stream
			_, err := f.Call(t.Context(), "mcp__s__write", args{ID: "w"}, mcpkeep.WithTimeout(200*time.Millisecond))
			fails(t, err, unknown, "timeout")
		}
		f.text("echo", nil)
		equal(t, "resent writes", handler.Count("write w"), 0)
		equal(t, "dials", f.status().Dials, 1)
	})
}

func TestDeadlineInTheMiddleOfABodyKeepsTheSession(t *testing.T) {
	entry, handler := remote(t, script{})
	f := start(t, entry).ready()
	ctx, cancel := context.WithCancel(t.Context())
	answer(handler, "tools/call", 1, func(w http.ResponseWriter, r *http.Request) {
		respond(200, "application/json", `{"jsonrpc"`)(w, r)
		_ = http.NewResponseController(w).Flush()
		cancel()
		<-r.Context().Done()
	})
	_, err := f.Call(ctx, "mcp__s__write", nil)
	fails(t, err, mcpkeep.ErrOutcomeUnknown, "cancelled")
	equal(t, "dials", f.proven().status().Dials, 1)
}

func TestLostSessionCostsOneHandshakeAndEachCallRunsOnce(t *testing.T) {
	for _, code := range []int{http.StatusNotFound, http.StatusBadRequest} {
		for _, path := range []string{"/mcp", "/sse"} {
			entry, handler := remote(t, script{})
			handler.LostSession, entry.URL = code, strings.Replace(entry.URL, "/mcp", path, 1)
			f := start(t, entry).proven()
			handler.ForgetSessions()
			concurrently(20, func(i int) {
				if err := f.try("write", args{ID: fmt.Sprint(i)}); err != nil {
					t.Errorf("%d on %s: %v", code, path, err)
				}
			})
			equal(t, "runs", handler.Count("write "), 20)
			equal(t, "handshakes", handler.Count("initialize"), 2)
		}
	}
}

func TestResendHappensAtMostOnce(t *testing.T) {
	entry, handler := remote(t, script{})
	f := start(t, entry).proven()
	var posts atomic.Int32
	answer(handler, "tools/call", always, func(w http.ResponseWriter, _ *http.Request) {
		posts.Add(1)
		w.WriteHeader(http.StatusNotFound)
	})
	fails(t, f.try("write", nil), mcpkeep.ErrNotSent, "session_lost")
	equal(t, "posts", posts.Load(), 2)
}

func TestLostSessionOnResumingAStreamIsNoProof(t *testing.T) {
	entry, handler := remote(t, script{})
	f := start(t, entry).proven()
	answer(handler, "tools/call", 1, func(w http.ResponseWriter, r *http.Request) {
		handler.ForgetSessions()
		respond(200, "text/event-stream", "id: 1\nretry: 1\ndata:\n\n")(w, r)
	})
	fails(t, f.try("write", args{ID: "w"}), mcpkeep.ErrOutcomeUnknown, "session_lost")
	f.proven()
	equal(t, "resent writes", handler.Count("write w"), 0)
}

func TestIdempotencyHeaderDoesNotMakeNetHTTPResend(t *testing.T) {
	entry, handler := remote(t, script{})
	entry.Headers = map[string]string{"Idempotency-Key": "k"}
	f := start(t, entry).proven()
	fails(t, f.try("write", args{ID: "w", Then: "die_once"}), mcpkeep.ErrOutcomeUnknown, "connection_broken")
	equal(t, "runs", handler.Count("write w"), 1)
}

func TestPortClosedThenOpen(t *testing.T) {
	bothEras(t, func(t *testing.T, modern bool) {
		handler := mcptest.NewHandler(script{Modern: modern})
		first := httptest.NewServer(handler)
		retry := config.Retry{Delay: time.Millisecond, ProbeDelay: 50 * time.Millisecond, MaxProbeDelay: 50 * time.Millisecond}
		f := start(t, config.Server{URL: first.URL, Retry: retry}).proven()
		_ = first.Config.Close()
		first.Close()
		f.parksFor("connection_refused", "refused") // without a call
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", first.Listener.Addr().String())
		must(t, err)
		second := &http.Server{Handler: handler}
		go func() { _ = second.Serve(listener) }()
		defer func() { must(t, second.Close()) }()
		f.awaitTool("echo")
		f.proven().close()
	})
}

func TestRetryAfter(t *testing.T) {
	entry, handler := remote(t, script{})
	f := start(t, entry).proven()
	answer(handler, "tools/call", 1, respond(429, "", "", "Retry-After", "1"))
	until := failure(t, f.try("echo", nil), mcpkeep.ErrNotSent, "rate_limited").NextAttempt
	handler.Intercept(func(_ http.ResponseWriter, _ *http.Request, method string) bool {
		if time.Now().Before(until) {
			t.Errorf("%s was sent during Retry-After", method)
		}
		return false
	})
	f.text("echo", nil) // waits
	f.awaitEvent(states.KeepaliveOK)

	answer(handler, "*", always, respond(429, "", "", "Retry-After", time.Now().Add(24*time.Hour).UTC().Format(http.TimeFormat)))
	fails(t, f.try("echo", nil), mcpkeep.ErrNotSent, "rate_limited")
	wait := time.Until(failure(t, f.try("echo", nil), mcpkeep.ErrNotSent, "rate_limited").NextAttempt)
	equal(t, "capped at 10 minutes", wait > 9*time.Minute && wait <= 10*time.Minute, true)
	equal(t, "dials", f.status().Dials, 1)

	dialling := start(t, config.Server{URL: entry.URL, SkipPreflight: true})
	equal(t, "the next dial waits too", time.Until(dialling.reaches(states.Degraded).NextAttempt) > 9*time.Minute, true)
}

func TestBare429OnAKeepaliveKeepsTheConnection(t *testing.T) {
	entry, handler := remote(t, script{})
	f := start(t, entry).proven()
	answer(handler, "*", always, status(429))
	fails(t, f.try("echo", nil), mcpkeep.ErrNotSent, "rate_limited")
	f.awaitEvent(states.KeepaliveFailed)
	equal(t, "state", f.status().State, states.Proven)
}

func TestAuthGrace(t *testing.T) {
	bothEras(t, func(t *testing.T, modern bool) {
		entry, handler := remote(t, script{Modern: modern})
		f := start(t, entry).proven()
		challenge := respond(401, "text/plain", "", "WWW-Authenticate", "Bearer")
		answer(handler, "tools/call", 1, challenge)
		f.text("write", args{ID: "w"})
		equal(t, "runs", handler.Count("write w"), 1)
		contains(t, f.Trace("s"), "suspect [grace]")
		answer(handler, "*", always, challenge)
		fails(t, f.try("write", nil), mcpkeep.ErrNotSent, "unauthorized")
		equal(t, "step", f.parksFor("unauthorized", "401").Step, "auth")
	})
}

func TestDialFailures(t *testing.T) {
	for _, c := range []struct {
		respond http.HandlerFunc
		cause   string
		dials   int
	}{
		{status(401), "unauthorized", 1}, {status(403), "forbidden", 1}, {status(404), "not_mcp", 1},
		{respond(200, "text/html", "<html>"), "not_mcp", 1}, {respond(200, "application/json", `{"ok":true}`), "not_mcp", 1},
		{respond(307, "", "", "Location", "http://127.0.0.2:1/moved"), "redirected", 1},
		{status(503), "http_server_error", 4}, {status(429), "rate_limited", 4},
	} {
		equal(t, c.cause+" dials", start(t, config.Server{URL: serve(t, c.respond).URL}).parksFor(c.cause, "").Dials, c.dials)
	}
}

func TestPreflight(t *testing.T) {
	page := respond(200, "text/html", "<html>")
	site := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			page(w, r)
		} else {
			w.WriteHeader(http.StatusNotImplemented)
		}
	}))
	start(t, config.Server{URL: site.URL}).parksFor("not_mcp", "web page")
	start(t, config.Server{URL: site.URL, SkipPreflight: true}).parksFor("http_server_error", "501")

	entry, handler := remote(t, script{}) // a real endpoint that shows browsers a page
	var visits atomic.Int32
	handler.Intercept(func(w http.ResponseWriter, r *http.Request, _ string) bool {
		browser := strings.Contains(r.Header.Get("Accept"), "html")
		if browser {
			visits.Add(1)
			page(w, r)
		}
		return browser
	})
	start(t, entry).proven().reconnected()
	equal(t, "looks at the page of a server that works", visits.Load(), 0)
}

func TestWithheldStreamHeadersDoNotHoldUpTheDial(t *testing.T) {
	entry, handler := remote(t, script{})
	entry.SkipPreflight = true
	answer(handler, "", always, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }) // GET and DELETE
	start(t, entry).proven()
}

func TestFallbackToSSEIsRemembered(t *testing.T) {
	entry, handler := remote(t, script{})
	entry.URL = strings.Replace(entry.URL, "/mcp", "/sse", 1)
	f := start(t, entry).proven()
	equal(t, "transport", f.status().Transport, config.SSE)
	answer(handler, "tools/call", 1, status(503))
	fails(t, f.try("write", nil), mcpkeep.ErrOutcomeUnknown, "http_server_error")
	equal(t, "dials after a 503", f.proven().status().Dials, 1)
	answer(handler, "server/discover", always, func(http.ResponseWriter, *http.Request) { t.Error("Streamable HTTP was tried again") })
	f.reconnected().close()
	handler.Intercept(nil)
	entry.Transport = config.HTTP
	start(t, entry).parksFor("not_mcp", "405")
}

func TestCredentialsStayWithTheirOrigin(t *testing.T) {
	handler := mcptest.NewHandler(script{})
	var strayed, arrived atomic.Int32
	other := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if arrived.Add(1); r.Header.Get("X-Key") != "" || r.Header.Get("X-User") != "" {
			strayed.Add(1)
		}
		w.WriteHeader(http.StatusForbidden)
	}))
	mux := http.NewServeMux()
	mux.Handle("/old", http.RedirectHandler("/mcp", http.StatusTemporaryRedirect))
	mux.Handle("/away", http.RedirectHandler(other.URL+"/mcp?key=hidden", http.StatusTemporaryRedirect))
	mux.HandleFunc("/events", func(w http.ResponseWriter, r *http.Request) {
		respond(200, "text/event-stream", "event: endpoint\ndata: "+other.URL+"/message\n\n")(w, r)
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	mux.HandleFunc("/mcp", func(w http.ResponseWriter, r *http.Request) {
		equal(t, "headers", r.Header.Get("X-Key")+" "+r.Header.Get("X-User"), "k work")
		handler.ServeHTTP(w, r)
	})
	home := serve(t, mux)
	at := func(path string, transport config.Transport) *fixture {
		return start(t, config.Server{URL: home.URL + path, Transport: transport, Headers: map[string]string{"x-key": "k"},
			IdentityHeader: config.IdentityHeader{Name: "X-User", FromProfile: true}}, func(o *mcpkeep.Options) { o.Profile = "work" })
	}
	at("/old", "").proven()
	at("/away", "").parksFor("redirected", other.URL+"/mcp;")
	equal(t, "requests that followed the redirect", arrived.Load(), 0)
	at("/events", config.SSE).parksFor("forbidden", "")
	equal(t, "requests to the named endpoint", arrived.Load(), 1)
	equal(t, "credentials that went with them", strayed.Load(), 0)
}

func TestSecretsEchoedByAServerAreRedacted(t *testing.T) {
	entry, handler := remote(t, script{})
	entry.URL, entry.Headers = entry.URL+"?access=in-the-url-1", map[string]string{"Authorization": "Bearer plainword"}
	f := start(t, entry).proven()
	own := f.try("echo", args{Then: "rpc_error", Size: 1, Text: "bad plainword"})
	answer(handler, "*", always, respond(401, "text/plain", "plainword and in-the-url-1 are wrong"))
	refused := f.try("echo", nil)
	all := fmt.Sprintf("%+v", f.parksFor("unauthorized", "are wrong"))
	var walk func(error)
	walk = func(err error) {
		if err != nil {
			all += err.Error()
			walk(errors.Unwrap(err))
		}
	}
	for _, err := range []error{own, refused} {
		detail, _ := errors.AsType[*mcpkeep.Error](err)
		for _, inner := range detail.Unwrap() {
			walk(inner)
		}
	}
	if f.close(); strings.Contains(all+f.log.String(), "plainword") || strings.Contains(all+f.log.String(), "in-the-url-1") {
		t.Error(all, f.log)
	}
}

func TestResolverIsAskedOncePerDial(t *testing.T) {
	first, _ := remote(t, script{})
	second, _ := remote(t, script{Modern: true})
	var asked atomic.Int32
	f := start(t, first, func(o *mcpkeep.Options) {
		o.Resolve = func(_ context.Context, _ string, s config.Server) (config.Server, error) {
			if asked.Add(1) > 1 {
				s.URL = second.URL
			}
			return s, nil
		}
	}).proven()
	before, after := f.status(), f.reconnected().status()
	if asked.Load() != 2 || len(before.Identity) != 64 || after.Identity == before.Identity || after.Protocol != modernVersion {
		t.Errorf("asked %d times: %+v, then %+v", asked.Load(), before, after)
	}
}

func TestProxyVariablesAreHonoured(t *testing.T) {
	handler := mcptest.NewHandler(script{})
	proxy := serve(t, handler) // a proxy gets absolute URLs, and this one answers them itself
	host := hostProcess(t, config.Server{URL: "http://behind-the-proxy.invalid/mcp"}, "", 1)
	host.Env = append(host.Env, "HTTP_PROXY="+proxy.URL, "http_proxy="+proxy.URL, "NO_PROXY=", "no_proxy=")
	if out, err := host.CombinedOutput(); err != nil || handler.Count("tools/call") != 1 {
		t.Errorf("%v: %s", err, out)
	}
}

func TestQueuedCallsObeyRetryAfter(t *testing.T) {
	entry, handler := remote(t, script{})
	entry.MaxConcurrentCalls = 1
	f := start(t, entry).proven()
	var posts atomic.Int32
	answer(handler, "tools/call", always, func(w http.ResponseWriter, r *http.Request) {
		posts.Add(1)
		respond(429, "", "", "Retry-After", "60")(w, r)
	})
	concurrently(8, func(int) { fails(t, f.try("write", nil), mcpkeep.ErrNotSent, "rate_limited") })
	equal(t, "posts", posts.Load(), 1)
}

func TestListenStreamSurvivesAnErrorOnReopening(t *testing.T) {
	entry, handler := remote(t, script{Modern: true})
	f := start(t, entry).ready()
	answer(handler, "subscriptions/listen", 1, respond(400, "application/json", `{"jsonrpc":"2.0","id":1,"error":{"code":-32603,"message":"starting"}}`))
	handler.AddTool("later", false)
	handler.Kill()
	f.awaitTool("later")
}
