package gateway

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
)

// On protocol 2026-07-28, headers repeat parts of a request's body. A proxy in front of the gateway may
// have acted on them, so a request whose headers say something else is refused.

// namingParams says which param of a method is repeated in Mcp-Name.
var namingParams = map[string]string{
	"tools/call": "name", "prompts/get": "name", "resources/read": "uri",
	"tasks/get": "taskId", "tasks/update": "taskId", "tasks/cancel": "taskId",
}

func (e *endpoint) checkHeaders(header http.Header, m *message) *jsonrpc.Error {
	if m.meta.version != "" && header.Get(versionHeader) != m.meta.version {
		return mismatch(versionHeader)
	}
	if refusal := checkModern(m); refusal != nil {
		return refusal
	}
	if header.Get("Mcp-Method") != m.Method {
		return mismatch("Mcp-Method")
	}
	if param, isNamed := namingParams[m.Method]; isNamed && !repeats(header, "Mcp-Name", m.Params[param]) {
		return mismatch("Mcp-Name")
	}
	if m.Method != "tools/call" {
		return nil
	}
	u, err := e.g.sharedUpstream(config.Modern)
	if err != nil {
		return notRun("%v", err)
	}
	tool, _ := u.findTool(m.Params.text("name"))
	return checkArguments(header, tool.schema, m.Params["arguments"])
}

// checkArguments checks those that the schema marks with x-mcp-header.
func checkArguments(header http.Header, schema, value json.RawMessage) *jsonrpc.Error {
	const annotation = "x-mcp-header"
	if !bytes.Contains(schema, []byte(annotation)) {
		return nil
	}
	keywords := objectOf(schema)
	if name := keywords.text(annotation); name != "" && !repeats(header, "Mcp-Param-"+name, value) {
		return mismatch("Mcp-Param-" + name)
	}
	members := objectOf(value)
	for key, property := range keywords.child("properties") {
		if refusal := checkArguments(header, property, members[key]); refusal != nil {
			return refusal
		}
	}
	return nil
}

// repeats reports whether a header says what a value does. Both may be missing.
func repeats(header http.Header, name string, value json.RawMessage) bool {
	given := header.Values(name)
	if value == nil || string(value) == "null" {
		return len(given) == 0
	}
	if len(given) != 1 {
		return false
	}
	text := given[0]
	inner, isWrapped := strings.CutPrefix(text, "=?base64?")
	if inner, isClosed := strings.CutSuffix(inner, "?="); isWrapped && isClosed {
		decoded, err := base64.StdEncoding.DecodeString(inner)
		if err != nil {
			return false
		}
		text = string(decoded)
	}
	if value[0] == '"' {
		return text == textOf(value)
	}
	number, valueErr := strconv.ParseFloat(string(value), 64)
	repeated, headerErr := strconv.ParseFloat(text, 64)
	return text == string(value) || valueErr == nil && headerErr == nil && number == repeated
}

func mismatch(header string) *jsonrpc.Error {
	return refuse(mcp.CodeHeaderMismatch, "the header %.100s is missing, or does not match the body", header)
}
