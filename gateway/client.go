package gateway

import (
	"bytes"
	"context"
	"crypto/rand"
	"slices"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/gateway/internal/fit"
	"github.com/mcpkeep/mcpkeep/internal/base/pump"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/states/sessions"
)

// maxNotificationBytes bounds a notification that is passed on to the servers, so that a full outbox is small.
const maxNotificationBytes = 64 << 10

// A client is the peer on stdio, one legacy session on HTTP, or one modern request on HTTP. The table in
// states/sessions says what follows each of its messages.
//
// Its transport calls begin and receive in the order of its messages, and runs each request on a goroutine.
// mu guards the fields below it, and is never held while anything but its allowance is called.
type client struct {
	g    *Gateway
	life context.Context
	end  context.CancelCauseFunc
	// allowance is shared by the modern HTTP requests that seem to be one client's. stranger and socket, its
	// remote address, are set only for such a request that names no conversation.
	allowance *allowance
	stranger  *stranger
	socket    string
	// lanes is nil on HTTP, which has no order.
	lanes lanes
	// join returns the conversation of a client that has said who it is.
	join func(*client, introduction) (*conversation, error)
	// send takes a message that belongs to no request, and isListening reports whether the client would get it now.
	send        func([]byte)
	isListening func() bool
	// opened is closed once a legacy client may be asked questions.
	opened chan struct{}
	// mark returns a text that no other client has, or can guess.
	mark func() string
	// leaving is closed when the client on stdio has sent its last message.
	leaving chan struct{}
	// outbox holds the client's notifications, on their way to the servers.
	outbox *pump.Pump[*message]

	mu           sync.Mutex
	machine      *fsm.Machine[sessions.State, sessions.Event, sessions.Guard, sessions.Effect]
	conversation *conversation
	// name, listener and terms are a legacy client's. Its terms are the version and the capabilities of its handshake.
	name     string
	listener *listener
	terms    fit.Client
	logLevel string
	listed   map[string]bool
	// requests holds the client's requests that are under way, and questions the gateway's, by their ids as written.
	requests      map[string]context.CancelFunc
	questions     map[string]chan *message
	lastQuestion  int64
	subscriptions map[string]context.CancelFunc
}

func newClient(g *Gateway, join func(*client, introduction) (*conversation, error), send func([]byte)) *client {
	c := &client{
		g: g, allowance: &allowance{}, join: join, send: send, isListening: func() bool { return true }, mark: sync.OnceValue(rand.Text),
		opened: make(chan struct{}), machine: sessions.Table.Start(), listed: map[string]bool{},
		requests: map[string]context.CancelFunc{}, questions: map[string]chan *message{},
		subscriptions: map[string]context.CancelFunc{},
	}
	c.life, c.end = context.WithCancelCause(g.life)
	c.outbox = pump.New(queueLength, func(m *message, _ int) { c.passOn(m) })
	return c
}

// fire steps the client's machine, and carries out the effects. x is the request that the event is, if it is one.
func (c *client) fire(event sessions.Event, x *exchange, facts ...sessions.Guard) (refusal *jsonrpc.Error) {
	c.mu.Lock()
	step, err := c.machine.Fire(event, func(guard sessions.Guard) bool { return slices.Contains(facts, guard) })
	c.mu.Unlock()
	if err != nil {
		return notRun("%v", err)
	}
	for _, effect := range step.Effects {
		if refusal = c.carryOut(effect, x); refusal != nil {
			break
		}
	}
	return refusal
}

func (c *client) carryOut(effect sessions.Effect, x *exchange) *jsonrpc.Error {
	switch effect {
	case sessions.JoinLegacy, sessions.JoinModern:
		return c.introduce(x.introduction())
	case sessions.Serve:
		return c.admit(x)
	case sessions.DemandInitialize:
		return jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "send initialize first, or put %s in _meta", mcp.MetaKeyProtocolVersion)
	case sessions.Refuse:
		return notRun("the session has ended")
	case sessions.Open:
		close(c.opened)
		if talk := c.currentConversation(); talk != nil {
			talk.up.nudge()
		}
	case sessions.End:
		c.end(nil)
	}
	return nil
}

func (c *client) close() { _ = c.fire(sessions.Close, nil) } // only a request is refused

