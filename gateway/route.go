package gateway

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
)

// route returns the server that a request is for, and puts that server's own names into the params.
func (x *exchange) route() (server string, err error) {
	u := x.up
	switch {
	case strings.HasPrefix(x.Method, "notifications/"):
		return "", unknownMethod(x.Method)
	case strings.HasPrefix(x.Method, "tasks/"):
		return x.routeTask()
	case u.g.standsIn():
		return u.g.opts.Server, nil
	}
	switch x.Method {
	case "tools/call":
		return x.routeTool()
	case "prompts/get":
		return u.routePrompt(x.Params)
	case "resources/read":
		return x.routeResource(x.Params.text("uri"))
	case "completion/complete":
		ref := x.Params.child("ref")
		if ref.text("type") != "ref/prompt" {
			return x.routeResource(ref.text("uri"))
		}
		if server, err = u.routePrompt(ref); err == nil {
			x.Params["ref"] = ref.encode()
		}
		return server, err
	}
	return "", unknownMethod(x.Method)
}

func (x *exchange) routeTool() (server string, _ error) {
	u, name := x.up, x.Params.text("name")
	route, found := u.findTool(name)
	if !found { // the client may have the name from an earlier run, while the server is still starting
		u.awaitTool(x.ctx, name)
		route, found = u.findTool(name)
	}
	if !found {
		return "", refuse(jsonrpc.CodeInvalidParams, "unknown tool %.200q: no server that is running offers it", name)
	}
	x.Params["name"] = quote(route.name)
	return route.server, nil
}

// awaitTool waits until the tool is on offer, or the servers have had their time to start.
func (u *upstream) awaitTool(ctx context.Context, name string) {
	ctx, cancel := context.WithDeadline(ctx, u.started.Add(firstListWait))
	defer cancel()
	servers := u.serverNames()
	settled := make(chan struct{}, len(servers))
	for _, server := range servers {
		go func() {
			_ = u.sup.WaitReady(ctx, server) // one that is down has settled too
			settled <- struct{}{}
		}()
	}
	for range servers {
		<-settled
		if _, found := u.findTool(name); found {
			cancel()
		}
	}
}

// routePrompt takes the server's name off the front of the object's. Of two that fit, the longer wins.
func (u *upstream) routePrompt(prompt object) (server string, _ error) {
	name := prompt.text("name")
	for _, candidate := range u.serverNames() {
		if strings.HasPrefix(name, candidate+separator) && len(candidate) > len(server) {
			server = candidate
		}
	}
	if server == "" {
		return "", refuse(jsonrpc.CodeInvalidParams, "unknown prompt %.200q", name)
	}
	prompt["name"] = quote(strings.TrimPrefix(name, server+separator))
	return server, nil
}

// routeResource never tries a URI on one server after another, which would show it to those that it is not for.
func (x *exchange) routeResource(uri string) (server string, _ error) {
	u := x.up
	if u.g.standsIn() {
		return u.g.opts.Server, nil
	}
	if server, isSure := u.ownerOf(uri); isSure {
		return server, nil
	}
	_ = u.awaitStart(x.ctx, firstListWait) // a server that is late, or down, is left out
	candidates := u.refresh(x.ctx, resourceList)
	u.refresh(x.ctx, templateList)
	server, _ = u.ownerOf(uri)
	if server != "" {
		return server, nil
	}
	if len(candidates) == 1 {
		return slices.Collect(maps.Keys(candidates))[0], nil
	}
	refusal := refuse(codeLegacyResourceNotFound, "resource not found: no server lists it, or a template for it")
	refusal.Data = object{"uri": quote(uri)}.encode()
	return "", refusal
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
