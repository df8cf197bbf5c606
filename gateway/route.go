package gateway

import (
	"errors"
	"strings"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// route returns the server that a request is for, and puts that server's own names into the params.
func (x *exchange) route() (server string, err error) {
	u := x.conversation.up
	switch {
	case jsonrpc.IsNotification(x.Method):
		return "", unknownMethod(x.Method)
	case strings.HasPrefix(x.Method, "tasks/"):
		return x.routeTask()
	case u.g.standsIn():
		return u.g.opts.Server, nil
	}
	switch x.Method {
	case jsonrpc.CallTool:
		return x.routeTool()
	case jsonrpc.GetPrompt:
		return u.routePrompt(x.params)
	case jsonrpc.ReadResource:
		return x.routeResource(x.params.Text("uri"))
	case jsonrpc.Complete:
		ref := rawjson.ObjectOf(x.params["ref"])
		if ref.Text("type") != "ref/prompt" {
			return x.routeResource(ref.Text("uri"))
		}
		if server, err = u.routePrompt(ref); err == nil {
			x.params["ref"] = ref.Encode()
		}
		return server, err
	}
	return "", unknownMethod(x.Method)
}

func (x *exchange) routeTool() (server string, _ error) {
	name := x.params.Text("name")
	server, own, err := x.conversation.up.sup.FindTool(x.ctx, namePrefix+name, x.conversation.core)
	if failure, failed := errors.AsType[*mcpkeep.Error](err); failed {
		if failure.Cause == fault.UnknownTool || failure.Cause == fault.Removed {
			return "", jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "unknown tool %.200q: no server that is running offers it", name)
		}
		failure.Tool = name
		return "", failure
	}
	x.params["name"] = rawjson.Quote(own)
	return server, nil
}

// routePrompt takes the server's name off the front of the object's. Of two servers that fit, the longer wins.
func (u *upstream) routePrompt(prompt object) (server string, _ error) {
	name := prompt.Text("name")
	for _, candidate := range u.serverNames() {
		if strings.HasPrefix(name, candidate+separator) && len(candidate) > len(server) {
			server = candidate
		}
	}
	if server == "" {
		return "", jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "unknown prompt %.200q", name)
	}
	prompt["name"] = rawjson.Quote(strings.TrimPrefix(name, server+separator))
	return server, nil
}
