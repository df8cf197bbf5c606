package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
)

func nestedSchema(opening, closing string, depth int) string {
	return strings.Repeat(opening, depth) + `{}` + strings.Repeat(closing, depth)
}

func TestNoSchemaInAQuestionHarmsTheHost(t *testing.T) {
	for name, schema := range map[string]string{
		"itself":      `{"type":"object","$ref":"#"}`,
		"escaped":     `{"type":"object","\u0024ref":"#"}`,
		"other case":  `{"type":"object","$REF":"#"}`,
		"a pair":      `{"$ref":"#/$defs/a","$defs":{"a":{"$ref":"#/$defs/b"},"b":{"$ref":"#/$defs/a"}}}`,
		"in a field":  `{"properties":{"name":{"allOf":[{"$ref":"#/properties/name"}]}}}`,
		"dynamic":     `{"$dynamicAnchor":"a","$dynamicRef":"#a"}`,
		"recursive":   `{"$recursiveAnchor":true,"$recursiveRef":"#"}`,
		"null field":  `{"properties":{"name":null},"allOf":[null]}`,
		"bad pattern": `{"properties":{"name":{"pattern":"("}}}`,
		"deep":        nestedSchema(`{"not":`, `}`, 200),
		"too deep":    nestedSchema(`{"allOf":[`, `]}`, 50_000),
	} {
		question := `{"method":"elicitation/create","params":{"message":"?","requestedSchema":` + schema + `}}`
		t.Run(name, func(t *testing.T) {
			bothEras(t, func(t *testing.T, modern bool) {
				f := start(t, outspokenChild(modern), func(o *mcpkeep.Options) {
					o.Elicit = func(context.Context, string, *mcp.ElicitParams) (*mcp.ElicitResult, error) {
						return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"name": "x"}}, nil
					}
				}).ready()
				_, err := f.CallRemote(t.Context(), "s", "say", outburst{Question: question})
				if err != nil && !errors.Is(err, mcpkeep.ErrOutcomeUnknown) {
					t.Errorf("neither answered nor refused: %.500s", err)
				}
				equal(t, "the next call", f.text("say", json.RawMessage(`{}`)), "done")
				equal(t, "dials", f.status().Dials, 1)
			})
		})
	}
}

func outspokenChild(modern bool) config.Server {
	entry := config.Server{Command: testProgram(), Args: []string{outspokenCommand}, Protocol: config.Legacy}
	entry.Env = map[string]string{"GORACE": "atexit_sleep_ms=0"}
	if modern {
		entry.Protocol = config.Modern
	}
	return entry
}
