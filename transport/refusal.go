package transport

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/httpnet"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

const (
	maxErrorBytes = 64 << 10
	// A session that is lost this soon after it began has more likely reached another replica than expired.
	youngSession = 10 * time.Second
)

// An errorBody is the body of a response whose status is not a success. It has been read, and stands in
// for the response's own.
type errorBody struct {
	io.Reader
	data []byte
	// answer is the reply that has the request's id, if isOurs, and otherwise any JSON-RPC error.
	answer *jsonrpc.Message
	isOurs bool
	// mayHideAnswer is set if the body may be JSON-RPC, and could not be read to its end.
	mayHideAnswer bool
}

func (*errorBody) Close() error { return nil }

// errorBodyOf reads the body once, and does not wait long for it. id is the request's, or 0.
func (w *web) errorBodyOf(resp *http.Response, id int64) *errorBody {
	if b, wasRead := resp.Body.(*errorBody); wasRead {
		return b
	}
	source := resp.Body
	impatience := time.AfterFunc(w.Waits.StreamOpen, func() { _ = source.Close() })
	data, err := io.ReadAll(io.LimitReader(source, maxErrorBytes))
	impatience.Stop()
	_ = source.Close()

	b := &errorBody{Reader: bytes.NewReader(data), data: data}
	resp.Body = b
	receive := func(m jsonrpc.Message) {
		isOurs := id != 0 && m.IsResponse() && m.Number == id
		if isOurs || m.Error != nil && !b.isOurs {
			b.answer, b.isOurs = &m, isOurs
		}
	}
	kind := sniff(data)
	if kind == streamType {
		events := jsonrpc.NewEventReader(bytes.NewReader(data), maxErrorBytes, &jsonrpc.SizeHint{})
		for event, err := events.Next(); err == nil; event, err = events.Next() {
			jsonrpc.Decode(event.Data, receive)
		}
	} else {
		jsonrpc.Decode(data, receive)
	}
	declared := httpnet.MediaType(resp)
	mayBeRPC := kind != "" || declared == jsonType || declared == streamType
	isWhole := err == nil && len(data) < maxErrorBytes && !isCompressed(resp)
	b.mayHideAnswer = id != 0 && mayBeRPC && !isWhole && b.answer == nil
	return b
}

func (b *errorBody) detail(resp *http.Response) string {
	if b.answer != nil && b.answer.Error != nil {
		return b.answer.Error.Message
	}
	if message := rawjson.TextAt(b.data, "error", "message"); message != "" {
		return message
	}
	if httpnet.MediaType(resp) == htmlType {
		return ""
	}
	return strings.Join(strings.Fields(string(b.data)), " ")
}

var namesSession = regexp.MustCompile(`(?i)session`)

// refusal reads a response with an error status.
func (w *web) refusal(resp *http.Response, id int64, hadSession bool) SendResult {
	body, status := w.errorBodyOf(resp, id), resp.StatusCode
	detail := body.detail(resp)
	sent := SendResult{Delivery: body.delivery(status), Failure: httpnet.StatusFailure(resp, hadSession, detail)}
	if wait := sent.Failure.RetryAfter; wait > 0 {
		w.Sink.Throttled(wait)
	}
	if status != http.StatusUnauthorized || body.isOurs && body.answer.Error == nil {
		sent.Answer = body.answer
	}
	mayMeanSession := status == http.StatusNotFound || status == http.StatusBadRequest || w.isBare401(resp)
	if !hadSession || !mayMeanSession {
		return sent
	}
	f, blamesSession := sent.Failure, namesSession.MatchString(detail)
	switch {
	case sent.Delivery == Refused && status == http.StatusNotFound:
	case sent.Delivery == Refused:
		f.Class, sent.SessionInDoubt = fault.Request, true
	case blamesSession: // the session is begun again, but the request may have run in the old one
		f.Class, f.Cause = fault.Lost, fault.SessionLost
	default: // a keepalive will tell, should it be the session after all
		sent.Failure = httpnet.StatusFailure(resp, false, detail)
		sent.Failure.Class = fault.Request
		return sent
	}
	if (blamesSession || f.Cause == fault.SessionLost) && time.Since(w.opened) < youngSession {
		f.Err = fmt.Errorf("%w; the session had only just begun, so the server may have %s", f.Err, NoAffinity)
	}
	return sent
}

// NoAffinity is in the text of a failure that this may explain.
const NoAffinity = "several replicas with no session affinity"

// isBare401 reports whether a 401 may mean only a forgotten session: it asks for no credentials, was given
// none, and comes from a server that has served this session without any.
func (w *web) isBare401(resp *http.Response) bool {
	return resp.StatusCode == http.StatusUnauthorized && w.sessionServed.Load() &&
		resp.Header.Get("WWW-Authenticate") == "" && resp.Request.Header.Get("Authorization") == ""
}
