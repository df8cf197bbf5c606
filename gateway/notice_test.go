package gateway_test

import (
	"context"
	"encoding/json"
	"testing"
	"testing/synctest"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/keeptest"
)

func TestTheNoteOfARestartIsInStructuredContentAndFitsTheListedSchema(t *testing.T) {
	const closed = `{"type":"object","properties":{"n":{"type":"integer"}},"additionalProperties":false}`
	for _, schema := range []string{
		`{"type":"object"}`, closed, `{"type":"object","additionalProperties":{"type":"integer"}}`,
		`{"type":"object","anyOf":[` + closed + `]}`, `{"type":"object","$ref":"#/$defs/a","$defs":{"a":` + closed + `}}`,
	} {
		inBothEras(t, func(t *testing.T, version string) {
			server := keeptest.New(nil)
			tool := &mcp.Tool{Name: "count", InputSchema: json.RawMessage(`{"type":"object"}`), OutputSchema: json.RawMessage(schema)}
			server.AddTool(tool, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
				return &mcp.CallToolResult{StructuredContent: map[string]int{"n": 1}}, nil
			})
			p, _ := connect(t, standIn(t, config.Server{}, server.Transport), version, "{}")
			var got struct {
				Result struct {
					Tools             []struct{ OutputSchema *jsonschema.Schema }
					StructuredContent map[string]any
				}
			}
			must(t, json.Unmarshal([]byte(p.request("tools/list", "")), &got))
			lacks(t, p.call("count"), "restarted")
			server.Crash()
			synctest.Wait()
			must(t, json.Unmarshal([]byte(p.call("count")), &got))
			note, _ := got.Result.StructuredContent["mcpkeep_notice"].(string)
			contains(t, note, "restarted")
			listed, err := got.Result.Tools[0].OutputSchema.Resolve(nil)
			must(t, err)
			must(t, listed.Validate(got.Result.StructuredContent))
		})
	}
}
