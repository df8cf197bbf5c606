package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcpkeep/mcpkeep"
)

const (
	// maxPages bounds the pages of one server's list, when lists are merged.
	maxPages = 50
	// maxToolRoutes bounds the names that are remembered after their tools have gone.
	maxToolRoutes = 100_000
	separator     = "__"
)

// listTools answers from the supervisor's list, which stays whole while a server restarts.
func (x *exchange) listTools() (json.RawMessage, error) {
	u := x.up
	u.awaitStart(x.ctx, firstListWait)
	tools := u.tooling()
	if u.g.standsIn() && len(tools) == 0 {
		// There is no other server to hold up, and an empty list would hide why this one does not work.
		if err := u.sup.WaitReady(x.ctx, u.g.opts.Server); err != nil {
			return nil, notSent(err)
		}
		tools = u.tooling()
	}
	definitions := make([]json.RawMessage, len(tools))
	for i, t := range tools {
		definition := object{
			"name": quote(u.nameOf(t)), "inputSchema": t.InputSchema, "outputSchema": t.OutputSchema,
			"annotations": t.Annotations, "_meta": t.Meta, "icons": t.Icons, "execution": t.Execution,
		}
		if t.Title != "" {
			definition["title"] = quote(t.Title)
		}
		if t.Description != "" {
			definition["description"] = quote(t.Description)
		}
		definitions[i] = definition.encode()
	}
	return x.own(object{"tools": array(definitions)}), nil
}

func (u *upstream) nameOf(t mcpkeep.Tool) string {
	if u.g.standsIn() {
		return t.RemoteName
	}
	return strings.TrimPrefix(t.Name, "mcp"+separator)
}

type toolRoute struct {
	server, name string
	schema       json.RawMessage
}

// tooling returns the tools on offer, and notes where each name leads. A name is remembered after its tool
// has gone, so that a client with an old list is told what became of the server.
func (u *upstream) tooling() []mcpkeep.Tool {
	version := u.sup.ToolsVersion()
	tools := u.sup.Tools()
	if u.g.standsIn() {
		tools = append(tools, u.sup.AppTools(u.g.opts.Server)...)
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.tools) > maxToolRoutes {
		clear(u.tools)
	}
	for _, t := range tools {
		u.tools[u.nameOf(t)] = toolRoute{t.Server, t.RemoteName, t.InputSchema}
	}
	u.toolsVersion = version
	return tools
}

func (u *upstream) findTool(name string) (route toolRoute, found bool) {
	version := u.sup.ToolsVersion()
	u.mu.Lock()
	isStale := version != u.toolsVersion
	u.mu.Unlock()
	if isStale {
		u.tooling()
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	route, found = u.tools[name]
	return route, found
}

// A listKind is a list other than the tools.
type listKind struct {
	method, capability string
	// member holds the items in a result, and key tells one item from another.
	member, key string
}

var (
	promptList   = listKind{"prompts/list", "prompts", "prompts", "name"}
	resourceList = listKind{"resources/list", "resources", "resources", "uri"}
	templateList = listKind{"resources/templates/list", "resources", "resourceTemplates", "uriTemplate"}
	listKinds    = map[string]listKind{
		promptList.method: promptList, resourceList.method: resourceList, templateList.method: templateList,
	}
)

type listKey struct {
	server string
	kind   listKind
}

func (x *exchange) list() (json.RawMessage, error) {
	u, kind := x.up, listKinds[x.Method]
	x.client.noteListed(x.Method)
	if u.g.standsIn() {
		result, err := x.forward(u.g.opts.Server)
		own, isCoded := errors.AsType[*jsonrpc.Error](err)
		if isCoded && own.Code == jsonrpc.CodeMethodNotFound && u.guessed.Load() {
			return x.own(object{kind.member: array(nil)}), nil // the handshake promised it
		}
		return result, err
	}
	u.awaitStart(x.ctx, firstListWait)
	lists := u.refresh(x.ctx, kind)
	var merged []json.RawMessage
	for _, server := range slices.Sorted(maps.Keys(lists)) {
		for _, item := range lists[server] {
			if kind == promptList {
				prompt := objectOf(item)
				item = prompt.encode(member{"name", quote(server + separator + prompt.text("name"))})
			}
			merged = append(merged, item)
		}
	}
	return x.own(object{kind.member: array(merged)}), nil
}

// refresh returns each server's list of a kind.
func (u *upstream) refresh(ctx context.Context, kind listKind) map[string][]json.RawMessage {
	servers := u.offering(ctx, kind.capability)
	var fetching sync.WaitGroup
	for _, server := range servers {
		fetching.Go(func() { u.refreshList(ctx, listKey{server, kind}) })
	}
	fetching.Wait()
	u.mu.Lock()
	defer u.mu.Unlock()
	lists := map[string][]json.RawMessage{}
	for _, server := range servers {
		lists[server] = u.lists[listKey{server, kind}]
	}
	return lists
}

// refreshList lets the last list stand if the server is busy or restarting. If there is none yet, it is
// fetched in the background, and the clients are told when it has come.
func (u *upstream) refreshList(ctx context.Context, key listKey) {
	ctx, cancel := context.WithTimeout(ctx, errandWait)
	defer cancel()
	if u.fetchList(ctx, key) || !errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if _, known := u.lists[key]; known || u.overdueLists[key] {
		return
	}
	u.overdueLists[key] = u.g.workers.start(func() {
		if u.fetchList(u.life, key) {
			u.serversChanged.Store(true)
		}
		u.mu.Lock()
		defer u.mu.Unlock()
		delete(u.overdueLists, key)
	})
}

func (u *upstream) fetchList(ctx context.Context, key listKey) (fetched bool) {
	items, err := u.fetch(ctx, key.server, key.kind)
	if err != nil {
		return false
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.lists[key] = items
	return true
}

func (u *upstream) fetch(ctx context.Context, server string, kind listKind) (items []json.RawMessage, _ error) {
	var params object
	seen := map[string]bool{"": true}
	for size := 0; len(seen) <= maxPages && size < maxMessageBytes; {
		raw, err := u.sup.Request(ctx, server, kind.method, params.encode())
		if err != nil {
			return nil, err
		}
		page := objectOf(raw)
		// A client would refuse the whole list for one item with no name.
		isNameless := func(item json.RawMessage) bool { return !objectOf(item).has(kind.key) }
		items = append(items, slices.DeleteFunc(elementsOf(page[kind.member]), isNameless)...)
		cursor := page.text("nextCursor")
		if seen[cursor] {
			break
		}
		seen[cursor] = true
		size += len(raw)
		params = object{"cursor": quote(cursor)}
	}
	return items, nil
}
