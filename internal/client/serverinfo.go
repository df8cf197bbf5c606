package client

import (
	"encoding/json"
	"regexp"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// This file reads what a server says of itself, and puts up with parts of the wrong shape.

const (
	// draftVersion was never published, but the first servers speak it.
	draftVersion = "2024-10-07"

	// mostMended bounds the capabilities that are mended, since each costs a copy of them all.
	mostMended = 32
)

// ServerInfo is what a server said of itself, in either era.
type ServerInfo struct {
	// Raw is the result of initialize or server/discover, as it was written.
	Raw     json.RawMessage
	Modern  bool
	Version string
	// Capabilities is an object, and so is each of its members.
	Capabilities   json.RawMessage
	Implementation json.RawMessage
	Instructions   string
}

// Offers reports whether the server has a capability, or a feature of one.
func (info *ServerInfo) Offers(path ...string) bool {
	return truthy(rawjson.Get(info.Capabilities, path...))
}

func truthy(value []byte) bool {
	return !rawjson.Absent(value) && !slices.Contains([]string{`false`, `"false"`, `0`, `""`}, string(value))
}

func readServerInfo(result json.RawMessage, version string, tolerated *jsonrpc.Tolerated) ServerInfo {
	info := ServerInfo{
		Raw: result, Version: version, Modern: version == jsonrpc.ModernVersion,
		Implementation: rawjson.Get(result, "serverInfo"), Instructions: rawjson.TextAt(result, "instructions"),
		Capabilities: rawjson.Get(result, "capabilities"),
	}
	if inMeta := rawjson.Get(result, "_meta", mcp.MetaKeyServerInfo); inMeta != nil {
		info.Implementation = inMeta
	}
	if !rawjson.IsObject(info.Capabilities) {
		info.Capabilities = json.RawMessage("{}")
	}
	mended := 0
	rawjson.Members(info.Capabilities, func(name, value []byte) {
		if rawjson.IsObject(value) || mended == mostMended {
			return
		}
		mended++
		info.Capabilities = rawjson.Without(info.Capabilities, string(name))
		if truthy(value) { // such as true, or PHP's []
			info.Capabilities = rawjson.With(info.Capabilities, string(name), []byte("{}"))
			tolerated.Add(jsonrpc.OddCapabilities)
		}
	})
	return info
}

var date = regexp.MustCompile(`^\d{4}-\d\d-\d\d$`)

// speaksLegacy reports whether a version can be the answer to initialize. The legacy versions differ only
// in what they add, so one that we do not know is taken as well.
func speaksLegacy(version string) bool { return date.MatchString(version) && version >= draftVersion }

// versionsIn reads a list of versions.
func versionsIn(list json.RawMessage) (versions []string) {
	rawjson.Elements(list, func(value []byte) {
		if version, ok := rawjson.Text(value); ok {
			versions = append(versions, version)
		}
	})
	return versions
}

var (
	anyDate      = regexp.MustCompile(`\b\d{4}-\d\d-\d\d\b`)
	aboutVersion = regexp.MustCompile(`(?i)protocol.?version|(?:unsupported|incompatible) (?:mcp )?(?:protocol|version)`)
)

// versionsOffered returns the versions that a refusal of initialize names, other than the one refused.
// Few servers put them where the protocol says. It reports false if the refusal is about something else.
func versionsOffered(refusal *jsonrpc.Error, refused string) (offered []string, isAboutVersion bool) {
	if listed := versionsIn(rawjson.Get(refusal.Data, "supported")); len(listed) > 0 {
		return listed, true
	}
	if refusal.Code != mcp.CodeUnsupportedProtocolVersion && !aboutVersion.MatchString(refusal.Message) {
		return nil, false
	}
	const most = 16
	named := anyDate.FindAllString(refusal.Message+" "+string(refusal.Data), most)
	return slices.DeleteFunc(named, func(version string) bool { return version == refused }), true
}

// bestLegacy returns the latest legacy version among those offered, other than the one refused, or "".
func bestLegacy(offered []string, refused string) (best string) {
	for _, version := range offered {
		if speaksLegacy(version) && version < jsonrpc.ModernVersion && version != refused {
			best = max(best, version)
		}
	}
	return best
}
