package gateway

import (
	"cmp"
	"encoding/json"
	"hash/maphash"
	"regexp"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/catalog"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

const (
	separator = "__"
	// usualNameLength leaves room for a client's prefix within the 64 characters that many model providers take.
	usualNameLength = 64 - len("mcp__mcpkeep__")
	leastNameLength = 16
)

var unfitForAName = regexp.MustCompile(`[^A-Za-z0-9]`)

// listTools answers from the supervisor's list, which stays whole while a server restarts.
func (x *exchange) listTools() (json.RawMessage, error) {
	talk, u := x.conversation, x.conversation.up
	x.awaitStart(firstListWait)
	withApps := u.g.standsIn() || x.terms.Declares("extensions", jsonrpc.AppsExtension)
	tools := talk.tools(withApps)
	if len(tools) == 0 { // an empty list would hide why nothing works
		if err := talk.awaitAnyServer(x.ctx); err != nil {
			return nil, err
		}
		tools = talk.tools(withApps)
	}
	views := talk.summarizeTools().views
	definitions := make([]json.RawMessage, len(tools))
	for i, t := range tools {
		if view := viewOf(t); len(views[view]) > 1 {
			t.Meta = withView(t.Meta, qualify(t.Server, view))
		}
		definitions[i] = definitionOf(t)
	}
	return object{"tools": rawjson.Array(definitions...)}.Encode(), nil
}

// tools returns the tools on offer, under the names that the clients know.
func (talk *conversation) tools(withApps bool) []mcpkeep.Tool {
	u := talk.up
	tools := u.sup.ToolsFor(talk.core)
	forModels := len(tools)
	if withApps {
		for _, server := range u.serverNames() {
			tools = append(tools, u.sup.AppTools(server, mcpkeep.WithConversation(talk.core))...)
		}
	}
	uses := map[string]int{}
	for _, t := range tools[forModels:] {
		uses[t.RemoteName]++
	}
	for i, t := range tools {
		switch {
		case u.g.standsIn(), i >= forModels && uses[t.RemoteName] == 1 && !strings.Contains(t.RemoteName, separator):
			tools[i].Name = t.RemoteName // a view knows no other
		case i >= forModels:
			tools[i].Name = t.Server + separator + t.RemoteName
		default:
			tools[i].Name = u.shorten(strings.TrimPrefix(t.Name, catalog.NamePrefix))
		}
	}
	return tools
}

func (g *Gateway) longestToolName() int { return cmp.Or(g.opts.MaxNameLength, usualNameLength) }

// shorten fits a name to the limit, and remembers the whole of one that it cuts.
func (u *upstream) shorten(name string) string {
	short := catalog.Shorten(name, u.g.longestToolName())
	if short != name {
		u.longNames.put(short, name)
	}
	return short
}

func definitionOf(t mcpkeep.Tool) json.RawMessage {
	definition := object{
		"name": rawjson.Quote(t.Name), "inputSchema": t.InputSchema, "outputSchema": t.OutputSchema,
		"annotations": t.Annotations, "_meta": t.Meta, "icons": t.Icons, "execution": t.Execution,
	}
	if t.Title != "" {
		definition["title"] = rawjson.Quote(t.Title)
	}
	if t.Description != "" {
		definition["description"] = rawjson.Quote(t.Description)
	}
	return definition.Encode()
}

// olderViewKey is where the first apps named a tool's view.
const olderViewKey = "ui/resourceUri"

// viewOf returns the URI of the app that shows a tool's results, or "".
func viewOf(t mcpkeep.Tool) string {
	return cmp.Or(rawjson.TextAt(t.Meta, "ui", "resourceUri"), rawjson.TextAt(t.Meta, olderViewKey))
}

func withView(meta json.RawMessage, uri string) json.RawMessage {
	if rawjson.Get(meta, olderViewKey) != nil {
		meta = rawjson.With(meta, olderViewKey, rawjson.Quote(uri))
	}
	return rawjson.With(meta, "ui", rawjson.With(rawjson.Get(meta, "ui"), "resourceUri", rawjson.Quote(uri)))
}

// A toolSummary is what the gateway needs of a conversation's tools between lists. It is immutable.
type toolSummary struct {
	// version is the supervisor's ToolsVersion, which also grows when only another conversation's tools change.
	version, digest uint64
	// mirrored holds the schemas of the tools that repeat arguments in headers.
	mirrored map[string]json.RawMessage
	// servers holds the server of each tool that is for a model, and views the servers that name each view.
	servers map[string]string
	views   map[string][]string
}

var digestSeed = maphash.MakeSeed()

func (talk *conversation) summarizeTools() *toolSummary {
	version := talk.up.sup.ToolsVersion()
	if known := talk.toolSummary.Load(); known != nil && known.version == version {
		return known
	}
	summary := &toolSummary{
		version: version, mirrored: map[string]json.RawMessage{}, servers: map[string]string{}, views: map[string][]string{},
	}
	for _, t := range talk.tools(true) {
		summary.digest += maphash.Bytes(digestSeed, definitionOf(t))
		if jsonrpc.HasMirrors(t.InputSchema) {
			summary.mirrored[t.Name] = t.InputSchema
		}
		if view := viewOf(t); view != "" && !slices.Contains(summary.views[view], t.Server) {
			summary.views[view] = append(summary.views[view], t.Server)
		}
	}
	if talk.core == nil { // only stdio has an order to keep
		for _, t := range talk.tools(false) {
			summary.servers[t.Name] = t.Server
		}
	}
	talk.toolSummary.Store(summary)
	return summary
}

func (talk *conversation) toolsDigest() uint64 { return talk.summarizeTools().digest }

// toolsOfApps returns the tools that an app's view may mean by a name. A view uses its server's own names.
func (talk *conversation) toolsOfApps(name string) (found []mcpkeep.Tool) {
	tools, hasApp := talk.tools(true), map[string]bool{}
	for _, t := range tools {
		hasApp[t.Server] = hasApp[t.Server] || rawjson.Get(t.Meta, "ui") != nil || viewOf(t) != ""
	}
	return slices.DeleteFunc(tools, func(t mcpkeep.Tool) bool { return !hasApp[t.Server] || t.RemoteName != name && t.Name != name })
}
