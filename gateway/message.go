package gateway

import (
	"encoding/json"
	"fmt"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// maxMessageBytes bounds one message from a client.
const maxMessageBytes = 64 << 20

var errTooLarge = fmt.Errorf("the message is larger than the limit of %d MiB, and was not run", maxMessageBytes>>20)

type object = rawjson.Object

var (
	emptyObject = json.RawMessage(`{}`)
	jsonTrue    = json.RawMessage(`true`)
)

// A message is a request, a notification or a response from a client.
type message struct {
	jsonrpc.Message
	// params lacks its _meta, which is meta.
	params, meta object
	// modern is set if the message belongs to no legacy session.
	modern bool
}

func (m *message) isRequest() bool { return m.Method != "" && m.ID != nil }
func (m *message) version() string { return m.meta.Text(mcp.MetaKeyProtocolVersion) }

// readMessage returns a refusal that is fit to be sent back. The message then has its id, if that is usable.
func readMessage(data []byte) (*message, *jsonrpc.Error) {
	decoded, refusal := jsonrpc.DecodeStrictly(data)
	m := &message{Message: decoded}
	if refusal != nil {
		return m, refusal
	}
	params, err := jsonrpc.SplitParams(m.Params)
	if err != nil {
		return m, jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "%v", err)
	}
	m.params, m.meta = rawjson.ObjectOf(params.Rest), rawjson.ObjectOf(params.Meta)
	version := m.version()
	m.modern = version != "" && !jsonrpc.IsLegacy(version) || m.Method == jsonrpc.Discover
	return m, nil
}

func notification(method string, params json.RawMessage) []byte {
	return jsonrpc.EncodeRequest(nil, method, params, nil)
}
