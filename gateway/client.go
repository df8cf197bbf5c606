package gateway

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
)

const (
	// maxRequests bounds the requests that one client has under way.
	maxRequests = 1024
	// errandWait bounds what the gateway asks of a server on the side, so that a sick one holds nothing up.
	errandWait = 5 * time.Second
)

// A client is the peer on stdio, one legacy session on HTTP, or one modern request on HTTP.
//
// Its transport calls begin and receive in the order of its messages, and runs each request on a goroutine.
// mu guards the fields below it, and is never held while anything else is called.
type client struct {
	g    *Gateway
	life context.Context
	end  context.CancelFunc
	// isSole is set on stdio, where the servers have no other client.
	isSole bool
	// send takes a message that belongs to no request.
	send         func([]byte)
	conversation mcpkeep.Conversation
	// initialized is closed once a legacy client may be asked questions.
	initialized     chan struct{}
	markInitialized func()
	// mark returns a text that no other client has, or can guess.
	mark func() string
	// leaving is closed when the client on stdio has sent its last message.
	leaving chan struct{}

	mu sync.Mutex
	// up and capabilities are set by the first request.
	up           *upstream
	capabilities json.RawMessage
	logLevel     string
	listed       map[string]bool
	// toolsVersion is that of the supervisor's tools, when the client shook hands.
	toolsVersion uint64
	// requests holds the client's that are under way, and questions ours, by their ids as written.
	requests      map[string]context.CancelFunc
	questions     map[string]chan *message
	lastQuestion  int64
	subscriptions map[string]context.CancelFunc
}

func newClient(parent context.Context, g *Gateway, send func([]byte)) *client {
	c := &client{
		g: g, send: send, initialized: make(chan struct{}), listed: map[string]bool{},
		requests: map[string]context.CancelFunc{}, questions: map[string]chan *message{},
		subscriptions: map[string]context.CancelFunc{},
	}
	c.markInitialized = sync.OnceFunc(func() { close(c.initialized) })
	c.mark = sync.OnceValue(rand.Text)
	c.life, c.end = context.WithCancel(parent)
	return c
}

// An exchange is one request of a client's, until it is answered.
type exchange struct {
	*message
	client *client
	up     *upstream
	ctx    context.Context
	cancel context.CancelFunc
	// These two are the session's in the legacy era, and the request's own in the modern one.
	capabilities json.RawMessage
	logLevel     string
	// send takes the messages that come before the response. offer does too, and drops one rather than wait.
	send, offer func([]byte)
}

// begin admits a request. Unless it refuses, the caller must run the exchange.
func (c *client) begin(m *message, send, offer func([]byte)) (*exchange, *jsonrpc.Error) {
	x := &exchange{message: m, client: c, send: send, offer: offer}
	if refusal := x.join(); refusal != nil {
		return nil, refusal
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.requests[string(m.ID)] != nil:
		return nil, refuse(jsonrpc.CodeInvalidRequest, "the id %s belongs to a request that is still under way", m.ID)
	case len(c.requests) == maxRequests:
		return nil, notRun("the client has the limit of %d requests under way", maxRequests)
	}
	x.ctx, x.cancel = context.WithCancel(c.life)
	c.requests[string(m.ID)] = x.cancel
	return x, nil
}

// join finds the request's upstream, which the client's first request may have to start.
func (x *exchange) join() *jsonrpc.Error {
	c := x.client
	c.mu.Lock()
	x.up, x.capabilities, x.logLevel = c.up, c.capabilities, c.logLevel
	c.mu.Unlock()
	hasSession := x.capabilities != nil
	as := introduction{era: config.Legacy, capabilities: x.Params["capabilities"], info: x.Params["clientInfo"]}
	switch {
	case x.modern:
		if refusal := checkModern(x.message); refusal != nil {
			return refusal
		}
		as = introduction{
			era:          config.Modern,
			capabilities: x.meta.object[mcp.MetaKeyClientCapabilities], info: x.meta.object[mcp.MetaKeyClientInfo],
		}
		x.capabilities, x.logLevel = as.capabilities, x.meta.logLevel
		if x.up != nil {
			return nil
		}
	case x.Method == "initialize" && hasSession:
		return nil // it is answered as before, and changes nothing
	case x.Method == "ping", hasSession:
		return nil
	case x.Method != "initialize":
		return refuse(jsonrpc.CodeInvalidParams,
			"send initialize first, or put %s in _meta", mcp.MetaKeyProtocolVersion)
	}
	var err error
	if x.up, err = c.attach(as); err != nil {
		return notRun("%v", err)
	}
	return nil
}

