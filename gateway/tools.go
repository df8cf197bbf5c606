package gateway

import (
	"encoding/json"
	"fmt"
	"hash/maphash"
	"strings"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/gateway/internal/fit"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

const (
	separator = "__"
	// namePrefix begins each name that the supervisor gives. A client adds a prefix of its own, so ours goes.
	namePrefix = "mcp" + separator
)

// listTools answers from the supervisor's list, which stays whole while a server restarts.
func (x *exchange) listTools() (json.RawMessage, error) {
	talk, u := x.conversation, x.conversation.up
	u.awaitStart(x.ctx, firstListWait)
	tools := talk.tools()
	if u.g.standsIn() && len(tools) == 0 {
		// There is no other server to hold up, and an empty list would hide why this one does not work.
		if err := u.sup.WaitReady(x.ctx, u.g.opts.Server); err != nil {
			return nil, fmt.Errorf("%w: %w", mcpkeep.ErrNotSent, err)
		}
		tools = talk.tools()
	}
	definitions := make([]json.RawMessage, len(tools))
	for i, t := range tools {
		definitions[i] = definitionOf(t)
	}
	return x.own(object{"tools": rawjson.Array(definitions...)}), nil
}

// tools returns those on offer, under the names that the clients know.
func (talk *conversation) tools() []mcpkeep.Tool {
	u := talk.up
	tools := u.sup.ToolsFor(talk.core)
	if u.g.standsIn() {
		tools = append(tools, u.sup.AppTools(u.g.opts.Server, mcpkeep.WithConversation(talk.core))...)
	}
	for i, t := range tools {
		if tools[i].Name = strings.TrimPrefix(t.Name, namePrefix); u.g.standsIn() {
			tools[i].Name = t.RemoteName
		}
	}
	return tools
}

func definitionOf(t mcpkeep.Tool) json.RawMessage {
	definition := object{
		"name": rawjson.Quote(t.Name), "inputSchema": t.InputSchema, "outputSchema": fit.AdmitNotice(t.OutputSchema),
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

// A toolSummary is what the gateway needs of a conversation's tools between lists. It is immutable.
type toolSummary struct {
	// version is the supervisor's, which also grows when only another conversation's tools change.
	version, digest uint64
	// mirrored holds the schemas of the tools that repeat arguments in headers.
	mirrored map[string]json.RawMessage
}

var digestSeed = maphash.MakeSeed()

func (talk *conversation) summarizeTools() *toolSummary {
	version := talk.up.sup.ToolsVersion()
	if known := talk.toolSummary.Load(); known != nil && known.version == version {
		return known
	}
	summary := &toolSummary{version: version, mirrored: map[string]json.RawMessage{}}
	for _, t := range talk.tools() {
		summary.digest += maphash.Bytes(digestSeed, definitionOf(t))
		if jsonrpc.HasMirrors(t.InputSchema) {
			summary.mirrored[t.Name] = t.InputSchema
		}
	}
	talk.toolSummary.Store(summary)
	return summary
}

func (talk *conversation) toolsDigest() uint64 { return talk.summarizeTools().digest }
