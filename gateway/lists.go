package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// This file merges the servers' prompts, resources and templates.

// A listKey names one list of one instance.
type listKey struct{ server, instance, method string }

// A list is kept as it was written, so that many small items cost no more than a few large ones. It is immutable.
type list struct {
	pages   []json.RawMessage // each an array
	claims  claims
	fetched time.Time
}

// eachItem leaves out an item that lacks its key.
func (l *list) eachItem(method string, visit func(key string, item json.RawMessage)) {
	itemKey := jsonrpc.Lookup(method).ItemKey
	for _, page := range l.pages {
		rawjson.Elements(page, func(item []byte) {
			if key, hasKey := rawjson.Text(rawjson.Get(item, itemKey)); hasKey {
				visit(key, item)
			}
		})
	}
}

func (x *exchange) list() (json.RawMessage, error) {
	talk, u := x.conversation, x.conversation.up
	x.client.noteListed(x.Method)
	if u.g.standsIn() {
		result, err := x.forward(u.g.opts.Server)
		own, isCoded := errors.AsType[*jsonrpc.Error](err)
		if isCoded && own.Code == jsonrpc.CodeMethodNotFound && u.guessed.Load() {
			return emptyObject, nil // the handshake promised the list
		}
		return result, err
	}
	x.awaitStart(firstListWait)
	if !u.haveAllBeenReady() {
		u.listsMayLack.Store(true)
	}
	keys := slices.DeleteFunc(talk.listsOf(x.Method), func(key listKey) bool { return key.instance == "" && u.isStarting(key.server) })
	if len(keys) == 0 {
		return emptyObject, talk.checkAnyIsUp()
	}
	var fetching sync.WaitGroup
	for _, key := range keys {
		fetching.Go(func() { talk.refreshList(x.ctx, key) })
	}
	fetching.Wait()
	return talk.merge(x.Method, keys), nil
}

// merge gives each item a name that leads back to its server.
func (talk *conversation) merge(method string, keys []listKey) json.RawMessage {
	about, rivals := jsonrpc.Lookup(method), talk.claimants()
	lists, size := make([]*list, len(keys)), 0
	for i, key := range keys {
		lists[i] = talk.up.lastList(key)
		for _, page := range lists[i].pages {
			size += len(page)
		}
	}
	merged := slices.Grow(rawjson.AppendMember([]byte("{"), about.Items, []byte("[")), size+len("]}"))
	empty := len(merged)
	for i, key := range keys {
		lists[i].eachItem(method, func(name string, item json.RawMessage) {
			switch {
			case method == jsonrpc.ListPrompts:
				item = rawjson.With(item, about.ItemKey, rawjson.Quote(key.server+separator+name))
			case rivals.contest(key.server, claimOf(method, name)), looksQualified(name):
				item = rawjson.With(item, about.ItemKey, rawjson.Quote(qualify(key.server, name)))
			}
			if len(merged) > empty {
				merged = append(merged, ',')
			}
			merged = append(merged, item...)
		})
	}
	return append(merged, "]}"...)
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

// lastList returns an instance's latest list. If it has none, that is the main instance's, or else an empty list.
func (u *upstream) lastList(key listKey) *list {
	u.mu.Lock()
	defer u.mu.Unlock()
	return cmp.Or(u.lists[key], u.lists[listKey{key.server, "", key.method}], &list{})
}

// forgetLists drops the lists that isGone holds for.
func (u *upstream) forgetLists(isGone func(listKey) bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	maps.DeleteFunc(u.lists, func(key listKey, _ *list) bool { return isGone(key) })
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
	if u.lists[key] != nil || u.overdueLists[key] {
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
	u, fetched, instance := talk.up, &list{}, ""
	err := talk.fetch(ctx, key.server, key.method, func(items json.RawMessage, from *mcpkeep.Response) {
		fetched.pages, instance = append(fetched.pages, items), cmp.Or(instance, from.Instance)
	})
	if refusal, _ := errors.AsType[*jsonrpc.Error](err); isCoded(err) && refusal.Code == jsonrpc.CodeMethodNotFound {
		err, instance = nil, key.instance // many servers that have resources have no list of templates
	}
	if err != nil {
		return false
	}
	if fetched.fetched = time.Now(); key.method != jsonrpc.ListPrompts {
		fetched.claims = claimsOf(key.method, fetched)
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if instance != "" && u.conversations[instance] == nil {
		return false
	}
	key.instance = instance // the caller's own may have started meanwhile, and its list is nobody else's
	u.lists[key] = fetched
	return true
}

// fetch gives take the array on each page of a list, as far as the limits allow.
func (talk *conversation) fetch(
	ctx context.Context, server, method string, take func(items json.RawMessage, from *mcpkeep.Response),
) error {
	var latest *mcpkeep.Response
	fetchPage := func(params json.RawMessage) (_ json.RawMessage, err error) {
		if latest, err = talk.request(ctx, server, method, params); err != nil {
			return nil, err
		}
		return latest.Result, nil
	}
	for page, err := range jsonrpc.Pages(maxMessageBytes, fetchPage) {
		switch {
		case err == nil:
			take(rawjson.Get(page, jsonrpc.Lookup(method).Items), latest)
		case !errors.Is(err, jsonrpc.ErrTooManyPages):
			return err
		}
	}
	return nil
}
