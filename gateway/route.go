package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strings"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/catalog"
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
		server, x.params["name"], err = u.routePrompt(x.params.Text("name"))
		return server, err
	case jsonrpc.ReadResource:
		server, x.params["uri"], err = x.routeURI(x.params.Text("uri"))
		return server, err
	case jsonrpc.Complete:
		ref, key, route := x.params["ref"], "uri", x.routeURI
		if rawjson.TextAt(ref, "type") == "ref/prompt" {
			key, route = "name", u.routePrompt
		}
		server, own, err := route(rawjson.TextAt(ref, key))
		if err == nil {
			x.params["ref"] = rawjson.With(ref, key, own)
		}
		return server, err
	}
	return "", unknownMethod(x.Method)
}

func (x *exchange) routeURI(uri string) (server string, quoted json.RawMessage, _ error) {
	server, own, err := x.routeResource(uri)
	x.isQualified = own != uri
	return server, rawjson.Quote(own), err
}

func (x *exchange) routeTool() (server string, _ error) {
	talk, u, name := x.conversation, x.conversation.up, x.params.Text("name")
	server, own, err := x.findTool(name)
	failure, failed := errors.AsType[*mcpkeep.Error](err)
	switch {
	case !failed:
	case failure.Cause != fault.UnknownTool && failure.Cause != fault.Removed:
		failure.Tool = name
		return "", failure
	case len(name) == u.g.longestToolName() && u.longNames.get(name) == "" && talk.learnsLongName(x.ctx, name):
		return x.routeTool()
	default:
		found := talk.toolsOfApps(name)
		if len(found) != 1 {
			return "", unknownTool(name, len(found))
		}
		server, own = found[0].Server, found[0].RemoteName
	}
	x.params["name"] = rawjson.Quote(own)
	return server, nil
}

func (x *exchange) findTool(name string) (server, own string, _ error) {
	talk, u := x.conversation, x.conversation.up
	if !strings.Contains(name, separator) { // as a view's is, which must not wait for a server that is starting
		if found := talk.toolsOfApps(name); len(found) == 1 {
			return found[0].Server, found[0].RemoteName, nil
		}
	}
	return u.sup.FindTool(x.ctx, catalog.NamePrefix+cmp.Or(u.longNames.get(name), name), talk.core)
}

// learnsLongName serves a client that has a shortened name from an earlier run, and has not listed the tools in this one.
func (talk *conversation) learnsLongName(ctx context.Context, name string) bool {
	talk.up.awaitStart(ctx, firstListWait)
	talk.summarizeTools()
	return talk.up.longNames.get(name) != ""
}

func unknownTool(name string, apps int) *jsonrpc.Error {
	why := "no server that is running offers it"
	if apps > 1 {
		why = "the apps of several servers have a tool of that name, so put its server's name and " + separator + " before it"
	}
	return withOutcome(jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "unknown tool %.200q: %s", name, why), mcpkeep.OutcomeNotSent)
}

// routePrompt takes the server's name off the front of a prompt's.
func (u *upstream) routePrompt(name string) (server string, quoted json.RawMessage, _ error) {
	if server = u.serverThatBegins(name, strings.Clone); server == "" {
		return "", nil, withOutcome(jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "unknown prompt %.200q", name), mcpkeep.OutcomeNotSent)
	}
	return server, rawjson.Quote(strings.TrimPrefix(name, server+separator)), nil
}

// serverThatBegins returns the one whose name, as spell writes it, comes before the separator. Of two the longer wins.
func (u *upstream) serverThatBegins(name string, spell func(string) string) (server string) {
	for _, candidate := range u.serverNames() {
		if strings.HasPrefix(name, spell(candidate)+separator) && len(candidate) > len(server) {
			server = candidate
		}
	}
	return server
}
