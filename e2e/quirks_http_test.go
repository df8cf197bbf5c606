package e2e

import (
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// An httpHabit answers some of an oddServer's requests in its place.
type httpHabit func(s *oddServer, w http.ResponseWriter, r *http.Request, m heard) (answered bool)

func (h httpHabit) server() *oddServer {
	s := newOddServer()
	s.intercept = func(w http.ResponseWriter, r *http.Request, m heard) bool { return h(s, w, r, m) }
	return s
}

// sendsReplies has every request's proper reply sent in some other way.
func sendsReplies(send func(s *oddServer, w http.ResponseWriter, reply string)) httpHabit {
	return func(s *oddServer, w http.ResponseWriter, _ *http.Request, m heard) bool {
		if m.ID != nil {
			send(s, w, s.reply(m))
		}
		return m.ID != nil
	}
}

// labels has replies sent with one header changed, or without it if there is no value.
func labels(format, header string, value ...string) httpHabit {
	return sendsReplies(func(_ *oddServer, w http.ResponseWriter, reply string) {
		w.Header().Set("Content-Type", "application/json")
		w.Header()[header] = value
		fmt.Fprintf(w, format, reply)
	})
}

// refuses has a method of JSON-RPC or of HTTP answered with a status, or never if that is 0.
func refuses(method string, status int) httpHabit {
	return func(_ *oddServer, w http.ResponseWriter, r *http.Request, m heard) bool {
		switch {
		case m.Method != method && r.Method != method:
			return false
		case status == 0:
			<-r.Context().Done()
		default:
			w.WriteHeader(status)
		}
		return true
	}
}

// isSticky is a load balancer, which finds the session only by its cookie.
func isSticky(_ *oddServer, w http.ResponseWriter, r *http.Request, m heard) bool {
	opens := m.Method == "initialize" && r.URL.Path != "/message" || m.Method == "server/discover" || r.URL.Path == "/sse"
	if opens {
		w.Header().Set("Set-Cookie", "route=b2")
		return false
	}
	_, err := r.Cookie("route")
	if err != nil {
		w.WriteHeader(http.StatusNotFound)
	}
	return err != nil
}

func repliesOnTheStream(s *oddServer, w http.ResponseWriter, _ *http.Request, m heard) bool {
	if m.ID == nil || m.Method == "server/discover" {
		return false
	}
	s.unasked <- s.reply(m)
	http.Error(w, "Accepted", http.StatusAccepted)
	return true
}

func zips(_ *oddServer, w http.ResponseWriter, reply string) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Encoding", "gzip")
	zipper := gzip.NewWriter(w)
	_, _ = io.WriteString(zipper, reply)
	_ = zipper.Close()
}

func opensWith(events string) httpHabit {
	return func(s *oddServer, w http.ResponseWriter, r *http.Request, _ heard) bool {
		if r.Method == http.MethodGet {
			s.stream(w, r, events)
		}
		return r.Method == http.MethodGet
	}
}

func TestOddHTTPServersWork(t *testing.T) {
	const initialized, probe, event = "notifications/initialized", "server/discover", "data: %s\n\n"
	const endpoint = "event: endpoint\ndata: /message\n\n"
	streamable, sse, both := []string{viaJSON}, []string{viaSSE}, []string{viaJSON, viaSSE}
	for name, c := range map[string]struct {
		habit     httpHabit
		ways      []string
		tolerated jsonrpc.Deviations
	}{
		"gzip":                  {sendsReplies(zips), streamable, 0},
		"a charset as encoding": {labels("%s", "Content-Encoding", "UTF-8"), streamable, jsonrpc.NoContentType},
		"JSON of no type":       {labels("%s", "Content-Type"), streamable, jsonrpc.NoContentType},
		"JSON as text":          {labels("\n%s", "Content-Type", "text/plain"), streamable, jsonrpc.NoContentType},
		"JSON as a page":        {labels("%s", "Content-Type", "text/html"), streamable, jsonrpc.NoContentType},
		"JSON as events":        {labels("%s", "Content-Type", "text/event-stream"), streamable, jsonrpc.NoContentType},
		"events of no type":     {labels(event, "Content-Type"), streamable, jsonrpc.NoContentType},
		"events as JSON":        {labels(event, "Content-Type", "application/json"), streamable, jsonrpc.TextBeside},
		"replies on the GET":    {repliesOnTheStream, streamable, jsonrpc.ReplyElsewhere},
		"a sticky cookie":       {isSticky, both, 0},
		"a silent GET":          {refuses(http.MethodGet, 0), streamable, 0},
		"401 to the GET":        {refuses(http.MethodGet, 401), streamable, 0},
		"404 to the GET":        {refuses(http.MethodGet, 404), streamable, 0},
		"500 to the GET":        {refuses(http.MethodGet, 500), streamable, 0},
		"401 to the probe":      {refuses(probe, 401), streamable, jsonrpc.ProbeUnauthorized},
		"403 to the probe":      {refuses(probe, 403), streamable, 0},
		"404 to the probe":      {refuses(probe, 404), streamable, 0},
		"500 to the probe":      {refuses(probe, 500), streamable, 0},
		"202 to the probe":      {refuses(probe, 202), streamable, 0},
		"200 to initialized":    {refuses(initialized, 200), both, 0},
		"404 to initialized":    {refuses(initialized, 404), both, jsonrpc.InitializedRefused},
		"422 to initialized":    {refuses(initialized, 422), both, jsonrpc.InitializedRefused},
		"500 to initialized":    {refuses(initialized, 500), both, jsonrpc.InitializedRefused},

		"a comment first":     {opensWith(": welcome\n\n" + endpoint), sse, 0},
		"a ping first":        {opensWith("event: ping\ndata: 1\n\nretry: 5\n\n" + endpoint), sse, 0},
		"a message first":     {opensWith(eventOf(listChanged) + endpoint), sse, 0},
		"a relative address":  {opensWith("event:endpoint\r\ndata:message?id=1\r\n\r\n"), sse, 0},
		"replies in the POST": {labels("%s", "Content-Type", "application/json"), sse, jsonrpc.ReplyElsewhere},
		"events in the POST":  {labels(event, "Content-Type", "text/event-stream"), sse, jsonrpc.ReplyElsewhere},
	} {
		overEach(t, name, c.ways, func(t *testing.T, way string) {
			server := c.habit.server()
			start(t, server.entry(t, way)).works(c.tolerated)
			equal(t, "runs", len(server.got("echo")), 1)
		})
	}
}

