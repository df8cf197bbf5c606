package gateway

import (
	"encoding/json"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// The limits on one message from a client.
const (
	maxMessageBytes = 64 << 20
	// maxMembers bounds those of its params, and of their _meta. What is inside a member is not taken apart.
	maxMembers = 256
	// maxSelfBytes bounds what a client says of itself, which is kept.
	maxSelfBytes = 64 << 10
)

// overLimit refuses a request that would be refused again.
func overLimit(format string, args ...any) *jsonrpc.Error {
	return withOutcome(jsonrpc.Errorf(jsonrpc.CodeInvalidRequest, format, args...), mcpkeep.OutcomeNotSent)
}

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
	// hasBegun is set if the request is a later round of a call, whose earlier ones may have had their effects.
	hasBegun bool
	size     int
}

func (m *message) isRequest() bool { return m.Method != "" && m.ID != nil }
func (m *message) version() string { return m.meta.Text(mcp.MetaKeyProtocolVersion) }

// readMessage returns a refusal that is fit to be sent back. The message then has its id, if that is usable.
func readMessage(data []byte) (*message, *jsonrpc.Error) {
	decoded, refusal := jsonrpc.DecodeStrictly(data)
	m := &message{Message: decoded, size: len(data)}
	if refusal != nil {
		return m, refusal
	}
	members, metaMembers := 0, 0
	rawjson.Members(m.Params, func(key, value []byte) {
		members++
		switch string(key) {
		case "_meta":
			rawjson.Members(value, func(_, _ []byte) { metaMembers++ })
		case "requestState", "inputResponses":
			m.hasBegun = m.hasBegun || !rawjson.Absent(value)
		}
	})
	if max(members, metaMembers) > maxMembers {
		return m, overLimit("the params, or their _meta, have more than the limit of %d members", maxMembers)
	}
	params, err := jsonrpc.SplitParams(m.Params)
	if err != nil {
		return m, jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "%v", err)
	}
	m.params, m.meta = rawjson.ObjectOf(params.Rest), rawjson.ObjectOf(params.Meta)
	version := m.version()
	m.modern = version != "" && !jsonrpc.IsLegacy(version) || m.Method == jsonrpc.Discover
	if capabilities, _ := m.selfDescription(); (m.modern || m.Method == jsonrpc.Initialize) && len(capabilities) > maxSelfBytes {
		return m, overLimit("the client's capabilities are larger than the limit of %d KiB", maxSelfBytes>>10)
	}
	return m, nil
}

func (m *message) selfDescription() (capabilities, info json.RawMessage) {
	if m.modern {
		return m.meta[mcp.MetaKeyClientCapabilities], m.meta[mcp.MetaKeyClientInfo]
	}
	return m.params["capabilities"], m.params["clientInfo"]
}

// readOverlong returns what can be made of a message that is over the limit, from its first and last bytes.
// A request is refused under its own id. A response is one that has failed, so that the question's wait ends.
func readOverlong(id json.RawMessage, isResponse bool) (*message, *jsonrpc.Error) {
	m := &message{Message: jsonrpc.Message{ID: id}}
	tooLarge := jsonrpc.Errorf(jsonrpc.CodeInvalidRequest, "the message is larger than the limit of %d MiB, and was not sent on", maxMessageBytes>>20)
	if isResponse {
		m.Error = tooLarge
		return m, nil
	}
	return m, tooLarge
}

func notification(method string, params json.RawMessage) []byte {
	return jsonrpc.EncodeRequest(nil, method, params, nil)
}
