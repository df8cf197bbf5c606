package transport

import (
	"encoding/json"
	"net/http"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/protocol/carrier"
	"github.com/mcpkeep/mcpkeep/internal/protocol/client"
)

// headers works out the HTTP headers of a bare client's messages. The SDK tells only its own connection
// what it has agreed, so this reads it off the messages that pass. It is safe for concurrent use.
type headers struct {
	mu      sync.Mutex
	version string // of a legacy session, or of the latest modern request
	modern  bool
	schemas map[string]json.RawMessage // of the tools that have been listed with an x-mcp-header
}

// addTo is given a nil request for a response.
func (h *headers) addTo(out *carrier.Outgoing, request *jsonrpc.Request) {
	h.mu.Lock()
	defer h.mu.Unlock()
	out.Header = http.Header{}
	if request != nil {
		own := rawjson.TextAt(request.Params, "_meta", mcp.MetaKeyProtocolVersion)
		if own != "" || request.Method == "initialize" {
			h.version, h.modern = own, own != ""
		}
	}
	if h.version != "" {
		out.Header.Set(carrier.VersionHeader, h.version)
	}
	out.Stateless = h.modern
	if !h.modern || request == nil {
		return
	}
	routed := client.Request{Method: request.Method, Params: request.Params}
	if request.Method == "tools/call" {
		routed.Header = client.ParamHeaders(h.schemas[rawjson.TextAt(request.Params, "name")], request.Params)
	}
	client.AddRouting(out.Header, &routed)
}

func (h *headers) learn(web *carrier.Streamable, method string, result json.RawMessage) {
	switch {
	case result == nil:
	case method == "initialize":
		version := rawjson.TextAt(result, "protocolVersion")
		h.mu.Lock()
		h.version = version
		h.mu.Unlock()
		web.OpenStream(version)
	case method == "tools/list":
		rawjson.Elements(rawjson.Get(result, "tools"), h.learnTool)
	}
}

func (h *headers) learnTool(tool []byte) {
	name, schema := rawjson.TextAt(tool, "name"), rawjson.Get(tool, "inputSchema")
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.schemas, name)
	if !client.HasMirrors(schema) || len(h.schemas) == listing.MaxTools {
		return
	}
	if h.schemas == nil {
		h.schemas = map[string]json.RawMessage{}
	}
	h.schemas[name] = schema
}
