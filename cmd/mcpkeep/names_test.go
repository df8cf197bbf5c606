//go:build unix

package main

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

func TestCallTakesTheShortenedNamesOfServe(t *testing.T) {
	const server = "a_server_whose_name_is_rather_long"
	tools := []json.RawMessage{mcptest.Tool("a_tool_with_a_long_name"), mcptest.Tool(strings.Repeat("longer", 10))}
	u := newUser(t, child(server, mcptest.Script{Tools: tools}), child("a_server_too", mcptest.Script{}))
	for _, limit := range []string{"50", "16"} {
		listed, _ := u.feed(greeting+`{"jsonrpc":"2.0","id":2,"method":"tools/list"}`+"\n", 0, "serve", "--max-name-length", limit)
		names := regexp.MustCompile(`"name":"(\w+_[0-9a-f]{8})"`).FindAllStringSubmatch(listed, -1)
		if len(names) < len(tools) {
			t.Fatalf("too few names were shortened: %s", listed)
		}
		for _, name := range names {
			stdout, _ := u.run(0, "call", name[1], `{"text":"hi"}`)
			contains(t, stdout, "hi")
		}
	}
	_, stderr := u.run(exitFailed, "call", server+"__a_tool_00000000")
	contains(t, stderr, "no server offers this tool")
}
