package session

import (
	"bytes"
	"context"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/protocol/wire"
)

const methodListTools = "tools/list"

// A pageRequest marks our own tools/list, which goes past the SDK's cache and decoder.
type pageRequest struct{}

// A headerTools value answers the SDK's tools/list without a request.
type headerTools struct{}

// pageParams can hold an empty cursor, which the SDK's own type would leave out.
type pageParams struct {
	mcp.ParamsBase
	Cursor *string `json:"cursor,omitempty"`
}

func (s *Session) sending(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		switch {
		case !s.handshake.over:
			return s.handshake.send(ctx, method, req, next)
		case method != methodListTools || ctx.Value(pageRequest{}) != nil:
			return next(ctx, method, req)
		}
		if known, ok := ctx.Value(headerTools{}).(*listing.Listing); ok {
			return withHeaders(known), nil
		}
		// After a header mismatch the SDK lists again, with no page limit and no mercy on a bad tool.
		if refusal := wire.ReceiptFrom(ctx); refusal != nil && isHeaderMismatch(refusal.Settle().ServerError) {
			s.toolsChanged()
			fresh, failure := s.fetch(ctx)
			if failure != nil {
				return nil, failure
			}
			return withHeaders(fresh), nil
		}
		return next(ctx, method, req)
	}
}

func isHeaderMismatch(err *jsonrpc.Error) bool {
	return err != nil && err.Code == mcp.CodeHeaderMismatch
}

func hasHeaders(t listing.Tool) bool { return bytes.Contains(t.InputSchema, []byte("x-mcp-header")) }

func withHeaders(l *listing.Listing) *mcp.ListToolsResult {
	result := &mcp.ListToolsResult{}
	for _, t := range l.Tools {
		if hasHeaders(t) {
			result.Tools = append(result.Tools, &mcp.Tool{Name: t.Name, InputSchema: t.InputSchema})
		}
	}
	return result
}

// List fetches the whole tool list, always from the server.
func (s *Session) List(ctx context.Context) (*listing.Listing, *fault.Error) {
	s.mu.Lock()
	s.changed = false
	s.mu.Unlock()
	if s.offers.Tools == nil {
		return s.emptyListing(), nil
	}
	l, failure := s.fetch(ctx)
	if failure != nil || !s.modern {
		return l, failure
	}
	// The SDK takes x-mcp-header annotations from its own cache, and drops the tools that misuse them.
	accepted, err := s.sdk.ListTools(context.WithValue(ctx, headerTools{}, l), &mcp.ListToolsParams{})
	if err != nil {
		return nil, fault.From(err, fault.Request, fault.BadReply)
	}
	l.Tools = slices.DeleteFunc(l.Tools, func(t listing.Tool) bool {
		invalid := hasHeaders(t) && !slices.ContainsFunc(accepted.Tools, func(a *mcp.Tool) bool { return a.Name == t.Name })
		if invalid {
			l.Drop("tool %q: its x-mcp-header annotations are invalid", t.Name)
		}
		return invalid
	})
	return l, nil
}

func (s *Session) fetch(ctx context.Context) (*listing.Listing, *fault.Error) {
	l := s.emptyListing()
	seen, size := map[string]bool{}, 0
	for cursor := (*string)(nil); ; {
		fate, failure := s.page(ctx, cursor)
		if failure != nil && cursor != nil && *cursor == "" && fate.ServerError != nil {
			break // this server meant its empty cursor as the end
		} else if failure != nil {
			return nil, failure
		}
		var err error
		if cursor, err = l.AddPage(fate.Result); err != nil {
			return nil, fault.From(err, fault.Request, fault.BadReply)
		}
		if cursor == nil || seen[*cursor] {
			break
		}
		if seen[*cursor], size = true, size+len(fate.Result); len(seen) == listing.MaxPages || size > s.cfg.MaxMessage {
			l.Drop("pages past the limit of %d, or of %d bytes in all", listing.MaxPages, s.cfg.MaxMessage)
			break
		}
	}
	l.Finish()
	return l, nil
}

func (s *Session) page(ctx context.Context, cursor *string) (wire.Fate, *fault.Error) {
	return s.exchange(context.WithValue(ctx, pageRequest{}, true), true, func(ctx context.Context) error {
		_, err := mcp.CallCustomMethod[*pageParams, *mcp.ListToolsResult](ctx, s.sdk, methodListTools, &pageParams{Cursor: cursor})
		return err
	})
}
