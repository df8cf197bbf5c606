package gateway

import (
	"context"
	"encoding/json"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// maxSubscriptions bounds the resources of one legacy client, or of one subscriptions/listen.
const maxSubscriptions = 256

// watch subscribes to a resource until life ends.
func (x *exchange) watch(life context.Context, uri string) (<-chan mcpkeep.Notification, error) {
	server, err := x.routeResource(uri)
	if err != nil {
		return nil, err
	}
	talk := x.conversation
	return talk.up.sup.Subscribe(context.WithValue(life, callerKey{}, x), server, uri,
		mcpkeep.WithConversation(talk.callerOf(x.message)))
}

// relayUpdates goes on until the subscription ends.
func (g *Gateway) relayUpdates(updates <-chan mcpkeep.Notification, to *listener) {
	g.jobs.start(func() {
		for update := range updates {
			to.tell(update.Method, update.Params)
		}
	})
}

// subscribe is the legacy era's way.
func (x *exchange) subscribe() (json.RawMessage, error) {
	c, uri := x.client, x.params.Text("uri")
	life, end := context.WithCancel(c.life)
	stop := context.AfterFunc(x.ctx, end)
	updates, err := x.watch(life, uri)
	stop()
	if err != nil {
		end()
		return nil, err
	}
	c.mu.Lock()
	replaced := c.subscriptions[uri]
	hasRoom := replaced != nil || len(c.subscriptions) < maxSubscriptions
	if hasRoom {
		c.subscriptions[uri] = end
	}
	c.mu.Unlock()
	if !hasRoom {
		end()
		return nil, tooManySubscriptions()
	}
	if replaced != nil {
		replaced()
	}
	c.g.relayUpdates(updates, &listener{client: c, send: c.send})
	return emptyObject, nil
}

func tooManySubscriptions() *jsonrpc.Error {
	return jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "a client can subscribe to at most %d resources", maxSubscriptions)
}

func (x *exchange) unsubscribe() json.RawMessage {
	c, uri := x.client, x.params.Text("uri")
	c.mu.Lock()
	end := c.subscriptions[uri]
	delete(c.subscriptions, uri)
	c.mu.Unlock()
	if end != nil {
		end()
	}
	return emptyObject
}

var listFilters = map[string]string{
	"toolsListChanged": jsonrpc.ToolsChanged, "promptsListChanged": jsonrpc.PromptsChanged,
	"resourcesListChanged": jsonrpc.ResourcesChanged,
}

// listen is the modern era's way: a request that stays open until the client cancels it.
func (x *exchange) listen() (json.RawMessage, error) {
	const resourcesKey = "resourceSubscriptions"
	wanted := rawjson.ObjectOf(x.params["notifications"])
	uris := rawjson.ElementsOf(wanted[resourcesKey])
	if len(uris) > maxSubscriptions {
		return nil, tooManySubscriptions()
	}
	l := &listener{client: x.client, id: x.ID, send: x.offer}
	granted := object{}
	for filter, method := range listFilters {
		if wanted.Has(filter) {
			granted[filter] = jsonTrue
			l.methods = append(l.methods, method)
		}
	}
	watched := map[string]<-chan mcpkeep.Notification{}
	var accepted []json.RawMessage
	for _, quoted := range uris {
		uri, _ := rawjson.Text(quoted)
		if watched[uri] != nil {
			continue
		}
		if updates, err := x.watch(x.ctx, uri); err == nil { // the acknowledgement shows which were refused
			watched[uri] = updates
			accepted = append(accepted, quoted)
		}
	}
	if accepted != nil {
		granted[resourcesKey] = rawjson.Array(accepted...)
	}
	// Changes are held back until the acknowledgement has gone, so that none is early and none is missed.
	acknowledged := make(chan struct{})
	held := &listener{client: x.client, conversation: x.conversation, id: x.ID, methods: l.methods}
	held.send = func(line []byte) {
		<-acknowledged
		x.offer(line)
	}
	x.conversation.up.addListener(x.ctx, held)
	l.tell(jsonrpc.Acknowledged, object{"notifications": granted.Encode()}.Encode())
	close(acknowledged)
	for _, updates := range watched {
		x.client.g.relayUpdates(updates, l)
	}
	select {
	case <-x.ctx.Done():
	case <-x.conversation.up.life.Done():
	case <-x.client.leaving:
	}
	return x.own(object{"_meta": object{mcp.MetaKeySubscriptionID: x.ID}.Encode()}), nil
}