func (c *client) introduce(as introduction) *jsonrpc.Error {
	talk, err := c.join(c, as)
	if err != nil {
		return notRun("%v", err)
	}
	c.mu.Lock()
	c.conversation = talk
	if !as.modern {
		c.name = rawjson.TextAt(as.info, "name")
		c.terms = fit.Client{Version: as.version, Capabilities: as.capabilities}
		c.listener = &listener{client: c, conversation: talk, send: c.send}
	}
	l := c.listener
	c.mu.Unlock()
	if l != nil {
		talk.up.addListener(c.life, l)
	}
	return nil
}

// begin admits a request. Unless it refuses, the caller must run the exchange.
func (c *client) begin(m *message, send, offer func([]byte)) (*exchange, *jsonrpc.Error) {
	x := &exchange{message: m, client: c, send: send, offer: offer}
	event := sessions.LegacyRequest
	switch {
	case m.modern:
		if refusal := checkModern(m); refusal != nil {
			return nil, refusal
		}
		event = sessions.ModernRequest
	case m.Method == jsonrpc.Initialize:
		event = sessions.Initialize
	case m.Method == jsonrpc.Ping:
		event = sessions.Ping
	}
	if refusal := c.fire(event, x); refusal != nil {
		return nil, refusal
	}
	x.turn = c.lanes.join(x)
	return x, nil
}

func (c *client) admit(x *exchange) *jsonrpc.Error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.requests[string(x.ID)] != nil:
		return jsonrpc.Errorf(jsonrpc.CodeInvalidRequest, "the id %s belongs to a request that is still under way", x.ID)
	case c.conversation == nil && (x.modern || x.Method != jsonrpc.Ping):
		return notRun("the servers could not be started")
	}
	if refusal := c.allowance.admit(x.size); refusal != nil {
		return refusal
	}
	if level := x.params.Text("level"); x.Method == jsonrpc.SetLogLevel && !x.modern && slices.Contains(jsonrpc.LogLevels, level) {
		c.logLevel = level // here, so that it holds for the very next request
	}
	x.conversation, x.terms, x.logLevel = c.conversation, c.terms, c.logLevel
	if x.modern {
		x.terms = fit.Client{Version: jsonrpc.ModernVersion, Capabilities: x.meta[mcp.MetaKeyClientCapabilities]}
		x.logLevel = x.meta.Text(mcp.MetaKeyLogLevel)
	}
	x.ctx, x.cancel = context.WithCancel(c.life)
	c.requests[string(x.ID)] = x.cancel
	return nil
}

// receive takes a notification or a response.
func (c *client) receive(m *message) {
	c.mu.Lock()
	cancel := c.requests[string(m.params["requestId"])]
	question := c.questions[string(m.ID)]
	if m.IsResponse() {
		delete(c.questions, string(m.ID))
	}
	c.mu.Unlock()
	switch {
	case m.IsResponse() && question != nil:
		question <- m
	case m.Method == jsonrpc.Initialized:
		_ = c.fire(sessions.Initialized, nil) // only a request is refused
	case m.Method == jsonrpc.Cancelled && cancel != nil:
		cancel() // the client's reason is not passed on
	case m.Method == jsonrpc.Cancelled, m.Method == jsonrpc.Progress: // a question's token means nothing after a restart
	case jsonrpc.IsNotification(m.Method) && m.size <= maxNotificationBytes:
		m.Params = bytes.Clone(m.Params) // it may be part of a large batch
		m.params, m.meta = nil, nil
		c.outbox.Push(m)
	}
}

// passOn gives a notification, such as that the client's roots have changed, to the instances that are its own.
func (c *client) passOn(m *message) {
	talk := c.currentConversation()
	if talk == nil {
		return
	}
	ctx, cancel := context.WithTimeout(c.life, sideWait)
	defer cancel()
	var sending sync.WaitGroup
	for server, said := range talk.descriptions() {
		if talk.owns(said.Instance) { // one that misses it is starting again, and so asks afresh
			sending.Go(func() { _, _ = talk.request(ctx, server, m.Method, m.Params) })
		}
	}
	sending.Wait()
}

func (c *client) isOpen() bool { return timing.IsClosed(c.opened) }

func (c *client) currentConversation() *conversation {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.conversation
}

func (c *client) currentTerms() fit.Client {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.terms
}

// owe returns a reply that counts against the client until it is written.
func (c *client) owe(line []byte, refusal *jsonrpc.Error) reply {
	return reply{line, refusal, c.allowance.owe(len(line))}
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

func (c *client) hasListed(method string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.listed[method]
}
