package gateway

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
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
	case !rawjson.Absent(m.meta[mcp.MetaKeyLogLevel]) && !slices.Contains(jsonrpc.LogLevels, m.meta.Text(mcp.MetaKeyLogLevel)):
		return jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "%.50s is not a log level", m.meta[mcp.MetaKeyLogLevel])
	}
	return nil
}

func (x *exchange) initialize() json.RawMessage {
	self := x.self()
	c := x.client
	c.mu.Lock()
	if own := self.Text("protocolVersion"); jsonrpc.IsLegacy(own) && !c.isOpen() {
		c.terms.Version = min(c.terms.Version, own)
	}
	l := c.listener
	x.terms = c.terms
	c.mu.Unlock()
	if !c.isOpen() { // it has yet to list the tools
		l.tools.Store(x.conversation.toolsDigest())
	}
	if x.terms.Version < jsonrpc.LastLegacyVersion {
		self["capabilities"] = rawjson.Without(self["capabilities"], "tasks")
	}
	self["protocolVersion"] = rawjson.Quote(x.terms.Version)
	return self.Encode()
}

func (x *exchange) discover() json.RawMessage {
	self := x.self()
	self["supportedVersions"] = supportedVersions()
	self["_meta"] = rawjson.With(self["_meta"], mcp.MetaKeyServerInfo, self["serverInfo"])
	delete(self, "serverInfo")
	delete(self, "protocolVersion")
	return self.Encode()
}

// self returns what both handshakes say, with the serverInfo where the legacy era has it.
func (x *exchange) self() object {
	u := x.conversation.up
	x.awaitStart(handshakeWait)
	if u.g.standsIn() { // a bare tool list leaves a lazy server ready, but with no handshake
		ctx, cancel := context.WithDeadline(x.ctx, u.started.Add(handshakeWait))
		defer cancel()
		_, _ = u.sup.Describe(ctx, u.g.opts.Server) // without one, the gateway speaks for itself
	}
	u.learnOwnName()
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
	for _, status := range u.sup.Status() {
		if why := x.whyMissing(status); why != "" {
			instructions = append(instructions, fmt.Sprintf("# The server %q\n\nIts tools are missing %s", status.Server, why))
		}
	}
	if instructions != nil {
		self["instructions"] = rawjson.Quote(strings.Join(instructions, "\n\n"))
	}
	return self
}

// whyMissing says what the user can do about a server that has no tools, or returns "".
func (x *exchange) whyMissing(status mcpkeep.Status) string {
	u := x.conversation.up
	isLate := status.Tools == 0 && isComing(status.State) && !u.hasBeenReady(status.Server)
	switch {
	case status.Instance != "":
		return ""
	case needsLogin(status):
		return "until the user logs in: " + status.Error
	case isLate && x.clientName() == codex && u.g.answersEarly():
		return "because it is still starting. If it does start, the user's next session will have them."
	}
	return ""
}

// needsLogin reports whether a server's error has the command that would bring it back.
func needsLogin(status mcpkeep.Status) bool {
	wasRefused := status.Cause == fault.Unauthorized || status.Cause == fault.InsufficientScope
	return status.Cause == fault.LoginNeeded || wasRefused && strings.Contains(status.Error, "to log in, ")
}

// standIn returns a server's own handshake, changed only where the gateway makes a difference.
func (x *exchange) standIn(name string, said mcpkeep.Description) object {
	self := rawjson.ObjectOf(said.Result)
	capabilities := rawjson.ObjectOf(self["capabilities"])
	self["serverInfo"] = serverInfoOf(said)
	if isModern(said) != x.modern { // the gateway then follows tasks itself
		self = object{"instructions": self["instructions"], "serverInfo": self["serverInfo"]}
		delete(capabilities, "tasks")
		if extensions := capabilities["extensions"]; extensions != nil {
			capabilities["extensions"] = rawjson.Without(extensions, jsonrpc.TasksExtension)
		}
	}
	if capabilities.Has("tools") || len(x.conversation.tools(true)) > 0 { // they go when the server is parked
		capabilities["tools"] = rawjson.With(capabilities["tools"], "listChanged", jsonTrue)
	}
	self["capabilities"] = capabilities.Encode()
	if !self.Has("serverInfo") {
		self["serverInfo"] = object{"name": rawjson.Quote(name), "version": rawjson.Quote("")}.Encode()
	}
	return self
}

func serverInfoOf(said mcpkeep.Description) json.RawMessage {
	if info := rawjson.Get(said.Result, "_meta", mcp.MetaKeyServerInfo); rawjson.IsSet(info) {
		return info
	}
	return rawjson.Get(said.Result, "serverInfo")
}

// learnOwnName remembers what an unnamed server calls itself, for when it is down.
func (u *upstream) learnOwnName() {
	if !u.g.opts.Unnamed {
		return
	}
	if name := rawjson.TextAt(serverInfoOf(u.sup.Descriptions(nil)[u.g.opts.Server]), "name"); name != "" {
		u.g.ownName.Store(&name)
	}
}

// anyCapabilities is all that a server which is not known yet may turn out to have.
func (x *exchange) anyCapabilities() object {
	changing := json.RawMessage(`{"listChanged":true}`)
	capabilities := object{
		"tools": changing, "prompts": changing, "logging": emptyObject, "completions": emptyObject,
		"resources": json.RawMessage(`{"listChanged":true,"subscribe":true}`),
	}
	extensions := object{}
	if x.terms.Declares("extensions", jsonrpc.AppsExtension) {
		extensions[jsonrpc.AppsExtension] = emptyObject
	}
	if x.modern {
		extensions[jsonrpc.TasksExtension] = emptyObject
	} else {
		capabilities["tasks"] = json.RawMessage(`{"cancel":{},"list":{},"requests":{"tools":{"call":{}}}}`)
	}
	if len(extensions) > 0 {
		capabilities["extensions"] = extensions.Encode()
	}
	return capabilities
}
