package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// This file merges the servers' prompts, resources and templates.

// A listKey names one list of one instance.
type listKey struct{ server, instance, method string }

func (x *exchange) list() (json.RawMessage, error) {
	talk, u := x.conversation, x.conversation.up
	member := jsonrpc.Lookup(x.Method).Items
	x.client.noteListed(x.Method)
	if u.g.standsIn() {
		result, err := x.forward(u.g.opts.Server)
		own, isCoded := errors.AsType[*jsonrpc.Error](err)
		if isCoded && own.Code == jsonrpc.CodeMethodNotFound && u.guessed.Load() {
			return x.own(object{member: rawjson.Array()}), nil // the handshake promised it
		}
		return result, err
	}
	u.awaitStart(x.ctx, firstListWait)
	keys := talk.listsOf(x.Method)
	var fetching sync.WaitGroup
	for _, key := range keys {
		fetching.Go(func() { talk.refreshList(x.ctx, key) })
	}
	fetching.Wait()
	var merged []json.RawMessage
	for _, key := range keys {
		for _, item := range u.lastList(key) {
			if x.Method == jsonrpc.ListPrompts {
				item = rawjson.With(item, "name", rawjson.Quote(key.server+separator+rawjson.TextAt(item, "name")))
			}
			merged = append(merged, item)
		}
	}
	return x.own(object{member: rawjson.Array(merged...)}), nil
}

// listsOf returns the lists of that kind which the conversation sees, by server.
func (talk *conversation) listsOf(method string) (keys []listKey) {
	descriptions := talk.descriptions()
	for _, server := range slices.Sorted(maps.Keys(descriptions)) {
		if said := descriptions[server]; offers(said, jsonrpc.Lookup(method).Capability) {
			keys = append(keys, listKey{server, said.Instance, method})
		}
	}
	return keys
}

// lastList returns the main instance's, for an instance that has not been asked yet.
func (u *upstream) lastList(key listKey) []json.RawMessage {
	u.mu.Lock()
	defer u.mu.Unlock()
	if items, known := u.lists[key]; known {
		return items
	}
	return u.lists[listKey{key.server, "", key.method}]
}

// refreshList lets the last list stand if the server is busy or restarting. If there is none yet, it is
// fetched in the background, and the clients are told when it has come.
func (talk *conversation) refreshList(ctx context.Context, key listKey) {
	u := talk.up
	ctx, cancel := context.WithTimeout(ctx, sideWait)
	defer cancel()
	if talk.storeList(ctx, key) || !errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if _, known := u.lists[key]; known || u.overdueLists[key] {
		return
	}
	u.overdueLists[key] = u.g.jobs.start(func() {
		stored := talk.storeList(u.life, key)
		u.mu.Lock()
		delete(u.overdueLists, key)
		owner := u.conversations[key.instance]
		u.mu.Unlock()
		if stored {
			u.noteServersMoved(owner)
		}
	})
}

func (talk *conversation) storeList(ctx context.Context, key listKey) (stored bool) {
	u := talk.up
	items, instance, err := talk.fetch(ctx, key.server, key.method)
	u.mu.Lock()
	defer u.mu.Unlock()
	if err != nil || instance != "" && u.conversations[instance] == nil {
		return false
	}
	key.instance = instance // the caller's own may have started meanwhile, and its list is nobody else's
	u.lists[key] = items
	return true
}

// fetch returns as much of a list as the limits allow, and the caller's own instance if any of it came from there.
func (talk *conversation) fetch(ctx context.Context, server, method string) (items []json.RawMessage, instance string, _ error) {
	fetchPage := func(params json.RawMessage) (json.RawMessage, error) {
		response, err := talk.request(ctx, server, method, params)
		if err != nil {
			return nil, err
		}
		instance = cmp.Or(instance, response.Instance)
		return response.Result, nil
	}
	for page, err := range jsonrpc.Pages(maxMessageBytes, fetchPage) {
		if err != nil && !errors.Is(err, jsonrpc.ErrTooManyPages) {
			return nil, "", err
		}
		more, _ := jsonrpc.Items(method, page)
		items = append(items, more...)
	}
	return items, instance, nil
}
