package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"sync"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// longestName bounds a client's name, and a conversation's.
const longestName = 256

// An introduction is what the servers are told of their client.
type introduction struct {
	modern bool
	// isAnonymous is set if it stands for all the modern HTTP clients that name no conversation.
	isAnonymous bool
	// version is the legacy one that the client would have.
	version            string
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
	// core is the supervisor's conversation. It is nil on stdio, where the servers have no other client.
	core *mcpkeep.Conversation
	// owner is the legacy client whose it is, or nil.
	owner *client
	// isAnonymous is set if its clients may be different people.
	isAnonymous bool
	toolSummary atomic.Pointer[toolSummary]
	// links holds the server that gave each resource link, by its URI. visits holds the server that sent the user to
	// each URL, by its elicitationId.
	links, visits recent

	mu sync.Mutex
	// callers holds the callers whose requests are under way, with the servers that they are for.
	callers   map[caller]string
	tasks     taskTable
	strangers map[string]*stranger // by the names that they give
}

func newConversation(u *upstream, as introduction, owner *client) *conversation {
	talk := &conversation{up: u, isAnonymous: as.isAnonymous, callers: map[caller]string{}, strangers: map[string]*stranger{}}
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
	delete(u.conversations, id)
	u.mu.Unlock()
	u.forgetLists(func(key listKey) bool { return key.instance == id })
}

func (talk *conversation) relay(as introduction) *mcpkeep.Relay {
	answer := func(ctx context.Context, server, method string, params json.RawMessage) (json.RawMessage, error) {
		return talk.up.answer(ctx, talk, server, method, params)
	}
	// Merged servers on HTTP are spoken to in the legacy era, in which more of them can ask questions. But only
	// in the modern one does a question say whose it is, which matters where the clients are strangers.
	isMergedOnHTTP := talk.up.sole == nil && !talk.up.g.standsIn() && !talk.isAnonymous
	capabilities := as.capabilities
	if !as.modern { // the supervisor follows a modern server's tasks for such a client
		extensions := rawjson.With(rawjson.Get(capabilities, "extensions"), jsonrpc.TasksExtension, emptyObject)
		capabilities = rawjson.With(capabilities, "extensions", extensions)
	}
	return &mcpkeep.Relay{Capabilities: capabilities, PreferLegacy: !as.modern || isMergedOnHTTP, Answer: answer}
}

// owns reports whether an instance serves this conversation's one client, and nobody else.
func (talk *conversation) owns(instance string) bool {
	return talk.core == nil || instance != "" && !talk.isAnonymous
}

// caller returns whose a request is, as the supervisor is told.
func (x *exchange) caller() *mcpkeep.Conversation {
	if s := x.client.stranger; s != nil {
		return s.core
	}
	return x.conversation.core
}

// request sends a server a request of the gateway's own, such as for a list that is to be merged.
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
