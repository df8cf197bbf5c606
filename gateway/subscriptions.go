package gateway

import (
	"cmp"
	"context"
	"encoding/json"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

const (
	// maxSubscriptions bounds the resources of one legacy client, or of one subscriptions/listen.
	maxSubscriptions  = 256
	longestWatchedURI = 8 << 10
)

// A watch is one subscription, which ends with the context that it was made in.
type watch struct {
	updates <-chan mcpkeep.Notification
	// qualifier is the server whose name the client put into the URI, or "".
	qualifier string
}

func (x *exchange) watch(life context.Context, uri string) (w watch, _ error) {
	if len(uri) > longestWatchedURI {
		return w, overLimit("the URI is longer than the limit of %d bytes", longestWatchedURI)
	}
	server, own, err := x.routeResource(uri)
	if err != nil {
		return w, err
	}
	if own != uri {
		w.qualifier = server
	}
	// The subscription keeps its caller, long after the request has stopped counting against the client's limit.
	who := *x
	who.message = &message{Message: jsonrpc.Message{Method: x.Method}, modern: x.modern}
	w.updates, err = x.conversation.up.sup.Subscribe(context.WithValue(life, callerKey{}, &who), server, own,
		mcpkeep.WithConversation(x.caller()))
	return w, err
}

// relayUpdates goes on until the subscription ends.
func (g *Gateway) relayUpdates(w watch, to *listener) {
	g.jobs.start(func() {
		for update := range w.updates {
			uri := cmp.Or(rawjson.TextAt(update.Params, "uri"), update.URI)
			if w.qualifier != "" {
				uri = qualify(w.qualifier, uri)
			}
			to.tell(update.Method, rawjson.With(update.Params, "uri", rawjson.Quote(uri)))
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
	wanted := x.params["notifications"]
	var uris []json.RawMessage
	rawjson.Elements(rawjson.Get(wanted, resourcesKey), func(uri []byte) {
		if len(uris) <= maxSubscriptions {
			uris = append(uris, uri)
		}
	})
	if len(uris) > maxSubscriptions {
		return nil, tooManySubscriptions()
	}
	l := &listener{client: x.client, id: x.ID, send: x.offer}
	granted := object{}
	for filter, method := range listFilters {
		if rawjson.IsSet(rawjson.Get(wanted, filter)) {
			granted[filter] = jsonTrue
			l.methods = append(l.methods, method)
		}
	}
	watched := map[string]watch{}
	var accepted []json.RawMessage
	for _, quoted := range uris {
		uri, isText := rawjson.Text(quoted)
		if _, isWatched := watched[uri]; isWatched || !isText {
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
	return object{"_meta": object{mcp.MetaKeySubscriptionID: x.ID}.Encode()}.Encode(), nil
}
