//go:build interop && unix

package interop_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
)

// A prompt is what an agent gives its model in one request.
type prompt struct {
	tools   []offeredTool
	results []string // of all the tool calls so far, each as the API's JSON
}

type offeredTool struct{ namespace, name string }

// An api is one vendor's protocol for models. Its answer calls a tool without arguments or, given none, ends the turn.
type api struct {
	read   func(body []byte) (prompt, error)
	answer func(id string, call *offeredTool) (events []object)
}

var apisByPathEnd = map[string]api{
	"/messages":              {readAnthropic, answerAnthropic},
	"/responses":             {readOpenAI, answerOpenAI},
	":streamGenerateContent": {readGemini, answerGemini},
}

// A model calls the counter server's tools as a script says, and keeps what it is given.
type model struct {
	url     string
	mu      sync.Mutex
	tools   map[string]offeredTool // by the server's own names
	results []string
}

// startModel asks script for the next tool to call, given the results so far. An empty name ends the turn.
func startModel(t *testing.T, script func(results []string) string) *model {
	m := &model{tools: map[string]offeredTool{}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for end, api := range apisByPathEnd {
			if !strings.HasSuffix(r.URL.Path, end) {
				continue
			}
			body, _ := io.ReadAll(r.Body) // a cut body fails below
			given, err := api.read(body)
			if err != nil {
				t.Errorf("%s: %v", r.URL, err)
			}
			w.Header().Set("Content-Type", "text/event-stream")
			for _, event := range api.answer(fmt.Sprint("call_", len(given.results)), m.next(given, script)) {
				if name, isNamed := event["type"]; isNamed {
					fmt.Fprintf(w, "event: %s\n", name)
				}
				fmt.Fprintf(w, "data: %s\n\n", encode(t, event))
			}
			return
		}
		t.Logf("the model has no %s %s", r.Method, r.URL)
		http.NotFound(w, r)
	}))
	t.Cleanup(server.Close)
	m.url = server.URL
	return m
}

func (m *model) next(given prompt, script func([]string) string) *offeredTool {
	if len(given.tools) == 0 { // a side request, such as for the chat's title
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, tool := range given.tools {
		if strings.Contains(tool.namespace+tool.name, agentsServerName) {
			m.tools[tool.name[strings.LastIndex(tool.name, "_")+1:]] = tool
		}
	}
	m.results = given.results
	if tool, wasOffered := m.tools[script(given.results)]; wasOffered {
		return &tool
	}
	return nil
}

func (m *model) given() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.results
}

func readAnthropic(body []byte) (given prompt, err error) {
	var request struct {
		Tools    []struct{ Name string }
		Messages []struct{ Content json.RawMessage }
	}
	err = json.Unmarshal(body, &request)
	for _, tool := range request.Tools {
		given.tools = append(given.tools, offeredTool{name: tool.Name})
	}
	for _, message := range request.Messages {
		var blocks []struct {
			Type    string
			Content json.RawMessage
		}
		_ = json.Unmarshal(message.Content, &blocks) // plain text has no blocks
		for _, block := range blocks {
			if block.Type == "tool_result" {
				given.results = append(given.results, string(block.Content))
			}
		}
	}
	return given, err
}

func answerAnthropic(id string, call *offeredTool) []object {
	block, delta, reason := object{"type": "text", "text": ""}, object{"type": "text_delta", "text": "Done."}, "end_turn"
	if call != nil {
		block = object{"type": "tool_use", "id": id, "name": call.name, "input": object{}}
		delta, reason = object{"type": "input_json_delta", "partial_json": "{}"}, "tool_use"
	}
	usage := object{"input_tokens": 1, "output_tokens": 1}
	message := object{"id": "msg_" + id, "type": "message", "role": "assistant", "model": "scripted", "content": []object{}, "usage": usage}
	return []object{
		{"type": "message_start", "message": message},
		{"type": "content_block_start", "index": 0, "content_block": block},
		{"type": "content_block_delta", "index": 0, "delta": delta},
		{"type": "content_block_stop", "index": 0},
		{"type": "message_delta", "delta": object{"stop_reason": reason}, "usage": usage},
		{"type": "message_stop"},
	}
}

func readOpenAI(body []byte) (given prompt, err error) {
	var request struct {
		Tools []struct {
			Name  string
			Tools []struct{ Name string } // of a namespace
		}
		Input []struct {
			Type   string
			Output json.RawMessage
		}
	}
	err = json.Unmarshal(body, &request)
	for _, tool := range request.Tools {
		if tool.Tools == nil {
			given.tools = append(given.tools, offeredTool{name: tool.Name})
		}
		for _, inner := range tool.Tools {
			given.tools = append(given.tools, offeredTool{namespace: tool.Name, name: inner.Name})
		}
	}
	for _, item := range request.Input {
		if item.Type == "function_call_output" {
			given.results = append(given.results, string(item.Output))
		}
	}
	return given, err
}

func answerOpenAI(id string, call *offeredTool) []object {
	item := object{"type": "message", "role": "assistant", "content": []object{{"type": "output_text", "text": "Done."}}}
	if call != nil {
		item = object{"type": "function_call", "call_id": id, "namespace": call.namespace, "name": call.name, "arguments": "{}"}
	}
	return []object{
		{"type": "response.created", "response": object{"id": "resp_" + id}},
		{"type": "response.output_item.done", "item": item},
		{"type": "response.completed", "response": object{"id": "resp_" + id}},
	}
}

func readGemini(body []byte) (given prompt, err error) {
	var request struct {
		Tools    []struct{ FunctionDeclarations []struct{ Name string } }
		Contents []struct {
			Parts []struct {
				FunctionResponse *struct{ Response json.RawMessage }
			}
		}
	}
	err = json.Unmarshal(body, &request)
	for _, group := range request.Tools {
		for _, tool := range group.FunctionDeclarations {
			given.tools = append(given.tools, offeredTool{name: tool.Name})
		}
	}
	for _, content := range request.Contents {
		for _, part := range content.Parts {
			if part.FunctionResponse != nil {
				given.results = append(given.results, string(part.FunctionResponse.Response))
			}
		}
	}
	return given, err
}

func answerGemini(id string, call *offeredTool) []object {
	part := object{"text": "Done."}
	if call != nil {
		part = object{"functionCall": object{"id": id, "name": call.name, "args": object{}}}
	}
	return []object{{"candidates": []object{{"content": object{"role": "model", "parts": []object{part}}, "finishReason": "STOP"}}}}
}
