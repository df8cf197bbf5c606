package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/gateway/internal/fit"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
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
	terms    fit.Client
	logLevel string
	// send takes the messages that come before the response. offer does too, and drops one rather than wait.
	send, offer func([]byte)
	turn        *turn

	// These are set as the request is routed. subject is in the client's own words, and isQualified is set if the client
	// put the server's name into its URI.
	subject     subject
	server      string
	task        *task
	isQualified bool
}

// introduction returns what the request says of its client, in copies that can outlive it.
func (m *message) introduction() introduction {
	capabilities, info := m.selfDescription()
	if len(info) > maxSelfBytes {
		info = rawjson.Without(info, "icons")
	}
	if len(info) > maxSelfBytes {
		info = nil
	}
	version := m.params.Text("protocolVersion")
	if !jsonrpc.IsLegacy(version) {
		version = jsonrpc.LastLegacyVersion
	}
	return introduction{modern: m.modern, version: version, capabilities: rawjson.ObjectOf(capabilities).Encode(), info: bytes.Clone(info)}
}

// A reply is how an exchange ended. Its line is nil if the request was cancelled, and so gets no response.
type reply struct {
	line    []byte
	refusal *jsonrpc.Error
	// written must be called once, when the line has been written or never will be.
	written func()
}

func (x *exchange) run() reply {
	c := x.client
	var result json.RawMessage
	endListTurn, err := x.awaitTurn()
	if err == nil {
		result, err = x.dispatch()
	}
	if x.turn != nil {
		x.turn.pass()
	}
	wasCancelled := x.ctx.Err() != nil && !errors.Is(context.Cause(x.ctx), errClosed)
	x.cancel()
	c.mu.Lock()
	delete(c.requests, string(x.ID))
	c.mu.Unlock()
	var line []byte
	var refusal *jsonrpc.Error
	if !wasCancelled {
		result, refusal = x.respond(result, err)
		line = jsonrpc.EncodeResponse(x.ID, result, refusal)
	}
	final := c.owe(line, refusal)
	c.allowance.release(x.size)
	if written := final.written; endListTurn != nil {
		final.written = func() {
			written()
			endListTurn()
		}
	}
	return final
}

// awaitTurn waits for the client's earlier requests to leave, and for the client to read what it has asked for.
func (x *exchange) awaitTurn() (endListTurn func(), _ error) {
	if x.turn != nil && !x.turn.await(x.ctx, x.conversation.up) {
		return nil, &mcpkeep.Error{Server: x.turn.server, Cause: fault.Timeout, Err: fmt.Errorf(
			"%w: the client's earlier requests were still waiting for the server", mcpkeep.ErrNotSent)}
	}
	if jsonrpc.Lookup(x.Method).Items != "" {
		endListTurn = x.client.allowance.awaitListTurn(x.ctx, x.Method)
	}
	if !x.client.allowance.awaitReader(x.ctx) || x.ctx.Err() != nil {
		return endListTurn, notRun("%v", context.Cause(x.ctx))
	}
	return endListTurn, nil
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
	x.subject = subject{x.conversation, x.Method, x.params.Text(jsonrpc.Lookup(x.Method).NameParam)}
	if token, resumes := x.heldToken(); resumes { // whatever has become of its server since
		return x.resume(token)
	}
	if err := x.takeVisits(); err != nil {
		return nil, err
	}
	start := time.Now()
	server, err := x.route()
	if err != nil {
		x.recordUnrouted(start, err)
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
	ctx, cancel := context.WithTimeout(x.ctx, sideWait)
	defer cancel()
	talk.up.awaitStart(ctx, 0)
	var asking sync.WaitGroup
	for server, said := range talk.descriptions() {
		servesIt := said.Instance != "" || !talk.up.entry(server).Instance.IsPersonal() && !talk.up.isStarting(server)
		if servesIt && offers(said, jsonrpc.Lookup(x.Method).Capability) {
			asking.Go(func() { _, _ = talk.request(ctx, server, x.Method, x.params.Encode()) }) // the next call asks again
		}
	}
	asking.Wait()
	return emptyObject, nil
}
