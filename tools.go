package mcpkeep

import (
	"encoding/json"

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
	// Cached is set while the definition comes from the disk cache and not from the server.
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
func (s *Supervisor) Tools() []Tool {
	s.noteToolsUsed()
	shelves, total := s.catalog.Shelves()
	tools := make([]Tool, 0, total)
	for _, shelf := range shelves {
		for _, item := range shelf {
			t := definitionOf(item.Server, item.Tool)
			t.Name = item.Name
			t.Parallel, t.Cached, t.Changed = item.Parallel, item.Cached, item.Changed
			tools = append(tools, t)
		}
	}
	return tools
}

func definitionOf(server string, t *listing.Tool) Tool {
	return Tool{
		Server: server, RemoteName: t.Name, Title: t.Title, Description: t.Description,
		InputSchema: t.InputSchema, OutputSchema: t.OutputSchema, Annotations: t.Annotations,
		Meta: t.Meta, Icons: t.Icons, Execution: t.Execution, ReadOnly: t.ReadOnly, Findings: t.Findings,
	}
}

// noteToolsUsed has each list that has outlived its ttlMs fetched again, in the background.
func (s *Supervisor) noteToolsUsed() {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, e := range s.entries {
		if e.lease != nil {
			e.lease.Driver.ToolsUsed()
		}
	}
}

// ToolsVersion grows whenever the names or definitions in Tools change. Read it before Tools.
func (s *Supervisor) ToolsVersion() uint64 { return s.catalog.Version() }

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
