package gateway

import (
	"context"
	"errors"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcpkeep/mcpkeep"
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
		if x.Method == "tools/call" {
			u.awaitAnnouncedTool(x.ctx, x.Params.text("name"))
		}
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
	if !found {
		u.awaitTool(x.ctx, name)
		u.awaitAnnouncedTool(x.ctx, name)
		route, found = u.findTool(name)
	}
	if !found {
		return "", u.explainUnknownTool(x.ctx, name)
	}
	x.Params["name"] = quote(route.name)
	return route.server, nil
}

// explainUnknownTool says what is wrong with the server that the name begins with, if anything is.
func (u *upstream) explainUnknownTool(ctx context.Context, name string) error {
	if server := u.serverBefore(name); server != "" {
		err, _ := errors.AsType[*mcpkeep.Error](u.sup.WaitReady(withoutWaiting(ctx), server))
		if err != nil && isDown(err.State) {
			return notSent(err)
		}
	}
	return refuse(jsonrpc.CodeInvalidParams, "unknown tool %.200q: no server that is running offers it", name)
}

// serverBefore returns the server that a merged name begins with, or "". Of two that fit, the longer wins.
func (u *upstream) serverBefore(name string) (server string) {
	for _, candidate := range u.serverNames() {
		if strings.HasPrefix(name, candidate+separator) && len(candidate) > len(server) {
			server = candidate
		}
	}
	return server
}

// routePrompt takes the server's name off the front of the object's.
func (u *upstream) routePrompt(prompt object) (server string, _ error) {
	name := prompt.text("name")
	server = u.serverBefore(name)
	if server == "" {
		return "", refuse(jsonrpc.CodeInvalidParams, "unknown prompt %.200q", name)
	}
	prompt["name"] = quote(strings.TrimPrefix(name, server+separator))
	return server, nil
}
