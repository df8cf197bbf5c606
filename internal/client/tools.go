package client

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// Changed reports whether the server has announced a change since the last listing began.
func (c *Client) Changed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.changed
}

// List fetches the whole tool list, always from the server.
func (c *Client) List(ctx context.Context) (*listing.Listing, *fault.Error) {
	c.mu.Lock()
	c.changed = false
	c.mu.Unlock()
	if c.info.Offers("tools") || c.hasUndeclaredTools.Load() {
		return c.fetch(ctx)
	}
	return c.fetchUndeclared(ctx)
}

// Relist fetches the list for a call that has found it out of date, and has it published too.
func (c *Client) Relist(ctx context.Context) (*listing.Listing, *fault.Error) {
	c.toolsChanged()
	return c.fetch(ctx)
}

// fetchUndeclared asks a server that declares no tools, since some have them all the same.
func (c *Client) fetchUndeclared(ctx context.Context) (*listing.Listing, *fault.Error) {
	if c.cfg.Memory.toolless.Load() {
		return c.emptyListing(), nil
	}
	brief, cancel := context.WithTimeout(ctx, c.cfg.Waits.Optional)
	defer cancel()
	tools, failure := c.fetch(brief)
	switch {
	case failure == nil && len(tools.Tools) > 0:
		c.hasUndeclaredTools.Store(true)
		c.cfg.Tolerated.Add(jsonrpc.UndeclaredTools)
		return tools, nil
	case failure == nil:
	case failure.Cause == fault.ChildExited:
		c.cfg.Memory.toolless.Store(true)
		return nil, failure
	case failure.Class == fault.AuthFailed, asksToComeBack(failure), ctx.Err() != nil:
		return nil, failure
	}
	return c.emptyListing(), nil
}

func (c *Client) emptyListing() *listing.Listing {
	return &listing.Listing{Resources: c.info.Offers("resources"), Prompts: c.info.Offers("prompts")}
}

func (c *Client) fetch(ctx context.Context) (*listing.Listing, *fault.Error) {
	tools := c.emptyListing()
	limit := c.cfg.Server.MaxMessageBytes
	var failure *fault.Error
	fetch := func(params json.RawMessage) (json.RawMessage, error) {
		reply := c.listPage(ctx, params)
		failure = reply.Failure
		return reply.Result, reply.Err()
	}
	for page, err := range jsonrpc.Pages(limit, fetch) {
		if errors.Is(err, jsonrpc.ErrTooManyPages) {
			tools.Drop("pages past the limit of %d, or of %d bytes in all", jsonrpc.MaxPages, limit)
			break
		}
		if err != nil {
			return nil, failure
		}
		isFull, err := tools.AddPage(page)
		if err != nil {
			return nil, fault.From(err, fault.Request, fault.BadReply)
		}
		if isFull {
			break
		}
	}
	c.dropBadMirrors(tools)
	tools.Finish()
	if tools.Mended {
		c.cfg.Tolerated.Add(jsonrpc.OddToolList)
	}
	return tools, nil
}

func (c *Client) listPage(ctx context.Context, params json.RawMessage) Reply {
	return c.Send(ctx, Request{Method: jsonrpc.ListTools, Params: params})
}

// dropBadMirrors leaves out the tools that misuse x-mcp-header, as protocol 2026-07-28 demands.
func (c *Client) dropBadMirrors(tools *listing.Listing) {
	if !c.info.Modern {
		return
	}
	tools.Tools = slices.DeleteFunc(tools.Tools, func(t listing.Tool) bool {
		err := jsonrpc.CheckMirrors(t.InputSchema)
		if err != nil {
			tools.Drop("tool %.100q: its x-mcp-header annotations are invalid: %v", t.Name, err)
		}
		return err != nil
	})
}