func TestANoticeThatIsNeverAnsweredDoesNotFailTheDial(t *testing.T) {
	overEach(t, "initialized", []string{viaJSON, viaSSE}, func(t *testing.T, way string) {
		server := refuses("notifications/initialized", 0).server()
		brief := waits(func(w *timing.Waits) { w.StreamBlock = 500 * time.Millisecond })
		start(t, server.entry(t, way), brief).works(jsonrpc.InitializedRefused)
	})
}

func TestAnEncodingThatWasNotAskedForIsNamed(t *testing.T) {
	for _, encoding := range []string{"br", "zstd"} {
		packed := labels("\x28\xb5\x2f\xfd%.0s", "Content-Encoding", encoding)
		overEach(t, encoding+" always", []string{viaJSON}, func(t *testing.T, way string) {
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			contains(t, fmt.Sprint(start(t, packed.server().entry(t, way)).WaitReady(ctx)), `"`+encoding+`"`)
		})
		overEach(t, encoding+" for one call", []string{viaJSON}, func(t *testing.T, way string) {
			server := httpHabit(func(s *oddServer, w http.ResponseWriter, r *http.Request, m heard) bool {
				return m.Params.Name == "write" && packed(s, w, r, m)
			}).server()
			f := start(t, server.entry(t, way))
			_, err := f.write(resultReply(saysHi))
			failsAfterRunning(t, err, `"`+encoding+`"`)
			f.works(0)
			equal(t, "runs", len(server.got("write")), 1)
		})
	}
}

func TestARedirectToPlainHTTPIsFollowedOverTLS(t *testing.T) {
	var plainRequests atomic.Int32
	plain := serve(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { plainRequests.Add(1) }))
	behindProxy := func(status int) (config.Server, *oddServer) {
		server := httpHabit(func(_ *oddServer, w http.ResponseWriter, r *http.Request, _ heard) bool {
			if r.URL.Path == "/mcp" {
				http.Redirect(w, r, plain.URL+"/mcp/", status)
			}
			return r.URL.Path == "/mcp"
		}).server()
		proxy := httptest.NewTLSServer(server)
		t.Cleanup(proxy.Close)
		return config.Server{URL: proxy.URL + "/mcp", TLS: config.TLS{Insecure: true}}, server
	}
	for _, status := range []int{http.StatusTemporaryRedirect, http.StatusPermanentRedirect} {
		entry, server := behindProxy(status)
		start(t, entry).works(jsonrpc.InsecureRedirect)
		equal(t, "runs", len(server.got("echo")), 1)
	}
	entry, _ := behindProxy(http.StatusMovedPermanently)
	start(t, entry).parksFor("redirected", entry.URL+"/")
	equal(t, "requests without TLS", plainRequests.Load(), 0)
}

func TestAServerThatServesOneRequestAtATimeLosesItsStream(t *testing.T) {
	server := newOddServer()
	turn := make(chan struct{}, 1)
	single := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		turn <- struct{}{}
		defer func() { <-turn }()
		server.ServeHTTP(w, r)
	}))
	brief := waits(func(w *timing.Waits) { w.StreamBlock, w.StreamHead = time.Second, patience })
	f := start(t, config.Server{URL: single.URL}, brief).ready()
	eventually(t, "the deviation", func() bool { return len(f.status().Tolerated) > 0 })
	f.works(jsonrpc.StreamBlocks)
	equal(t, "runs", len(server.got("echo")), 1)
}

