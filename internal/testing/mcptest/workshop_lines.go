package mcptest

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
)

// Cut ends every connection and session, as a restart does. The jobs stay.
func (w *Workshop) Cut() {
	w.locked(func() {
		clear(w.sessions)
		clear(w.watches)
	})
	w.CutLines()
}

// CutLines ends every connection, as a network does. An HTTP session outlives that.
func (w *Workshop) CutLines() {
	var lines []*workLine
	w.locked(func() { lines = slices.Collect(maps.Keys(w.lines)) })
	for _, line := range lines {
		line.cut()
	}
}

// SetDown has new connections end at once, or no longer.
func (w *Workshop) SetDown(down bool) { w.locked(func() { w.down = down }) }

// ForgetSessions is a restart that the client's sockets survive. An old session then gets this status.
func (w *Workshop) ForgetSessions(status int) {
	w.locked(func() {
		clear(w.sessions)
		w.lostSession = status
	})
}

// open returns a line whose messages are written in order, and never hold up their sender for long.
// drain writes them until the line ends, or until idle is closed and none is left.
func (w *Workshop) open(parent context.Context) (line *workLine, drain func(func(string), <-chan struct{})) {
	const backlog = 4096
	ctx, cut := context.WithCancel(parent)
	queue := make(chan string, backlog)
	line = &workLine{Context: ctx, cut: cut, send: func(message string) {
		select {
		case queue <- message:
		case <-ctx.Done():
		}
	}}
	w.locked(func() {
		w.lines[line] = struct{}{}
		if w.down {
			cut()
		}
	})
	return line, func(write func(string), idle <-chan struct{}) {
		defer w.locked(func() { delete(w.lines, line) })
		for ctx.Err() == nil {
			select {
			case message := <-queue:
				write(message)
			case <-ctx.Done():
			case <-idle:
				if len(queue) == 0 {
					return
				}
			}
		}
	}
}

// ServeConn speaks in lines, as over stdio, until the connection ends.
func (w *Workshop) ServeConn(conn net.Conn) {
	line, drain := w.open(context.Background())
	session := &workSession{stream: line}
	context.AfterFunc(line, func() { _ = conn.Close() })
	var work sync.WaitGroup
	work.Go(func() { drain(func(message string) { fmt.Fprintln(conn, message) }, nil) })
	for in := bufio.NewReader(conn); line.Err() == nil; {
		message, err := in.ReadBytes('\n')
		if err != nil {
			break
		}
		work.Go(func() { w.handle(line, session, message) })
	}
	line.cut()
	work.Wait()
}

// ServeHTTP speaks Streamable HTTP, and the older SSE transport at /sse.
func (w *Workshop) ServeHTTP(out http.ResponseWriter, r *http.Request) {
	message, _ := io.ReadAll(r.Body)
	method := rawjson.TextAt(message, "method")
	id := r.Header.Get("Mcp-Session-Id") + r.URL.Query().Get("session")
	var session *workSession
	var down bool
	var lostSession int
	w.locked(func() { session, down, lostSession = w.sessions[id], w.down, w.lostSession })
	isMisrouted := w.Modern && strings.HasPrefix(method, "tasks/") &&
		r.Header.Get("Mcp-Name") != rawjson.TextAt(message, "params", "taskId")
	switch {
	case down:
		panic(http.ErrAbortHandler)
	case isMisrouted:
		http.Error(out, "Mcp-Name is not the task's id", http.StatusBadRequest)
	case r.URL.Path == "/sse":
		session = &workSession{}
		endpoint := "event: endpoint\ndata: /message?session=" + w.admit(session) + "\n\n"
		w.serveStream(out, r, session, endpoint)
	case w.Modern || method == "server/discover":
		w.serveRequest(out, r, &workSession{}, message)
	case method == "initialize" && session == nil:
		session = &workSession{}
		out.Header().Set("Mcp-Session-Id", w.admit(session))
		w.serveRequest(out, r, session, message)
	case session == nil:
		out.Header().Set("Content-Type", "application/json")
		out.WriteHeader(cmp.Or(lostSession, http.StatusNotFound))
		fmt.Fprintf(out, `{"jsonrpc":"2.0","id":null,%s}`, Refusal(-32000, "no valid session"))
	case r.URL.Path == "/message":
		out.WriteHeader(http.StatusAccepted)
		w.locked(func() { go w.handle(session.stream, session, message) })
	case r.Method == http.MethodGet:
		w.serveStream(out, r, session, ": open\n\n")
	default:
		w.serveRequest(out, r, session, message)
	}
}

func (w *Workshop) admit(session *workSession) (id string) {
	id = rand.Text()
	w.locked(func() { w.sessions[id] = session })
	return id
}

func (w *Workshop) serveStream(out http.ResponseWriter, r *http.Request, session *workSession, opening string) {
	line, drain := w.open(r.Context())
	w.locked(func() { session.stream = line })
	writeEvents(out, opening)
	drain(func(message string) { writeEvents(out, "data: "+message+"\n\n") }, nil)
	panic(http.ErrAbortHandler)
}

func (w *Workshop) serveRequest(out http.ResponseWriter, r *http.Request, session *workSession, message []byte) {
	if rawjson.Get(message, "id") == nil || rawjson.Get(message, "method") == nil {
		w.handle(nil, session, message)
		out.WriteHeader(http.StatusAccepted)
		return
	}
	line, drain := w.open(r.Context())
	defer line.cut()
	handled := make(chan struct{})
	go func() {
		defer close(handled)
		w.handle(line, session, message)
	}()
	drain(func(message string) { writeEvents(out, "data: "+message+"\n\n") }, handled)
	if line.Err() != nil {
		panic(http.ErrAbortHandler)
	}
}

func writeEvents(out http.ResponseWriter, text string) {
	out.Header().Set("Content-Type", "text/event-stream")
	_, _ = io.WriteString(out, text)
	_ = http.NewResponseController(out).Flush()
}
