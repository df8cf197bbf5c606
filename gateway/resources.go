package gateway

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// ownerGrace is how long the other servers have to claim a URI that one of them is known to match.
const ownerGrace = time.Second

// routeResource never tries a URI on one server after another, which would show it to those that it is not for.
func (x *exchange) routeResource(uri string) (server string, _ error) {
	u := x.up
	if u.g.standsIn() {
		return u.g.opts.Server, nil
	}
	if server, isSure := u.ownerOf(uri); isSure {
		return server, nil
	}
	u.askAll(x.ctx, u.learnResources, ownerGrace, func() bool {
		_, isSure := u.ownerOf(uri)
		return isSure
	})
	if server, _ = u.ownerOf(uri); server != "" {
		return server, nil
	}
	if candidates := u.offering(x.ctx, resourceList.capability); len(candidates) == 1 {
		return candidates[0], nil
	}
	refusal := refuse(codeLegacyResourceNotFound, "resource not found: no server lists it, or a template for it")
	refusal.Data = object{"uri": quote(uri)}.encode()
	return "", refusal
}

// learnResources fetches a server's resources and templates, if it has any and is up.
func (u *upstream) learnResources(ctx context.Context, server string) {
	u.awaitServer(ctx, server, firstListWait)
	if h, err := u.describe(withoutWaiting(ctx), server); err != nil || !h.offers(resourceList.capability) {
		return
	}
	var fetching sync.WaitGroup
	for _, kind := range []listKind{resourceList, templateList} {
		fetching.Go(func() { u.refreshList(ctx, listKey{server, kind}) })
	}
	fetching.Wait()
}

// ownerOf returns the first server that lists the URI, or else the one with the longest template that begins
// as it does. Failing that it guesses: the only server that uses the URI's scheme.
func (u *upstream) ownerOf(uri string) (owner string, isSure bool) {
	u.mu.Lock()
	lists := maps.Clone(u.lists)
	u.mu.Unlock()
	scheme, _, _ := strings.Cut(uri, ":")
	usersOfScheme := map[string]bool{}
	longest := 0
	for _, server := range u.serverNames() {
		for _, kind := range []listKind{resourceList, templateList} {
			for _, item := range lists[listKey{server, kind}] {
				listed := objectOf(item).text(kind.key)
				if listed == uri {
					return server, true
				}
				if strings.HasPrefix(listed, scheme+":") {
					usersOfScheme[server] = true
				}
				fixed, _, isTemplate := strings.Cut(listed, "{")
				if isTemplate && len(fixed) > longest && strings.HasPrefix(uri, fixed) {
					owner, longest = server, len(fixed)
				}
			}
		}
	}
	if owner == "" && len(usersOfScheme) == 1 {
		return slices.Collect(maps.Keys(usersOfScheme))[0], false
	}
	return owner, owner != ""
}
