package gateway

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// This file says what the gateway is, in either era. A client's handshake never reaches a server.

const (
	modernVersion = "2026-07-28"
	// handshakeWait is how long after their start the servers may hold up a client's handshake.
	handshakeWait = 8 * time.Second
)

// legacyVersions has the latest first.
var legacyVersions = []string{"2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"}

func isLegacyVersion(version string) bool { return slices.Contains(legacyVersions, version) }

// legacyOnly holds the methods that protocol 2026-07-28 has dropped.
var legacyOnly = map[string]bool{
	"initialize": true, "ping": true, "logging/setLevel": true, "resources/subscribe": true,
	"resources/unsubscribe": true, "tasks/list": true, "tasks/result": true,
}

func supportedVersions() json.RawMessage {
	versions := []json.RawMessage{quote(modernVersion)}
	for _, version := range legacyVersions {
		versions = append(versions, quote(version))
	}
	return array(versions)
}

func unsupportedVersion(version string) *jsonrpc.Error {
	refusal := refuse(mcp.CodeUnsupportedProtocolVersion, "unsupported protocol version")
	refusal.Data = object{"supported": supportedVersions(), "requested": quote(version)}.encode()
	return refusal
}

// checkModern checks what every request must say on protocol 2026-07-28.
func checkModern(m *message) *jsonrpc.Error {
	switch {
	case m.meta.version == "":
		return refuse(jsonrpc.CodeInvalidParams, "_meta lacks %s", mcp.MetaKeyProtocolVersion)
	case m.meta.version != modernVersion:
		return unsupportedVersion(m.meta.version)
	case !m.meta.has(mcp.MetaKeyClientCapabilities):
		return refuse(jsonrpc.CodeInvalidParams, "_meta lacks %s", mcp.MetaKeyClientCapabilities)
	}
	return nil
}

func (x *exchange) initialize() json.RawMessage {
	self := x.self()
	if !x.client.isInitialized() {
		x.client.noteToolsVersion(x.up.sup.ToolsVersion())
	}
	version := x.Params.text("protocolVersion")
	if !isLegacyVersion(version) {
		version = legacyVersions[0]
	}
	if own := self.text("protocolVersion"); isLegacyVersion(own) {
		version = min(version, own)
	}
	return self.encode(member{"protocolVersion", quote(version)})
}

func (x *exchange) discover() json.RawMessage {
	result := x.self().with("supportedVersions", supportedVersions())
	result["_meta"] = result.child("_meta").encode(member{mcp.MetaKeyServerInfo, result["serverInfo"]})
	delete(result, "serverInfo")
	delete(result, "protocolVersion")
	return modernize(result, true).encode()
}

// self returns what both handshakes say, with the serverInfo where the legacy era has it.
func (x *exchange) self() object {
	x.up.awaitStart(x.ctx, handshakeWait)
	hellos := x.up.known(x.ctx)
	name := x.up.g.opts.Server
	if h, known := hellos[name]; known {
		return x.standIn(name, h)
	}
	x.up.guessed.Store(true)
	self := object{"serverInfo": gatewayInfo(), "capabilities": x.anyCapabilities().encode()}
	var instructions []string
	for _, server := range slices.Sorted(maps.Keys(hellos)) {
		if text := hellos[server].text("instructions"); text != "" {
			instructions = append(instructions, fmt.Sprintf("# The server %q\n\n%s", server, text))
		}
	}
	if instructions != nil {
		self["instructions"] = quote(strings.Join(instructions, "\n\n"))
	}
	return self
}

// standIn returns a server's own handshake, changed only where the gateway makes a difference.
func (x *exchange) standIn(name string, h hello) object {
	self := h.object
	capabilities := h.child("capabilities")
	if h.isModern != x.modern { // the gateway then follows tasks itself
		self = object{"instructions": h.object["instructions"], "serverInfo": h.object["serverInfo"]}
		delete(capabilities, "tasks")
		if extensions := capabilities.child("extensions"); extensions.has(tasksExtension) {
			capabilities["extensions"] = extensions.encode(member{tasksExtension, nil})
		}
	}
	if h.offers("tools") || len(x.up.sup.Tools()) > 0 { // they go when the server is parked
		capabilities["tools"] = capabilities.child("tools").encode(member{"listChanged", jsonTrue})
	}
	self = self.with("capabilities", capabilities.encode())
	if meta := h.child("_meta"); meta.has(mcp.MetaKeyServerInfo) {
		self["serverInfo"] = meta[mcp.MetaKeyServerInfo]
	}
	if !self.has("serverInfo") {
		self["serverInfo"] = object{"name": quote(name), "version": quote("")}.encode()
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
		return capabilities.with("extensions", object{tasksExtension: emptyObject}.encode())
	}
	return capabilities.with("tasks", json.RawMessage(`{"cancel":{},"list":{},"requests":{"tools":{"call":{}}}}`))
}

func gatewayInfo() json.RawMessage {
	version := "(devel)"
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" {
		version = build.Main.Version
	}
	return object{"name": quote("mcpkeep"), "version": quote(version)}.encode()
}

// cacheable holds the methods whose modern results say how long they may be kept.
var cacheable = map[string]bool{
	"tools/list": true, "prompts/list": true, "resources/list": true, "resources/templates/list": true,
	"resources/read": true,
}

// modernize adds to a result what protocol 2026-07-28 demands, where that is missing.
func modernize(result object, isCacheable bool) object {
	demanded := object{"resultType": quote("complete")}
	if isCacheable {
		demanded["ttlMs"], demanded["cacheScope"] = json.RawMessage("0"), quote("private")
	}
	maps.Copy(demanded, result)
	return demanded
}

// own encodes a result of the gateway's own making.
func (x *exchange) own(result object) json.RawMessage {
	if x.modern {
		result = modernize(result, cacheable[x.Method])
	}
	return result.encode()
}

// fromLegacy fits a legacy server's result to a modern client. Most need only their type, and are not read.
func (x *exchange) fromLegacy(result json.RawMessage) json.RawMessage {
	members, isObject := bytes.CutPrefix(result, []byte(`{"`))
	if !isObject || cacheable[x.Method] || bytes.Contains(members, []byte(`resultType"`)) {
		return x.own(objectOf(result))
	}
	return slices.Concat([]byte(`{"resultType":"complete","`), members)
}
