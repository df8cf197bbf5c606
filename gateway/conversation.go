package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

const (
	// maxNamedClients bounds the names of anonymous clients that are remembered.
	maxNamedClients = 256
	longestName     = 256
)

// An introduction is what the servers are told of their client.
type introduction struct {
	modern             bool
	capabilities, info json.RawMessage
}

// implementation returns nil if the client has given no usable name.
func (as introduction) implementation() *mcp.Implementation {
	var info mcp.Implementation
	if json.Unmarshal(as.info, &info) != nil || info.Name == "" {
		return nil
	}
	return &info
}

// A conversation is one set of instances, as the gateway knows it: those of the client on stdio, of a legacy
// session, of a name that modern clients give, or of all the modern clients that give none.
// mu guards the fields below it, and is never held while anything else is called.
type conversation struct {
	up *upstream
	// core is nil on stdio, where the servers have no other client.
	core *mcpkeep.Conversation
	// owner is the legacy client whose it is, or nil.
	owner *client
	// isAnonymous is set if its clients may be different people.
	isAnonymous bool
	toolSummary atomic.Pointer[toolSummary]

	mu sync.Mutex
	// callers holds those whose requests are under way, with the servers that they are for.
	callers map[caller]string
	tasks   taskTable
	// byName holds what each anonymous client has been told of lost state. A name proves nothing, so it
	// decides nothing else.
	byName map[string]*mcpkeep.Conversation
}

func newConversation(u *upstream, as introduction, owner *client) *conversation {
	talk := &conversation{up: u, callers: map[caller]string{}, byName: map[string]*mcpkeep.Conversation{}}
	if !as.modern {
		talk.owner = owner
	}
	return talk
}

// begin gives HTTP clients a conversation, which lasts until life ends.
func (u *upstream) begin(life context.Context, as introduction, owner *client) *conversation {
	talk := newConversation(u, as, owner)
	info := as.implementation()
	talk.core = &mcpkeep.Conversation{
		Name: cmp.Or(info, &mcp.Implementation{Name: "anonymous"}).Name, Client: cmp.Or(u.g.opts.Supervisor.Client, info),
		Relay: talk.relay(as), OnNotification: func(n mcpkeep.Notification) { u.hear(talk, n) },
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.conversations[talk.core.ID()] = talk
	context.AfterFunc(life, func() { u.g.jobs.start(talk.end) })
	return talk
}

func (talk *conversation) end() {
	u, id := talk.up, talk.core.ID()
	_ = u.sup.EndConversation(u.life, talk.core) // the stopping goes on, and Close reports what is left
	u.mu.Lock()
	defer u.mu.Unlock()
	delete(u.conversations, id)
	maps.DeleteFunc(u.lists, func(key listKey, _ []json.RawMessage) bool { return key.instance == id })
}

func (talk *conversation) relay(as introduction) *mcpkeep.Relay {
	answer := func(ctx context.Context, server, method string, params json.RawMessage) (json.RawMessage, error) {
		return talk.up.answer(ctx, talk, server, method, params)
	}
	// Merged servers on HTTP are spoken to in the legacy era, in which they can ask questions of any client.
	isMergedOnHTTP := talk.up.sole == nil && !talk.up.g.standsIn()
	return &mcpkeep.Relay{Capabilities: as.capabilities, PreferLegacy: !as.modern || isMergedOnHTTP, Answer: answer}
}

// owns reports whether an instance serves this conversation's one client, and nobody else.
func (talk *conversation) owns(instance string) bool {
	return talk.core == nil || instance != "" && !talk.isAnonymous
}

// callerOf returns whose a request is, as the supervisor is told.
func (talk *conversation) callerOf(m *message) *mcpkeep.Conversation {
	if !talk.isAnonymous {
		return talk.core
	}
	name := rawjson.TextAt(m.meta[mcp.MetaKeyClientInfo], "name")
	talk.mu.Lock()
	defer talk.mu.Unlock()
	if talk.byName[name] == nil && (len(talk.byName) >= maxNamedClients || len(name) > longestName) {
		name = ""
	}
	if talk.byName[name] == nil {
		talk.byName[name] = &mcpkeep.Conversation{Name: name, Shares: talk.core}
	}
	return talk.byName[name]
}

// request makes one of the gateway's own, on the side.
func (talk *conversation) request(ctx context.Context, server, method string, params json.RawMessage) (*mcpkeep.Response, error) {
	return talk.up.sup.Send(ctx, server, method, params, mcpkeep.WithConversation(talk.core), mcpkeep.WithProxy(mcpkeep.Proxy{}))
}

// descriptions returns what the servers that are not down have said of themselves. It waits for none.
func (talk *conversation) descriptions() map[string]mcpkeep.Description {
	return talk.up.sup.Descriptions(talk.core)
}

func offers(said mcpkeep.Description, capability string) bool {
	return rawjson.IsSet(rawjson.Get(said.Result, "capabilities", capability))
}

func isModern(said mcpkeep.Description) bool { return said.Protocol == jsonrpc.ModernVersion }
