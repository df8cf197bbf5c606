package mcptest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strconv"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// This file gives a Server more values of Args.Then, by rewriting requests on their way to it. So each
// round and poll meets whatever faults the server has at that moment.
const (
	// Asks journals the call, and needs a round of input, which is journalled with SecondRound before its id.
	Asks        = "asks"
	SecondRound = "second round of "
	// RunsAsTask journals the call, and finishes it as a task after Sleep.
	RunsAsTask = "runs_as_task"
	// FailsUnder journals the call, and then answers with the JSON-RPC error Size, over HTTP under the status Text.
	FailsUnder = "fails_under"
)

type elaborateRequest struct {
	ID     json.RawMessage `json:"id"`
	Method string          `json:"method"`
	Params struct {
		Name           string          `json:"name"`
		Arguments      Args            `json:"arguments"`
		InputResponses json.RawMessage `json:"inputResponses"`
		TaskID         string          `json:"taskId"`
	} `json:"params"`
}

// plain returns the message as a Server understands it.
func (r *elaborateRequest) plain(message []byte) []byte {
	args := r.Params.Arguments
	switch {
	case r.Method == "tasks/get":
		args = Args{Then: "raw", Text: taskState(r.Params.TaskID)}
	case r.Method == "tasks/result":
		args = Args{}
	case args.Then == RunsAsTask:
		state := taskState(time.Now().Add(args.Sleep).Format(time.RFC3339Nano))
		args = Args{ID: args.ID, Then: "raw", Text: `{"resultType":"task","task":` + state + `}`}
	case args.Then == Asks && r.Params.InputResponses != nil:
		args.ID = SecondRound + args.ID
	case args.Then == Asks:
		const question = `{"method":"elicitation/create","params":{"message":"Go on?"}}`
		args.Then, args.Text = "raw", `{"resultType":"input_required","inputRequests":{"q":`+question+`}}`
	case args.Then == FailsUnder:
		args.Then = "rpc_error"
	default:
		return message
	}
	arguments, _ := json.Marshal(args) // plain data
	const format = `{"jsonrpc":"2.0","id":%s,"method":"tools/call","params":{"name":%q,"arguments":%s}}` + "\n"
	return fmt.Appendf(nil, format, r.ID, r.Params.Name, arguments)
}

// taskState needs no memory, since a task's id is the time at which it ends.
func taskState(id string) string {
	end, _ := time.Parse(time.RFC3339Nano, id)
	if time.Now().Before(end) {
		halfway := time.Until(end).Milliseconds()/2 + 1
		return fmt.Sprintf(`{"taskId":%q,"status":"working","pollIntervalMs":%d}`, id, halfway)
	}
	return fmt.Sprintf(`{"taskId":%q,"status":"completed","result":%s}`, id, textResult("done"))
}

// ElaborateInMemory is InMemory with those values.
func (s *Server) ElaborateInMemory() mcp.Transport {
	transport, _ := s.InMemory().(*mcp.IOTransport)
	transport.Writer = elaborateWriter{transport.Writer}
	return transport
}

// An elaborateWriter is given one message at a time.
type elaborateWriter struct{ io.WriteCloser }

func (w elaborateWriter) Write(message []byte) (int, error) {
	var request elaborateRequest
	_ = json.Unmarshal(message, &request) // anything else passes as it is
	_, err := w.WriteCloser.Write(request.plain(message))
	return len(message), err
}

// Elaborate gives those values to a Streamable HTTP Handler, or to a proxy for one.
func Elaborate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request elaborateRequest
		body, _ := io.ReadAll(r.Body)
		_ = json.Unmarshal(body, &request) // anything else passes as it is
		body = request.plain(body)
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		args := request.Params.Arguments
		if args.Then != FailsUnder {
			next.ServeHTTP(w, r)
			return
		}
		answer := httptest.NewRecorder()
		next.ServeHTTP(answer, r)
		if answer.Code != http.StatusOK {
			maps.Copy(w.Header(), answer.Header())
			w.WriteHeader(answer.Code)
			_, _ = answer.Body.WriteTo(w)
			return
		}
		status, _ := strconv.Atoi(args.Text)
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,"error":{"code":%d,"message":"too late"}}`, request.ID, args.Size)
	})
}

// FailureAfterWork returns arguments for FailsUnder. pick returns a number below its argument.
func FailureAfterWork(id string, pick func(int) int) Args {
	statuses := []string{"400", "401", "403", "404", "408", "409", "422", "429"}
	codes := []int{-32602, -32603, -32601, -32002, -32000, -32001, -32600, 1}
	return Args{ID: id, Then: FailsUnder, Text: statuses[pick(len(statuses))], Size: codes[pick(len(codes))]}
}
