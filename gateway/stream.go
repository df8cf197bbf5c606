package gateway

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"
)

const (
	// writeWait bounds one write, so that a client that has stopped reading is dropped.
	writeWait = time.Minute
	// keepaliveInterval keeps the clients' and the proxies' idle timeouts from cutting a long call.
	keepaliveInterval = 15 * time.Second
)

// A response is the answer to one POST. It is plain JSON, unless something must be sent first and makes it
// a stream. Only the handler's goroutine writes; the others hand it their messages.
type response struct {
	events
	client *client
	// sent takes the messages whose senders wait, and offered the others.
	sent    chan []byte
	offered *queue
	// gone is closed when the handler has returned.
	gone chan struct{}
}

func newResponse(w http.ResponseWriter, c *client) *response {
	return &response{events: events{w: w}, client: c, sent: make(chan []byte), offered: newQueue(), gone: make(chan struct{})}
}

// send waits for the handler. What comes too late for the response goes to the session's own stream.
func (r *response) send(line []byte) {
	select {
	case r.sent <- line:
	case <-r.gone:
		r.client.send(line)
	}
}

// offer ends the request of a client that has fallen behind, which then knows that it has missed something.
func (r *response) offer(line []byte) {
	if dropped := r.offered.push(line, queuedBytes); dropped {
		r.client.close()
	}
}

// serve runs a request, or a batch, on another goroutine, and writes what comes of it.
func (r *response) serve(ctx context.Context, request *message, run func() reply) {
	replied := make(chan reply)
	work := func() {
		final := run()
		select {
		case replied <- final:
		case <-r.gone:
			final.written()
		}
	}
	if !r.client.g.jobs.start(work) {
		go work() // which ends at once, as the gateway has
	}
	keepalive := time.NewTicker(keepaliveInterval)
	defer keepalive.Stop()
	for r.err == nil {
		select {
		case line := <-r.sent:
			r.write(line)
		case <-r.offered.ready:
			r.writeNext(r.offered)
		case <-keepalive.C:
			r.write(nil)
		case <-ctx.Done():
			return
		case final := <-replied:
			r.finish(request, final)
			return
		}
	}
}

func (r *response) finish(request *message, final reply) {
	defer final.written()
	for line := r.offered.pop(); line != nil; line = r.offered.pop() {
		r.write(line)
	}
	if r.begun || final.line == nil {
		r.write(final.line)
	} else {
		writeJSON(r.w, statusOf(request, final.refusal), final.line)
	}
}

// events writes a stream of server-sent events.
type events struct {
	w     http.ResponseWriter
	begun bool
	err   error
}

// write sends one message, or a comment if line is nil. It does nothing after an error.
func (e *events) write(line []byte) {
	if e.err != nil {
		return
	}
	if !e.begun {
		e.begun = true
		e.w.Header().Set("Content-Type", "text/event-stream")
		e.w.Header().Set("Cache-Control", "no-store")
		e.w.Header().Set("X-Accel-Buffering", "no")
	}
	field := "event: message\ndata: "
	if line == nil {
		field = ":"
	}
	control := http.NewResponseController(e.w)
	_ = control.SetWriteDeadline(time.Now().Add(writeWait)) // a writer with no deadlines is its host's business
	_, fieldErr := io.WriteString(e.w, field)
	_, lineErr := e.w.Write(line)
	_, endErr := io.WriteString(e.w, "\n\n")
	e.err = errors.Join(fieldErr, lineErr, endErr, control.Flush())
}

func (e *events) writeNext(waiting *queue) {
	if line := waiting.pop(); line != nil {
		e.write(line)
	}
}

func writeJSON(w http.ResponseWriter, status int, body []byte) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(writeWait))
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body) // a client that has gone cannot be told
}
