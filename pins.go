package mcpkeep

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/mcpkeep/mcpkeep/internal/catalog"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/catalog/pins"
	"github.com/mcpkeep/mcpkeep/internal/server"
)

// WithheldTool is a tool of an entry with tools.pin, whose definition is not the accepted one.
// It is neither offered nor callable until [Supervisor.Accept] is given it.
type WithheldTool struct {
	// Server is the entry's name, and RemoteName the server's own name for the tool.
	Server     string `json:"server"`
	RemoteName string `json:"remote_name"`
	// Definition is the tool as the server lists it now, in the protocol's form.
	Definition json.RawMessage `json:"definition"`
	// Accepted is the definition that is pinned, or nil for a new tool.
	Accepted json.RawMessage `json:"accepted,omitempty"`
	// Diff shows a person all that differs between the two. It is plain text, safe for a terminal:
	// control and invisible characters are written as escapes.
	Diff string `json:"diff"`
	// Findings is as in [Tool].
	Findings []string `json:"findings,omitempty"`
}

// Withheld returns the tools that pins withhold now, by server and then by name.
func (s *Supervisor) Withheld() []WithheldTool {
	var tools []WithheldTool
	for _, w := range s.servers.Catalog.AllWithheld() {
		definition, accepted := pins.Encode(w.Tool), w.Pins.Definition(w.Tool.Name)
		tools = append(tools, WithheldTool{
			Server: w.Server, RemoteName: w.Tool.Name, Findings: slices.Clone(w.Tool.Findings),
			Definition: definition, Accepted: accepted, Diff: pins.Diff(accepted, definition),
		})
	}
	return tools
}

// Accept pins the Definition of each of tools, which come from [Supervisor.Withheld]. Only what was
// shown is accepted: a tool that has changed again since then stays withheld.
//
// When Accept returns nil, the pins are in force and, with a state directory, stored. Other programs
// that share the directory, the profile and the config file follow within a second or so. Each server's
// tools are accepted all together or not at all.
func (s *Supervisor) Accept(ctx context.Context, tools ...WithheldTool) error {
	if s.servers.IsClosed() {
		return errorOf(server.Closed(""), "")
	}
	byServer := map[string][]listing.Tool{}
	for _, tool := range tools {
		definition, err := listing.ParseDefinition(tool.Definition)
		if err == nil && definition.Name != tool.RemoteName {
			err = fmt.Errorf("it defines %q", definition.Name)
		}
		if err != nil {
			return fmt.Errorf("server %q: the definition of %q is unusable: %w", tool.Server, tool.RemoteName, err)
		}
		byServer[tool.Server] = append(byServer[tool.Server], definition)
	}
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(byServer)) {
		err := s.servers.Catalog.Accept(ctx, name, byServer[name])
		if errors.Is(err, catalog.ErrUnknownServer) {
			errs = append(errs, errorOf(server.Unknown(name), ""))
		} else if err != nil {
			errs = append(errs, fmt.Errorf("server %q: %w", name, err))
		}
	}
	return errors.Join(errs...)
}