func (c *client) attach(as introduction) (u *upstream, err error) {
	as.capabilities, as.info = objectOf(as.capabilities).encode(), bytes.Clone(as.info)
	if c.isSole {
		as.sole = c
		u, err = c.g.ownUpstream(as)
	} else {
		u, err = c.g.sharedUpstream(as.era)
	}
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	c.up = u
	if as.era == config.Legacy {
		c.capabilities = as.capabilities
	}
	c.mu.Unlock()
	if as.era == config.Legacy {
		u.addListener(c.life, &listener{client: c, send: c.send})
	}
	return u, nil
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
	return reply{encodeResponse(x.ID, result, refusal), refusal}
}

func (x *exchange) dispatch() (json.RawMessage, error) {
	if x.modern && legacyOnly[x.Method] || !x.modern && x.Method == "subscriptions/listen" {
		return nil, unknownMethod(x.Method)
	}
	switch x.Method {
	case "ping":
		return emptyObject, nil
	case "initialize":
		return x.initialize(), nil
	case "server/discover":
		return x.discover(), nil
	case "tools/list":
		return x.listTools()
	case "prompts/list", "resources/list", "resources/templates/list":
		return x.list()
	case "logging/setLevel":
		return x.setLogLevel()
	case "resources/subscribe":
		return x.subscribe()
	case "resources/unsubscribe":
		return x.unsubscribe(), nil
	case "subscriptions/listen":
		return x.listen()
	case "tasks/list":
		return x.listTasks()
	}
	server, err := x.route()
	if err != nil {
		return nil, err
	}
	return x.forward(server)
}

func unknownMethod(method string) *jsonrpc.Error {
	return refuse(jsonrpc.CodeMethodNotFound, "method not found: %.100q", method)
}

// receive takes a notification or a response.
func (c *client) receive(m *message) {
	c.mu.Lock()
	u := c.up
	cancel := c.requests[string(m.Params["requestId"])]
	question := c.questions[string(m.ID)]
	delete(c.questions, string(m.ID))
	c.mu.Unlock()
	switch m.Method {
	case "":
		if question != nil {
			question <- m
		}
	case "notifications/initialized":
		c.markInitialized()
	case "notifications/cancelled":
		if cancel != nil {
			cancel()
		}
	case progressNotice: // of a question, whose token means nothing after a restart
	default:
		if c.isSole && u != nil && strings.HasPrefix(m.Method, "notifications/") {
			u.passOn(m)
		}
	}
}

func (c *client) isInitialized() bool {
	select {
	case <-c.initialized:
		return true
	default:
		return false
	}
}

func (c *client) level() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.logLevel
}

func (c *client) noteListed(method string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listed[method] = true
}

func (c *client) noteToolsVersion(version uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.toolsVersion = version
}

func (c *client) hasToolsBefore(version uint64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.toolsVersion < version
}

func (c *client) hasListed(method string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.listed[method]
}

func (x *exchange) setLogLevel() (json.RawMessage, error) {
	level := x.Params.text("level")
	if !slices.Contains(logLevels, level) {
		return nil, refuse(jsonrpc.CodeInvalidParams, "%.50q is not a log level", level)
	}
	x.client.mu.Lock()
	x.client.logLevel = level
	x.client.mu.Unlock()
	var asking sync.WaitGroup
	for server, h := range x.up.known(x.ctx) { // the others are asked before their first call
		asking.Go(func() { x.up.askForLogs(x.ctx, server, h, level) })
	}
	asking.Wait()
	return emptyObject, nil
}
