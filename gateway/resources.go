package gateway

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// ownerGrace is how long the other servers have to claim a URI that one of them is known to match.
const ownerGrace = time.Second

// routeResource never tries a URI on one server after another, which would show it to those that it is not for.
func (x *exchange) routeResource(uri string) (server string, _ error) {
	talk, u := x.conversation, x.conversation.up
	if u.g.standsIn() {
		return u.g.opts.Server, nil
	}
	if server, isSure := talk.ownerOf(uri); isSure {
		return server, nil
	}
	u.askAll(x.ctx, talk.learnResources, ownerGrace, func() bool {
		_, isSure := talk.ownerOf(uri)
		return isSure
	})
	if server, _ = talk.ownerOf(uri); server != "" {
		return server, nil
	}
	if candidates := talk.listsOf(jsonrpc.ListResources); len(candidates) == 1 {
		return candidates[0].server, nil
	}
	refusal := jsonrpc.Errorf(jsonrpc.CodeResourceNotFound, "resource not found: no server lists it, or a template for it")
	refusal.Data = object{"uri": rawjson.Quote(uri)}.Encode()
	return "", refusal
}

// learnResources fetches a server's resources and templates, if it has any and is up.
func (talk *conversation) learnResources(ctx context.Context, server string) {
	talk.up.awaitServer(ctx, server, firstListWait)
	if _, isUp := talk.descriptions()[server]; !isUp {
		return
	}
	var fetching sync.WaitGroup
	for _, key := range talk.resourceLists() {
		if key.server == server {
			fetching.Go(func() { talk.refreshList(ctx, key) })
		}
	}
	fetching.Wait()
}

// resourceLists has each server's resources, and then its templates, even if it is down.
func (talk *conversation) resourceLists() (keys []listKey) {
	descriptions := talk.descriptions()
	for _, server := range talk.up.serverNames() {
		if said, isUp := descriptions[server]; !isUp || offers(said, jsonrpc.Lookup(jsonrpc.ListResources).Capability) {
			keys = append(keys,
				listKey{server, said.Instance, jsonrpc.ListResources}, listKey{server, said.Instance, jsonrpc.ListTemplates})
		}
	}
	return keys
}

// ownerOf returns the first server that lists the URI, or else the one with the longest template that begins
// as it does. Failing that it guesses: the only server that uses the URI's scheme.
func (talk *conversation) ownerOf(uri string) (owner string, isSure bool) {
	scheme, _, _ := strings.Cut(uri, ":")
	usersOfScheme := map[string]bool{}
	longest := 0
	for _, key := range talk.resourceLists() {
		for _, item := range talk.up.lastList(key) {
			listed := rawjson.TextAt(item, jsonrpc.Lookup(key.method).ItemKey)
			if listed == uri {
				return key.server, true
			}
			if strings.HasPrefix(listed, scheme+":") {
				usersOfScheme[key.server] = true
			}
			fixed, _, isTemplate := strings.Cut(listed, "{")
			if isTemplate && len(fixed) > longest && strings.HasPrefix(uri, fixed) {
				owner, longest = key.server, len(fixed)
			}
		}
	}
	if owner == "" && len(usersOfScheme) == 1 {
		return slices.Collect(maps.Keys(usersOfScheme))[0], false
	}
	return owner, owner != ""
}
