package mcpkeep

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
)

// Resources returns all of a server's resources, always from the server. More than 50 pages or
// 100,000 items are an error.
func (s *Supervisor) Resources(ctx context.Context, server string, opts ...CallOption) ([]*mcp.Resource, error) {
	return listAll[mcp.Resource](ctx, s, server, "resources/list", "resources", opts)
}

// ResourceTemplates is [Supervisor.Resources] for the templates.
func (s *Supervisor) ResourceTemplates(
	ctx context.Context, server string, opts ...CallOption,
) ([]*mcp.ResourceTemplate, error) {
	return listAll[mcp.ResourceTemplate](ctx, s, server, "resources/templates/list", "resourceTemplates", opts)
}

// Prompts is [Supervisor.Resources] for the prompts.
func (s *Supervisor) Prompts(ctx context.Context, server string, opts ...CallOption) ([]*mcp.Prompt, error) {
	return listAll[mcp.Prompt](ctx, s, server, "prompts/list", "prompts", opts)
}

// ReadResource reads one resource, always from the server.
func (s *Supervisor) ReadResource(
	ctx context.Context, server, uri string, opts ...CallOption,
) (*mcp.ReadResourceResult, error) {
	return requestInto[mcp.ReadResourceResult](ctx, s, server, "resources/read", uriParams(uri), opts)
}

// GetPrompt returns a prompt, filled in with its arguments.
func (s *Supervisor) GetPrompt(
	ctx context.Context, server, name string, arguments map[string]string, opts ...CallOption,
) (*mcp.GetPromptResult, error) {
	params := &mcp.GetPromptParams{Name: name, Arguments: arguments}
	return requestInto[mcp.GetPromptResult](ctx, s, server, "prompts/get", params, opts)
}

func requestInto[T any](
	ctx context.Context, s *Supervisor, server, method string, params any, opts []CallOption,
) (*T, error) {
	follow := func(o *callOptions) { o.unfollowed = false } // T has no room for a question or a task
	raw, err := s.Request(ctx, server, method, params, append(slices.Clip(opts), follow)...)
	if err != nil {
		return nil, err
	}
	result := new(T)
	if json.Unmarshal(raw, result) != nil {
		return nil, unusable(server, fault.BadReply,
			errors.New("the reply could not be used: it is not in the protocol's shape"))
	}
	return result, nil
}

func unusable(server, cause string, err error) *Error {
	return &Error{Server: server, Cause: cause, Err: err, outcome: ErrOutcomeUnknown}
}

// listAll leaves out an item that is malformed, and logs that, so that it does not cost the others.
func listAll[T any](ctx context.Context, s *Supervisor, server, method, key string, opts []CallOption) ([]*T, error) {
	const maxItems = 100_000
	var items []*T
	var params json.RawMessage
	seen := map[string]bool{}
	for len(seen) < listing.MaxPages && len(items) <= maxItems {
		page, err := s.Request(ctx, server, method, params, opts...)
		if err != nil {
			return nil, err
		}
		rawjson.Elements(rawjson.Get(page, key), func(raw []byte) {
			item := new(T)
			switch {
			case len(items) > maxItems:
			case !rawjson.IsObject(raw) || json.Unmarshal(raw, item) != nil:
				s.logs.Logger.Warn("a malformed item was left out of a list", "server", server, "method", method)
			default:
				items = append(items, item)
			}
		})
		cursor := rawjson.TextAt(page, "nextCursor")
		if (cursor == "" || seen[cursor]) && len(items) <= maxItems {
			return items, nil
		}
		seen[cursor] = true
		params = rawjson.With(nil, "cursor", rawjson.Quote(cursor))
	}
	return nil, unusable(server, fault.TooLarge,
		fmt.Errorf("the list is longer than the limit of %d pages or %d items", listing.MaxPages, maxItems))
}
