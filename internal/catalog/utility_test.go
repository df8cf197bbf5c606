package catalog

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// library answers as a server with two pages of resources, and a prompt that shows its arguments.
func library(_ context.Context, method string, params json.RawMessage) (json.RawMessage, error) {
	switch method {
	case jsonrpc.ListResources:
		return []byte(`{"resources":[{"uri":"doc:a","size":"12"},{"name":"nameless"}],"nextCursor":"b"}`), nil
	case jsonrpc.ReadResource:
		return fmt.Appendf(nil, `{"contents":[{"text":"text of %s"}]}`, rawjson.TextAt(params, "uri")), nil
	case jsonrpc.GetPrompt:
		return fmt.Appendf(nil, `{"messages":[{"role":"user","content":%s}]}`, rawjson.Get(params, "arguments")), nil
	}
	return nil, jsonrpc.Errorf(jsonrpc.CodeMethodNotFound, "no such method")
}

func TestUtilityArguments(t *testing.T) {
	const refused = "do not match its schema"
	for _, c := range []struct{ tool, arguments, want string }{
		{"list_resources", `{}`, "nextCursor"},
		{"list_resources", `{"cursor":null}`, "doc:a"},
		{"list_prompts", `{"cursor":7}`, refused},
		{"read_resource", `{}`, refused},
		{"read_resource", `{"uri":"doc:a","URI":"doc:b"}`, "text of doc:a"},
		{"get_prompt", `{"arguments":{}}`, refused},
		{"get_prompt", `{"name":"p","arguments":{"a":"null","b":9007199254740993,"c":null}}`,
			`{"a":"null","b":"9007199254740993"}`},
	} {
		var content json.RawMessage
		utility := UtilityFor(config.Tools{}, &listing.Listing{Resources: true, Prompts: true}, c.tool)
		request, err := utility.Bind([]byte(c.arguments))
		if err == nil {
			content, err = request(t.Context(), library)
		}
		if got := fmt.Sprint(string(content), err); !strings.Contains(got, c.want) {
			t.Errorf("%s %s: %s, want %s", c.tool, c.arguments, got, c.want)
		}
	}
}
