package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// An exchange is one request of a client's, until it is answered.
type exchange struct {
	*message
	client *client
	// conversation is nil only in a ping that comes before any other request.
	conversation *conversation
	ctx          context.Context
	cancel       context.CancelFunc
	// These two are the session's in the legacy era, and the request's own in the modern one.
	capabilities json.RawMessage
	logLevel     string
	// send takes the messages that come before the response. offer does too, and drops one rather than wait.
	send, offer func([]byte)
}

// introduction returns what the request says of its client, in copies that can outlive it.
func (m *message) introduction() introduction {
	capabilities, info := m.params["capabilities"], m.params["clientInfo"]
	if m.modern {
		capabilities, info = m.meta[mcp.MetaKeyClientCapabilities], m.meta[mcp.MetaKeyClientInfo]
	}
	return introduction{modern: m.modern, capabilities: rawjson.ObjectOf(capabilities).Encode(), info: bytes.Clone(info)}
}

// A reply is how an exchange ended. Its line is nil if the request was cancelled, and so gets no response.
type reply struct {
	line    []byte
	refusal *jsonrpc.Error
}

func (x *exchange) run() reply {
	result, err := x.dispatch()
	wasCancelled := x.ctx.Err() != nil
	x.cancel()
	x.client.mu.Lock()
	delete(x.client.requests, string(x.ID))
	x.client.mu.Unlock()
	if wasCancelled {
		return reply{}
	}
	var refusal *jsonrpc.Error
	if err != nil {
		result, refusal = x.explain(err)
	}
	return reply{jsonrpc.EncodeResponse(x.ID, result, refusal), refusal}
}

func (x *exchange) dispatch() (json.RawMessage, error) {
	if method := jsonrpc.Lookup(x.Method); x.modern && method.LegacyOnly || !x.modern && method.ModernOnly {
		return nil, unknownMethod(x.Method)
	}
	switch x.Method {
	case jsonrpc.Ping:
		return emptyObject, nil
	case jsonrpc.Initialize:
		return x.initialize(), nil
	case jsonrpc.Discover:
		return x.discover(), nil
	case jsonrpc.ListTools:
		return x.listTools()
	case jsonrpc.ListPrompts, jsonrpc.ListResources, jsonrpc.ListTemplates:
		return x.list()
	case jsonrpc.SetLogLevel:
		return x.setLogLevel()
	case jsonrpc.Subscribe:
		return x.subscribe()
	case jsonrpc.Unsubscribe:
		return x.unsubscribe(), nil
	case jsonrpc.Listen:
		return x.listen()
	case jsonrpc.ListTasks:
		return x.listTasks()
	}
	server, err := x.route()
	if err != nil {
		return nil, err
	}
	return x.forward(server)
}

func unknownMethod(method string) *jsonrpc.Error {
	return jsonrpc.Errorf(jsonrpc.CodeMethodNotFound, "method not found: %.100q", method)
}

// setLogLevel tells the instances that serve the client now. Any other is told before the client's first call to it.
func (x *exchange) setLogLevel() (json.RawMessage, error) {
	level, talk := x.params.Text("level"), x.conversation
	if !slices.Contains(jsonrpc.LogLevels, level) {
		return nil, jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "%.50q is not a log level", level)
	}
	x.client.mu.Lock()
	x.client.logLevel = level
	x.client.mu.Unlock()
	ctx, cancel := context.WithTimeout(x.ctx, sideWait)
	defer cancel()
	var asking sync.WaitGroup
	for server, said := range talk.descriptions() {
		servesIt := said.Instance != "" || !talk.up.entry(server).Instance.IsPersonal()
		if servesIt && offers(said, jsonrpc.Lookup(x.Method).Capability) {
			asking.Go(func() { _, _ = talk.request(ctx, server, x.Method, x.params.Encode()) }) // the next call asks again
		}
	}
	asking.Wait()
	return emptyObject, nil
}
