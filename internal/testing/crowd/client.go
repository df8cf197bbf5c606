package crowd

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

// A client writes its own HTTP, so that it sees every byte that the gateway sends it. All have one name.
type client struct {
	*Crowd
	secret string
	modern bool
	// header has a legacy client's session, or a modern one's conversation.
	header http.Header
	lastID int
	// listening has the goroutines that read a legacy client's own stream, and answer its questions.
	listening sync.WaitGroup
}

const (
	capabilities = `{"elicitation":{}}`
	clientInfo   = `{"name":"editor","version":"1"}`
	acceptance   = `{"action":"accept","content":{}}`
)

// open begins a legacy session, whose stream is read until ctx ends.
func (c *client) open(ctx context.Context) {
	c.request(ctx, "initialize", rawjson.ObjectOf([]byte(
		`{"protocolVersion":"2025-11-25","capabilities":`+capabilities+`,"clientInfo":`+clientInfo+`}`)))
	c.exchange(ctx, http.MethodPost, `{"jsonrpc":"2.0","method":"notifications/initialized"}`, nil)
	c.request(ctx, "logging/setLevel", rawjson.Object{"level": rawjson.Quote("debug")})
	c.listening.Go(func() { c.exchange(ctx, http.MethodGet, "", nil) })
}

// request returns the response, or nil if there was none.
func (c *client) request(ctx context.Context, method string, params rawjson.Object) json.RawMessage {
	c.lastID++
	meta := rawjson.Object{"progressToken": []byte("1")} // as every other client's is
	header := http.Header{}
	if c.modern {
		const key = "io.modelcontextprotocol/"
		meta[key+"protocolVersion"], meta[key+"logLevel"] = rawjson.Quote("2026-07-28"), rawjson.Quote("debug")
		meta[key+"clientInfo"], meta[key+"clientCapabilities"] = []byte(clientInfo), []byte(capabilities)
		header = http.Header{"Mcp-Protocol-Version": {"2026-07-28"}, "Mcp-Method": {method}, "Mcp-Name": {params.Text("name")}}
	}
	params["_meta"] = meta.Encode()
	body := fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":%q,"params":%s}`, c.lastID, method, params.Encode())
	return c.exchange(ctx, http.MethodPost, body, header)
}

func (c *client) exchange(ctx context.Context, verb, body string, header http.Header) (response json.RawMessage) {
	request, err := http.NewRequestWithContext(ctx, verb, c.URL, strings.NewReader(body))
	if err != nil {
		return nil
	}
	request.Header = c.header.Clone()
	for name, values := range header {
		request.Header[name] = values
	}
	reply, err := c.HTTP.Do(request)
	if err != nil {
		return nil
	}
	defer reply.Body.Close()
	if session := reply.Header.Get("Mcp-Session-Id"); session != "" && c.header.Get("Mcp-Session-Id") == "" {
		c.header.Set("Mcp-Session-Id", session)
	}
	for lines := bufio.NewScanner(reply.Body); lines.Scan(); {
		c.see(c.secret, lines.Text())
		m := []byte(strings.TrimPrefix(lines.Text(), "data: "))
		switch id, method := rawjson.Get(m, "id"), rawjson.TextAt(m, "method"); {
		case id != nil && method != "":
			answer := fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"result":%s}`, id, acceptance)
			c.listening.Go(func() { c.exchange(ctx, http.MethodPost, answer, nil) })
		case id != nil:
			response = m
		}
	}
	return response
}

// write takes one call to its end, through its questions and its task, and returns the last response.
func (c *client) write(ctx context.Context, server string, given job) json.RawMessage {
	arguments, _ := json.Marshal(given) // plain data
	params := rawjson.Object{"name": rawjson.Quote(server + "__write"), "arguments": arguments}
	if given.Then == asTask && !c.modern {
		params["task"] = []byte("{}")
	}
	response := c.request(ctx, "tools/call", params)
	for rawjson.TextAt(response, "result", "resultType") == "input_required" {
		answers := rawjson.Object{}
		for key := range rawjson.ObjectOf(rawjson.Get(response, "result", "inputRequests")) {
			answers[key] = []byte(acceptance)
		}
		params["inputResponses"], params["requestState"] = answers.Encode(), rawjson.Get(response, "result", "requestState")
		response = c.request(ctx, "tools/call", params)
	}
	if id := rawjson.Get(response, "result", "task", "taskId"); id != nil {
		return c.followTask(ctx, id, given.Takes)
	}
	return response
}

// followTask returns the task's result, or nil: a failed request about a task says nothing of the call.
func (c *client) followTask(ctx context.Context, id json.RawMessage, gap time.Duration) json.RawMessage {
	for timing.Sleep(ctx, gap) {
		status := rawjson.TextAt(c.request(ctx, "tasks/get", rawjson.Object{"taskId": id}), "result", "status")
		if status == "working" {
			continue
		}
		if response := c.request(ctx, "tasks/result", rawjson.Object{"taskId": id}); rawjson.Get(response, "result") != nil {
			return response
		}
		break
	}
	return nil
}
