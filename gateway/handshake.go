package gateway

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/base/version"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// This file says what the gateway is, in either era. A client's handshake never reaches a server.

// handshakeWait is how long after their start the servers may hold up a client's handshake.
const handshakeWait = 8 * time.Second

func supportedVersions() json.RawMessage {
	versions := []json.RawMessage{rawjson.Quote(jsonrpc.ModernVersion)}
	for _, version := range jsonrpc.LegacyVersions {
		versions = append(versions, rawjson.Quote(version))
	}
	return rawjson.Array(versions...)
}

func unsupportedVersion(version string) *jsonrpc.Error {
	refusal := jsonrpc.Errorf(mcp.CodeUnsupportedProtocolVersion, "unsupported protocol version")
	refusal.Data = object{"supported": supportedVersions(), "requested": rawjson.Quote(version)}.Encode()
	return refusal
}

// checkModern checks what every request must say on protocol 2026-07-28.
func checkModern(m *message) *jsonrpc.Error {
	switch {
	case m.version() == "":
		return jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "_meta lacks %s", mcp.MetaKeyProtocolVersion)
	case m.version() != jsonrpc.ModernVersion:
		return unsupportedVersion(m.version())
	case !m.meta.Has(mcp.MetaKeyClientCapabilities):
		return jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "_meta lacks %s", mcp.MetaKeyClientCapabilities)
	}
	return nil
}

func (x *exchange) initialize() json.RawMessage {
	self := x.self()
	x.client.mu.Lock()
	l := x.client.listener
	x.client.mu.Unlock()
	if !x.client.isOpen() { // it has yet to list the tools
		l.tools.Store(x.conversation.toolsDigest())
	}
	version := x.params.Text("protocolVersion")
	if !jsonrpc.IsLegacy(version) {
		version = jsonrpc.LastLegacyVersion
	}
	if own := self.Text("protocolVersion"); jsonrpc.IsLegacy(own) {
		version = min(version, own)
	}
	self["protocolVersion"] = rawjson.Quote(version)
	return self.Encode()
}

func (x *exchange) discover() json.RawMessage {
	self := x.self()
	self["supportedVersions"] = supportedVersions()
	self["_meta"] = rawjson.With(self["_meta"], mcp.MetaKeyServerInfo, self["serverInfo"])
	delete(self, "serverInfo")
	delete(self, "protocolVersion")
	return x.own(self)
}

// self returns what both handshakes say, with the serverInfo where the legacy era has it.
func (x *exchange) self() object {
	u := x.conversation.up
	u.awaitStart(x.ctx, handshakeWait)
	descriptions := x.conversation.descriptions()
	if said, known := descriptions[u.g.opts.Server]; known {
		return x.standIn(u.g.opts.Server, said)
	}
	u.guessed.Store(true)
	self := object{"serverInfo": object{"name": rawjson.Quote("mcpkeep"), "version": rawjson.Quote(version.Get())}.Encode(), "capabilities": x.anyCapabilities().Encode()}
	var instructions []string
	for _, server := range slices.Sorted(maps.Keys(descriptions)) {
		if text := rawjson.TextAt(descriptions[server].Result, "instructions"); text != "" {
			instructions = append(instructions, fmt.Sprintf("# The server %q\n\n%s", server, text))
		}
	}
	if instructions != nil {
		self["instructions"] = rawjson.Quote(strings.Join(instructions, "\n\n"))
	}
	return self
}

// standIn returns a server's own handshake, changed only where the gateway makes a difference.
func (x *exchange) standIn(name string, said mcpkeep.Description) object {
	self := rawjson.ObjectOf(said.Result)
	capabilities := rawjson.ObjectOf(self["capabilities"])
	if info := rawjson.Get(self["_meta"], mcp.MetaKeyServerInfo); rawjson.IsSet(info) {
		self["serverInfo"] = info
	}
	if isModern(said) != x.modern { // the gateway then follows tasks itself
		self = object{"instructions": self["instructions"], "serverInfo": self["serverInfo"]}
		delete(capabilities, "tasks")
		if extensions := capabilities["extensions"]; extensions != nil {
			capabilities["extensions"] = rawjson.Without(extensions, jsonrpc.TasksExtension)
		}
	}
	if capabilities.Has("tools") || len(x.conversation.tools()) > 0 { // they go when the server is parked
		capabilities["tools"] = rawjson.With(capabilities["tools"], "listChanged", jsonTrue)
	}
	self["capabilities"] = capabilities.Encode()
	if !self.Has("serverInfo") {
		self["serverInfo"] = object{"name": rawjson.Quote(name), "version": rawjson.Quote("")}.Encode()
	}
	return self
}

// anyCapabilities is all that a server which is not known yet may turn out to have.
func (x *exchange) anyCapabilities() object {
	changing := json.RawMessage(`{"listChanged":true}`)
	capabilities := object{
		"tools": changing, "prompts": changing, "logging": emptyObject, "completions": emptyObject,
		"resources": json.RawMessage(`{"listChanged":true,"subscribe":true}`),
	}
	if x.modern {
		capabilities["extensions"] = object{jsonrpc.TasksExtension: emptyObject}.Encode()
	} else {
		capabilities["tasks"] = json.RawMessage(`{"cancel":{},"list":{},"requests":{"tools":{"call":{}}}}`)
	}
	return capabilities
}

// modernize adds to a result what protocol 2026-07-28 demands, where that is missing.
func modernize(result object, isCacheable bool) object {
	demanded := object{"resultType": rawjson.Quote("complete")}
	if isCacheable {
		demanded["ttlMs"], demanded["cacheScope"] = json.RawMessage("0"), rawjson.Quote("private")
	}
	maps.Copy(demanded, result)
	return demanded
}

// own encodes a result of the gateway's own making.
func (x *exchange) own(result object) json.RawMessage {
	if x.modern {
		result = modernize(result, jsonrpc.Lookup(x.Method).Cacheable)
	}
	return result.Encode()
}

// fromLegacy fits a legacy server's result to a modern client. Most need only their type, and are not read.
func (x *exchange) fromLegacy(result json.RawMessage) json.RawMessage {
	members, isObject := bytes.CutPrefix(result, []byte(`{"`))
	if !isObject || jsonrpc.Lookup(x.Method).Cacheable || bytes.Contains(members, []byte(`resultType"`)) {
		return x.own(rawjson.ObjectOf(result))
	}
	return slices.Concat([]byte(`{"resultType":"complete","`), members)
}
