package mcptest

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
)

// Workshop is a server with tasks, subscriptions and questions, which a test steers by hand. It speaks one
// era. Its tasks outlive its connections, and its subscriptions do not.
//
// Its tools are echo, roots (which asks for them), tick (which reports progress each second, for as many
// seconds as its argument size says) and job, which always runs as a task. mu guards all but Modern.
type Workshop struct {
	Modern bool

	mu        sync.Mutex
	heard     []Heard
	overrides map[string]Override
	jobs      map[string]*job
	lines     map[*workLine]struct{}
	watches   map[*watch]struct{}
	sessions  map[string]*workSession
	// waiting holds a channel for the answer to each request of the server's own.
	waiting map[string]chan json.RawMessage
	lastID  int
	down    bool
	// lostSession is the HTTP status for a session that it does not know.
	lostSession int
	// roots are those that it has asked for by itself, which it does if rootsDelay is set.
	roots      string
	rootsDelay time.Duration
}

// Heard is a request or notification that a workshop got.
type Heard struct {
	Method string
	Params json.RawMessage
	At     time.Time

	id json.RawMessage
}

// Override may return a response in the workshop's place, made by Success or Refusal, or else Silence.
// With "" the workshop answers as usual.
type Override func(Heard) string

// Silence leaves a request unanswered.
const Silence = "silence"

// Success is a response with this result.
func Success(result string) string { return `"result":` + result }

// Refusal is a response with this error.
func Refusal(code int, message string) string {
	return fmt.Sprintf(`"error":{"code":%d,"message":%s}`, code, rawjson.Quote(message))
}

// NewWorkshop returns one that speaks protocol 2026-07-28, or else 2025-11-25.
func NewWorkshop(modern bool) *Workshop {
	return &Workshop{
		Modern: modern, overrides: map[string]Override{}, jobs: map[string]*job{}, lines: map[*workLine]struct{}{},
		watches: map[*watch]struct{}{}, sessions: map[string]*workSession{}, waiting: map[string]chan json.RawMessage{},
	}
}

// A workLine is a connection, or one HTTP exchange.
type workLine struct {
	context.Context
	cut  func()
	send func(message string)
}

// A workSession is what one client has set up. Its stream is where it hears what it did not ask for.
type workSession struct{ stream *workLine }

// A watch is one subscription. It has a listen's id and line in the modern era.
type watch struct {
	uri     string
	session *workSession
	id      string
	line    *workLine
}

func (w *Workshop) locked(work func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	work()
}

// Override sets what is asked first about a method. Nil removes it.
func (w *Workshop) Override(method string, override Override) {
	w.locked(func() { w.overrides[method] = override })
}

// Heard returns the messages with this method, so far.
func (w *Workshop) Heard(method string) []Heard {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(w.heard), func(h Heard) bool { return h.Method != method })
}

// TakeRootsIn has a legacy server ask for its roots unprompted, over stdio, and be this slow to use them.
func (w *Workshop) TakeRootsIn(delay time.Duration) { w.locked(func() { w.rootsDelay = delay }) }

// Roots returns those that TakeRootsIn has brought.
func (w *Workshop) Roots() (roots string) {
	w.locked(func() { roots = w.roots })
	return roots
}

func (w *Workshop) takeInRoots(line *workLine) {
	var delay time.Duration
	w.locked(func() { delay = w.rootsDelay })
	if delay == 0 {
		return
	}
	roots := w.request(line, `"method":"roots/list"`)
	time.Sleep(delay)
	w.locked(func() { w.roots = string(roots) })
}

// Watched returns how many subscriptions to a URI an update would reach.
func (w *Workshop) Watched(uri string) int { return len(w.linesWatching(uri)) }

// Update tells those who subscribed to a URI that it, or another beneath it, has changed.
func (w *Workshop) Update(subscribed, updated string) {
	for _, line := range w.linesWatching(subscribed) {
		line.notify("notifications/resources/updated", fmt.Sprintf(`{"uri":%q}`, updated))
	}
}

func (w *Workshop) linesWatching(uri string) (lines []*workLine) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for watch := range w.watches {
		line := cmp.Or(watch.line, watch.session.stream)
		if watch.uri == uri && line != nil && line.Err() == nil {
			lines = append(lines, line)
		}
	}
	return lines
}

func (l *workLine) notify(method, params string) {
	l.send(fmt.Sprintf(`{"jsonrpc":"2.0","method":%q,"params":%s}`, method, params))
}

