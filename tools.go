package mcpkeep

import (
	"context"
	"encoding/json"

	"github.com/mcpkeep/mcpkeep/internal/catalog"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/catalog/portable"
)

// Tool is a tool that can be handed to a model. Its slices are shared, and must not be changed.
type Tool struct {
	// Name is what [Supervisor.Call] takes: mcp__SERVER__TOOL, at most 64 of [A-Za-z0-9_], with a
	// hash where that would be too long or ambiguous. It is stable, and is not meant to be parsed.
	Name string `json:"name"`
	// Server is the entry's name, and RemoteName the server's own name for the tool.
	Server      string `json:"server"`
	RemoteName  string `json:"remote_name"`
	Title       string `json:"title,omitempty"`
	Description string `json:"description"`
	// The schemas and annotations are the server's own text, made valid UTF-8, and with {} where the
	// server wrote an empty object as []. See [Tool.PortableSchema].
	InputSchema  json.RawMessage `json:"input_schema"`
	OutputSchema json.RawMessage `json:"output_schema,omitempty"`
	Annotations  json.RawMessage `json:"annotations,omitempty"`
	// Meta, Icons and Execution are the tool's _meta, icons and execution, as the server wrote them.
	Meta      json.RawMessage `json:"meta,omitempty"`
	Icons     json.RawMessage `json:"icons,omitempty"`
	Execution json.RawMessage `json:"execution,omitempty"`
	// ReadOnly is set if the live server marks the tool readOnlyHint: true.
	ReadOnly bool `json:"read_only,omitempty"`
	// Parallel is the entry's supports_parallel_tool_calls: the host may batch calls to it.
	Parallel bool `json:"parallel,omitempty"`
	// Cached is set while the definition comes from the server's record and not from the server.
	Cached bool `json:"cached,omitempty"`
	// Changed is set once the title, description, schemas or annotations have changed under this name:
	// in this run or, with a state directory, since the last.
	Changed bool `json:"changed,omitempty"`
	// Findings lists prompt-injection phrasing and invisible characters in the tool's texts.
	Findings []string `json:"findings,omitempty"`
}

// PortableSchema returns InputSchema in the form that Anthropic, OpenAI and Gemini models all take:
// an object root with properties, no $ref, no combinator at the root, and items on every array.
// It accepts the same arguments, unless caveats says how it differs. caveats also names what a provider
// may still refuse. It is computed on each call.
func (t Tool) PortableSchema() (schema json.RawMessage, caveats []string) {
	return portable.Convert(t.InputSchema)
}

// Tools returns the tools on offer, by server and then by the server's own name, with its utility
// tools last. A server's tools stay through a reconnect or a recycle, and go when it parks or stops.
// Those that it reserves for an app, and those that a pin withholds, are left out.
func (s *Supervisor) Tools() []Tool { return s.ToolsFor(nil) }

// ToolsFor is [Supervisor.Tools] for one conversation. Where that has an instance of its own, the tools are
// those that this instance lists. It starts none: [Supervisor.WaitReadyFor] does, for a user.
func (s *Supervisor) ToolsFor(c *Conversation) []Tool {
	items := s.servers.Tools(c.inner())
	tools := make([]Tool, len(items))
	for i, item := range items {
		t := definitionOf(item.Server, item.Tool)
		t.Name = item.Name
		t.Parallel, t.Cached, t.Changed = item.Parallel, item.Cached, item.Changed
		tools[i] = t
	}
	return tools
}

// AppTools returns the tools that a server reserves for an app, which [Supervisor.Tools] leaves out since
// they are not for a model. Filters and pins apply. They have no Name, so use
// [Supervisor.CallRemote], and Changed is never set. Of the options, only [WithConversation] counts.
func (s *Supervisor) AppTools(server string, opts ...CallOption) []Tool {
	caller := newRequest(server, "", opts).conversation.inner()
	l, failure := s.servers.LeaseOf(server, caller)
	if failure != nil {
		return nil
	}
	if l = l.Describer(caller); l == nil {
		return nil
	}
	snapshot := l.Instance.Snapshot()
	if snapshot.Listing == nil || snapshot.Refusing() {
		return nil
	}
	entry := l.Definition.Entry()
	var tools []Tool
	for _, t := range snapshot.Listing.Tools {
		if t.AppOnly && catalog.Allowed(entry.Tools, t.Name) && !s.servers.Catalog.Withholds(l.Key(), t.Name) {
			tool := definitionOf(server, t.WithoutTags())
			tool.Parallel, tool.Cached = entry.ParallelCalls, snapshot.Listing.Cached
			tools = append(tools, tool)
		}
	}
	return tools
}

// FindTool returns where a name in [Supervisor.Tools] leads. It waits and fails as [Supervisor.Call] does
// for that. c may be nil.
func (s *Supervisor) FindTool(ctx context.Context, name string, c *Conversation) (server, remoteName string, _ error) {
	server, remoteName, failure := s.servers.Lookup(ctx, name, c.inner())
	if failure != nil {
		return "", "", errorOf(failure, name)
	}
	return server, remoteName, nil
}

func definitionOf(server string, t *listing.Tool) Tool {
	return Tool{
		Server: server, RemoteName: t.Name, Title: t.Title, Description: t.Description,
		InputSchema: t.InputSchema, OutputSchema: t.OutputSchema, Annotations: t.Annotations,
		Meta: t.Meta, Icons: t.Icons, Execution: t.Execution, ReadOnly: t.ReadOnly, Findings: t.Findings,
	}
}

// ToolsVersion grows whenever the names or definitions in Tools change, or those in any conversation's
// ToolsFor. Read it before Tools.
func (s *Supervisor) ToolsVersion() uint64 { return s.servers.Catalog.Version() }

// ToolsChanged returns a channel that is closed when ToolsVersion next grows. Get it before Tools.
func (s *Supervisor) ToolsChanged() <-chan struct{} { return s.servers.Catalog.Changed() }

// UpdateTools returns current in the order that keeps most of a model's prompt cache valid, given
// the list that it was last sent: old tools keep their places, and new ones go last.
// Tools that are no longer offered are left out.
func UpdateTools(sent, current []Tool) []Tool {
	unplaced := make(map[string]Tool, len(current))
	for _, t := range current {
		unplaced[t.Name] = t
	}
	updated := make([]Tool, 0, len(current))
	for _, list := range [][]Tool{sent, current} {
		for _, t := range list {
			if latest, ok := unplaced[t.Name]; ok {
				updated = append(updated, latest)
				delete(unplaced, t.Name)
			}
		}
	}
	return updated
}