// The POST has no response at all, so only the other stream can end the call.
func TestWordOnTheStreamEndsACallWhosePOSTHangs(t *testing.T) {
	habit := httpHabit(func(s *oddServer, _ http.ResponseWriter, r *http.Request, m heard) bool {
		if m.Params.Name == "write" {
			s.unasked <- s.reply(m)
			<-r.Context().Done()
		}
		return m.Params.Name == "write"
	})
	overEach(t, "a cancellation", []string{viaJSON, viaSSE}, func(t *testing.T, way string) {
		f := start(t, habit.server().entry(t, way))
		_, err := f.write(cancellation)
		failsAfterRunning(t, err, "locked")
		f.works(jsonrpc.CancelledByServer)
	})
	overEach(t, "the reply", []string{viaJSON, viaSSE}, func(t *testing.T, way string) {
		f := start(t, habit.server().entry(t, way))
		_, err := f.write(resultReply(saysHi))
		must(t, err)
	})
	overEach(t, "the reply, after many proper ones", []string{viaJSON, viaSSE}, func(t *testing.T, way string) {
		f := start(t, habit.server().entry(t, way)).ready()
		for range 200 {
			equal(t, "a proper reply", f.text("echo", nil), "hi")
		}
		_, err := f.write(resultReply(saysHi))
		must(t, err)
	})
}

func TestAReplyThatIsTooLargeCostsOnlyItsCall(t *testing.T) {
	const limit = 8 << 10
	overEach(t, "one reply", everyWay, func(t *testing.T, way string) {
		server := newOddServer()
		server.habit = func(m heard) string {
			return strings.Replace(properReply(m), "$FILLER", strings.Repeat("x", 2*limit), 1)
		}
		entry := server.entry(t, way)
		entry.MaxMessageBytes = limit
		f := start(t, entry)
		_, err := f.write(resultReply(`{"content":"$FILLER"}`))
		failsAfterRunning(t, err, "max_message_bytes")
		f.works(0)
	})
}

func TestAnAcceptedCallWithNoStreamToAnswerOnFailsAtOnce(t *testing.T) {
	server := refuses(http.MethodGet, http.StatusMethodNotAllowed).server()
	f := start(t, server.entry(t, viaJSON))
	_, err := f.write("")
	failsAfterRunning(t, err, "no stream")
	f.works(0)
	equal(t, "runs", len(server.got("write")), 1)
}

func TestAnEventThatIsCutShortIsAskedForAgain(t *testing.T) {
	var reply atomic.Value
	server := httpHabit(func(s *oddServer, w http.ResponseWriter, r *http.Request, m heard) bool {
		switch {
		case m.Params.Name == "write":
			reply.Store(s.reply(m))
			sendEvents(w, "id: 1\ndata:\n\nid: 2\ndata: {\"jsonrpc\":")
		case r.Header.Get("Last-Event-ID") == "1":
			sendEvents(w, fmt.Sprintf("id: 2\ndata: %s\n\n", reply.Load()))
		default:
			return false
		}
		return true
	}).server()
	_, err := start(t, server.entry(t, viaJSON)).write(resultReply(saysHi))
	must(t, err)
	equal(t, "runs", len(server.got("write")), 1)
}

func TestAnEndpointOnAnotherOriginNeverGetsTheKey(t *testing.T) {
	var requests, secrets atomic.Int32
	other := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		if strings.Contains(fmt.Sprint(r.Header, r.URL), "sesame") {
			secrets.Add(1)
		}
		w.WriteHeader(http.StatusUnauthorized)
	}))
	startNaming := func(postStatus int) *fixture {
		names := opensWith("event: endpoint\ndata: " + other.URL + "/message\n\n")
		entry := httpHabit(func(s *oddServer, w http.ResponseWriter, r *http.Request, m heard) bool {
			w.Header().Set("Set-Cookie", "route=sesame")
			return names(s, w, r, m) || postStatus != 0 && refuses(http.MethodPost, postStatus)(s, w, r, m)
		}).server().entry(t, viaSSE)
		entry.URL += "?key=sesame"
		entry.Headers = map[string]string{"X-Key": "sesame"}
		return start(t, entry)
	}
	startNaming(0).works(jsonrpc.ForeignEndpoint)
	equal(t, "requests to the other origin", requests.Load(), 0)

	f := startNaming(http.StatusNotFound)
	eventually(t, "an error that names the other origin", func() bool {
		return strings.Contains(f.status().Error, other.URL)
	})
	equal(t, "requests to it with a secret", secrets.Load(), 0)
}

func TestACookieThatTheServerQuotesIsMasked(t *testing.T) {
	const session = "0f3a9c17d2b84e65"
	quotes := httpHabit(func(_ *oddServer, w http.ResponseWriter, _ *http.Request, m heard) bool {
		w.Header().Set("Set-Cookie", "sid="+session)
		if m.Method == "tools/call" {
			http.Error(w, "nobody is "+session, http.StatusInternalServerError)
		}
		return m.Method == "tools/call"
	})
	err := start(t, quotes.server().entry(t, viaJSON)).try("echo", nil)
	if shown := fmt.Sprint(err); !strings.Contains(shown, "nobody is [redacted]") {
		t.Error(shown)
	}
}