// handle deals with one message, and returns once it has been answered.
func (w *Workshop) handle(line *workLine, session *workSession, message []byte) {
	h := Heard{
		Method: rawjson.TextAt(message, "method"), Params: rawjson.Get(message, "params"),
		At: time.Now(), id: rawjson.Get(message, "id"),
	}
	var override Override
	var asker chan json.RawMessage
	w.locked(func() {
		w.heard = append(w.heard, h)
		override, asker = w.overrides[h.Method], w.waiting[string(h.id)]
	})
	response := ""
	switch {
	case h.Method == "" && asker != nil:
		asker <- rawjson.Get(message, "result")
		return
	case h.Method == "notifications/cancelled":
		id := string(rawjson.Get(h.Params, "requestId"))
		w.unwatch(func(watch *watch) bool { return watch.session == session && watch.id == id })
		return
	case h.Method == "notifications/initialized", h.Method == "notifications/roots/list_changed":
		w.takeInRoots(line)
		return
	case h.id == nil || h.Method == "":
		return
	case override != nil:
		response = override(h)
	}
	if response == "" {
		response = w.respond(line, session, h)
	}
	if response == Silence {
		<-line.Done()
		return
	}
	line.send(fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,%s}`, h.id, response))
}

const (
	workshopOffers = `"tools":{},"prompts":{},"logging":{},"resources":{"subscribe":true}`
	workshopTools  = `{"tools":[
		{"name":"echo","inputSchema":{"type":"object"},"annotations":{"readOnlyHint":true}},
		{"name":"roots","inputSchema":{"type":"object"}},
		{"name":"tick","inputSchema":{"type":"object"}},
		{"name":"job","inputSchema":{"type":"object"},"execution":{"taskSupport":"required"}}]}`
)

func (w *Workshop) respond(line *workLine, session *workSession, h Heard) string {
	uri := rawjson.TextAt(h.Params, "uri")
	switch method := h.Method; {
	case method == "initialize" && !w.Modern:
		return Success(`{"protocolVersion":"2025-11-25","serverInfo":{"name":"workshop","version":"1"},` +
			`"capabilities":{` + workshopOffers + `,"tasks":{"cancel":{},"requests":{"tools":{"call":{}}}}}}`)
	case method == "server/discover" && w.Modern:
		return Success(`{"resultType":"complete","supportedVersions":["2026-07-28"],` +
			`"capabilities":{` + workshopOffers + `,"extensions":{"` + tasksExtension + `":{}}}}`)
	case method == "ping", method == "logging/setLevel" && !w.Modern:
		return Success(`{}`)
	case method == "tools/list":
		tools, _ := rawjson.Encode(json.RawMessage(workshopTools))
		return Success(string(tools))
	case method == "tools/call":
		return w.callTool(line, h)
	case method == "resources/subscribe" && !w.Modern:
		w.unwatch(func(watch *watch) bool { return watch.session == session && watch.uri == uri })
		w.locked(func() { w.watches[&watch{uri: uri, session: session}] = struct{}{} })
		return Success(`{}`)
	case method == "resources/unsubscribe" && !w.Modern:
		w.unwatch(func(watch *watch) bool { return watch.session == session && watch.uri == uri })
		return Success(`{}`)
	case method == "subscriptions/listen" && w.Modern:
		w.listen(line, session, h)
		return Silence
	case slices.Contains([]string{"tasks/get", "tasks/result", "tasks/update", "tasks/cancel"}, method):
		return w.serveJob(line, h)
	}
	return Refusal(-32601, "no such method")
}

func (w *Workshop) listen(line *workLine, session *workSession, h Heard) {
	filter := rawjson.Get(h.Params, "notifications")
	rawjson.Elements(rawjson.Get(filter, "resourceSubscriptions"), func(quoted []byte) {
		uri, _ := rawjson.Text(quoted)
		w.locked(func() { w.watches[&watch{uri, session, string(h.id), line}] = struct{}{} })
	})
	line.notify("notifications/subscriptions/acknowledged",
		fmt.Sprintf(`{"_meta":{"io.modelcontextprotocol/subscriptionId":%s},"notifications":%s}`, h.id, filter))
}

func (w *Workshop) unwatch(matches func(*watch) bool) {
	w.locked(func() { maps.DeleteFunc(w.watches, func(watch *watch, _ struct{}) bool { return matches(watch) }) })
}

func saying(text string) string {
	return `{"content":[{"type":"text","text":` + string(rawjson.Quote(text)) + `}]}`
}

func (w *Workshop) callTool(line *workLine, h Heard) string {
	switch rawjson.TextAt(h.Params, "name") {
	case "job":
		return w.startJob(h)
	case "tick":
		return tick(line, h)
	case "roots":
		const question = `"method":"roots/list","params":{}`
		roots := rawjson.Get(h.Params, "inputResponses", "roots")
		if roots == nil && w.Modern {
			return Success(`{"resultType":"input_required","inputRequests":{"roots":{` + question + `}}}`)
		}
		if roots == nil {
			roots = w.request(line, question)
		}
		return Success(saying(string(roots)))
	}
	return Success(saying(rawjson.TextAt(h.Params, "arguments", "text")))
}

func tick(line *workLine, h Heard) string {
	seconds, _ := strconv.Atoi(string(rawjson.Get(h.Params, "arguments", "size")))
	for i := range seconds {
		select {
		case <-time.After(time.Second):
		case <-line.Done():
			return Silence
		}
		if token := rawjson.Get(h.Params, "_meta", "progressToken"); token != nil {
			line.notify("notifications/progress", fmt.Sprintf(`{"progressToken":%s,"progress":%d}`, token, i+1))
		}
	}
	return Success(saying("ticked"))
}

// request asks the client, as a legacy server does. It returns nil for an error, or if the line ends.
func (w *Workshop) request(line *workLine, members string) json.RawMessage {
	answer := make(chan json.RawMessage, 1)
	var id string
	w.locked(func() {
		w.lastID++
		id = fmt.Sprintf(`"q%d"`, w.lastID)
		w.waiting[id] = answer
	})
	line.send(fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,%s}`, id, members))
	select {
	case result := <-answer:
		return result
	case <-line.Done():
		return nil
	}
}
