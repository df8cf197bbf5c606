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
	queue  chan []byte
	// gone is closed when the handler has returned.
	gone chan struct{}
}

func newResponse(w http.ResponseWriter, c *client) *response {
	return &response{events: events{w: w}, client: c, queue: make(chan []byte, queueLength), gone: make(chan struct{})}
}

// send waits for room. What comes too late for the response goes to the session's own stream.
func (r *response) send(line []byte) {
	select {
	case <-r.gone:
		r.client.send(line)
		return
	default:
	}
	select {
	case r.queue <- line:
	case <-r.gone:
		r.client.send(line)
	}
}

// offer ends the request of a client that has fallen behind, which then knows that it has missed something.
func (r *response) offer(line []byte) {
	select {
	case r.queue <- line:
	default:
		r.client.close()
	}
}

func (r *response) serve(ctx context.Context, request *message, replied <-chan reply) {
	keepalive := time.NewTicker(keepaliveInterval)
	defer keepalive.Stop()
	for r.err == nil {
		select {
		case line := <-r.queue:
			r.write(line)
		case <-keepalive.C:
			r.write(nil)
		case <-ctx.Done():
			return
		case final := <-replied:
			for len(r.queue) > 0 {
				r.write(<-r.queue)
			}
			if r.begun || final.line == nil {
				r.write(final.line)
			} else {
				writeJSON(r.w, statusOf(request, final.refusal), final.line)
			}
			return
		}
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

func writeJSON(w http.ResponseWriter, status int, body []byte) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(writeWait))
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body) // a client that has gone cannot be told
}
