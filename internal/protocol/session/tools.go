package session

import (
	"context"
	"slices"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// Changed reports whether the server has announced a change since the last listing began.
func (s *Session) Changed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.changed
}

// List fetches the whole tool list, always from the server.
func (s *Session) List(ctx context.Context) (*listing.Listing, *fault.Error) {
	s.mu.Lock()
	s.changed = false
	s.mu.Unlock()
	if s.hello.Offers("tools") || s.hasUndeclaredTools.Load() {
		return s.fetch(ctx)
	}
	return s.fetchUndeclared(ctx)
}

// Relist fetches the list for a call that has found it out of date, and has it published too.
func (s *Session) Relist(ctx context.Context) (*listing.Listing, *fault.Error) {
	reporter{s}.ToolsChanged()
	return s.fetch(ctx)
}

// fetchUndeclared asks a server that declares no tools, since some have them all the same.
func (s *Session) fetchUndeclared(ctx context.Context) (*listing.Listing, *fault.Error) {
	if s.cfg.Memory.toolless.Load() {
		return s.emptyListing(), nil
	}
	brief, cancel := context.WithTimeout(ctx, s.cfg.Waits.Discover)
	defer cancel()
	tools, failure := s.fetch(brief)
	switch {
	case failure == nil && len(tools.Tools) > 0:
		s.hasUndeclaredTools.Store(true)
		s.cfg.Tolerated.Add(jsonrpc.UndeclaredTools)
		return tools, nil
	case failure == nil:
	case failure.Cause == fault.ChildExited:
		s.cfg.Memory.toolless.Store(true)
		return nil, failure
	case failure.Class == fault.AuthFailed, asksToComeBack(failure), ctx.Err() != nil:
		return nil, failure
	}
	return s.emptyListing(), nil
}

func (s *Session) emptyListing() *listing.Listing {
	return &listing.Listing{Resources: s.hello.Offers("resources"), Prompts: s.hello.Offers("prompts")}
}

func (s *Session) fetch(ctx context.Context) (*listing.Listing, *fault.Error) {
	tools := s.emptyListing()
	limit := s.cfg.Server.MaxMessageBytes
	seen, size := map[string]bool{}, 0
	var cursor *string
	for {
		reply := s.page(ctx, cursor)
		meantAsTheEnd := cursor != nil && *cursor == "" && reply.Error != nil
		if meantAsTheEnd {
			break
		}
		if reply.Failure != nil {
			return nil, reply.Failure
		}
		var err error
		if cursor, err = tools.AddPage(reply.Result); err != nil {
			return nil, fault.From(err, fault.Request, fault.BadReply)
		}
		if cursor == nil || seen[*cursor] {
			break
		}
		seen[*cursor] = true
		size += len(reply.Result)
		if len(seen) == listing.MaxPages || size > limit {
			tools.Drop("pages past the limit of %d, or of %d bytes in all", listing.MaxPages, limit)
			break
		}
	}
	s.dropBadMirrors(tools)
	tools.Finish()
	if tools.Mended {
		s.cfg.Tolerated.Add(jsonrpc.OddToolList)
	}
	return tools, nil
}

func (s *Session) page(ctx context.Context, cursor *string) client.Reply {
	request := client.Request{Method: "tools/list"}
	if cursor != nil {
		request.Params = rawjson.With(nil, "cursor", rawjson.Quote(*cursor))
	}
	return s.Send(ctx, request)
}

// dropBadMirrors leaves out the tools that misuse x-mcp-header, as protocol 2026-07-28 demands.
func (s *Session) dropBadMirrors(tools *listing.Listing) {
	if !s.hello.Modern {
		return
	}
	tools.Tools = slices.DeleteFunc(tools.Tools, func(t listing.Tool) bool {
		err := client.CheckMirrors(t.InputSchema)
		if err != nil {
			tools.Drop("tool %.100q: its x-mcp-header annotations are invalid: %v", t.Name, err)
		}
		return err != nil
	})
}
