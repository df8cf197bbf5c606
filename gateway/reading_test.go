package gateway_test

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
)

// clientLines has one message of each kind that a client sends.
func clientLines() []string {
	lines := []string{
		`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`,
		`{"jsonrpc":"2.0","method":"notifications/roots/list_changed"}`,
		`{"jsonrpc":"2.0","id":1,"result":{"action":"accept"}}`,
		`{"jsonrpc":"2.0","id":1,"error":{"code":1,"message":"no"}}`,
		`[{"jsonrpc":"2.0","id":1,"method":"ping"},{"jsonrpc":"2.0","id":"b","method":"tools/call","params":{"name":"s__t"}}]`,
	}
	for _, request := range [][2]string{
		{"initialize", `"protocolVersion":"2025-06-18","capabilities":{"roots":{}},"clientInfo":{"name":"a","version":"1"}`},
		{"server/discover", ""},
		{"tools/list", `"cursor":""`},
		{"tools/call", `"name":"s__t","arguments":{"a":[1]},"task":{"ttl":1}`},
		{"tools/call", `"name":"s__t","requestState":"mcpkeep-visit","inputResponses":{"q":{"action":"accept"}}`},
		{"tools/call", `"name":"s__hidden"`},
		{"prompts/get", `"name":"s__p","requestState":"mcpkeep-held-x"`},
		{"resources/read", `"uri":"mcpkeep://s/a:b"`},
		{"resources/subscribe", `"uri":"a:b"`},
		{"completion/complete", `"ref":{"type":"ref/prompt","name":"s__p"},"argument":{"name":"a","value":""}`},
		{"logging/setLevel", `"level":"debug"`},
		{"tasks/get", `"taskId":"1"`},
		{"tasks/list", ""},
	} {
		for _, version := range []string{legacy, modern} {
			lines = append(lines, encode(version, elicits, 1, request[0], request[1], `"progressToken":7`))
		}
	}
	return lines
}

// checkReading gives a line to the gateway, on stdio and on HTTP. Whatever it is, only JSON comes back, a request gets
// exactly one response, a tool that is filtered out is not called, and the client is still served.
func checkReading(t *testing.T, line string) {
	if strings.Contains(line, "\n") || strings.Contains(line, "listen") { // one line, and one that ends
		return
	}
	synctest.Test(t, func(t *testing.T) {
		s := library("s", "a:b")
		s.tools = `{"name":"t"},{"name":"hidden"}`
		entry := config.Server{Instance: config.Shared}
		entry.Tools.Exclude = []string{"hidden"}
		entries := backends{"s": {entry, s.dial}}
		p, _ := connect(t, entries.start(t, ""), "2025-03-26", "{}")
		p.write(line)
		id, responses := rawjson.Get([]byte(line), "id"), 0
		for written := range strings.Lines(p.rest()) {
			if bytes.Equal(rawjson.Get([]byte(written), "id"), id) {
				responses++
			}
		}
		isRequest := json.Valid([]byte(line)) && rawjson.TextAt([]byte(line), "method") != "" &&
			len(id) > 0 && len(id) <= 256 && bytes.ContainsAny(id[:1], `"-0123456789`)
		if isRequest && responses != 1 {
			t.Errorf("%q got %d responses", line, responses)
		}
		contains(t, p.call("s__t"), "s ran t")

		handler := handlerOf(entries.start(t, ""))
		for _, version := range []string{"2025-03-26", modern} {
			response := visit(t, handler, version, "{}", "a").send(t.Context(), http.MethodPost, line)
			if response.Header().Get("Content-Type") == "application/json" && !json.Valid(response.Body.Bytes()) || response.Code >= 500 {
				t.Errorf("%q got %d %s", line, response.Code, response.Body)
			}
		}
		for _, call := range s.got(`"tools/call"`) {
			var read struct{ Params struct{ Name any } } // as laxly as any server
			if must(t, json.Unmarshal([]byte(call), &read)); read.Params.Name == "hidden" {
				t.Errorf("%q reached the server as %s", line, call)
			}
		}
	})
}

func TestWhateverAClientWritesIsAnsweredAndCostsNothing(t *testing.T) {
	r, lines := rand.New(rand.NewPCG(1, 2)), clientLines()
	for i := range 300 {
		line := mutate(r, json.RawMessage(lines[i%len(lines)]), 8)
		if i%5 == 0 {
			line[r.IntN(len(line))] = `{}[]",:\ 0`[r.IntN(10)]
		}
		checkReading(t, string(line))
	}
}

func FuzzReadingAClient(f *testing.F) {
	for _, line := range clientLines() {
		f.Add(line)
	}
	f.Fuzz(checkReading)
}
