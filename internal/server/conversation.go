package server

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/client/inbound"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// maxRemembered bounds the servers that one conversation remembers, and the tools.
const maxRemembered = 10_000

// Identity says who a conversation is. Package mcpkeep documents the fields, and all may be empty.
type Identity struct {
	Name, User, Key string
	Shares          *Conversation
	Client          *mcp.Implementation
	Relay           *Relay
	OnNotification  func(Notification)
	// Problem says why the conversation cannot be used, if it cannot.
	Problem error
}

// Conversation is one caller's calls. It is safe for concurrent use.
type Conversation struct {
	Identity
	// ID is the name of its instances.
	ID string

	party inbound.Party
	ended atomic.Bool

	mu sync.Mutex
	// connections holds, by server, the id of the connection whose state the caller knows.
	connections map[string]uint64
	// resumed holds the same from a bookmark, and comes first, until a result has been compared with it.
	resumed map[string]connectionName
	// believed holds the read-only marks of untrusted servers that the host has approved.
	believed map[toolOf]readOnlyMark
}

type toolOf struct{ server, tool string }

// A readOnlyMark is that of one tool's definition, under one definition of its server.
type readOnlyMark struct {
	server uint64
	tool   listing.Digest
}

// NewConversation returns a conversation that has made no call.
func NewConversation(who Identity) *Conversation {
	person := who.User
	if person == "" && who.Key != "" { // the conversations of one key are one person's too
		person = "\x00" + who.Key
	}
	return &Conversation{Identity: who, ID: instanceName(who.Name), party: inbound.Party{User: person}}
}

var (
	lastInstanceNumber atomic.Uint64
	unfitForAName      = regexp.MustCompile(`[^A-Za-z0-9._]+`)
)

// instanceName returns a name that no other instance has, and that is safe to show anywhere. The hint may be a client's.
func instanceName(hint string) string {
	const longest = 40
	hint = unfitForAName.ReplaceAllString(hint[:min(len(hint), longest)], "-")
	return strings.TrimPrefix(strings.Trim(hint, "-")+"-"+strconv.FormatUint(lastInstanceNumber.Add(1), 10), "-")
}

func (c *Conversation) hasEnded() bool {
	return c.ended.Load() || c.Shares != nil && c.Shares.ended.Load()
}

// partyOfCall returns whose a new call is. The calls of a conversation that shares another's instances are
// not known to be one person's, so each stands alone.
func (c *Conversation) partyOfCall() *inbound.Party {
	if c.Shares != nil {
		return &inbound.Party{}
	}
	return &c.party
}

func (c *Conversation) believes(tool toolOf, mark readOnlyMark) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.believed[tool] == mark
}

// believe forgets them all at the limit, which costs only another approval of each.
func (c *Conversation) believe(tool toolOf, mark readOnlyMark) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.believed == nil || len(c.believed) == maxRemembered {
		c.believed = map[toolOf]readOnlyMark{}
	}
	c.believed[tool] = mark
}

// begin notes that a request may have run, on a server that the conversation has not used before.
func (c *Conversation) begin(server string, connection uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, known := c.connections[server]; known || connection == 0 {
		return
	}
	if c.connections == nil {
		c.connections = map[string]uint64{}
	}
	if len(c.connections) == maxRemembered {
		c.forgetOldest()
	}
	c.connections[server] = connection
}

func (c *Conversation) forgetOldest() {
	var oldest string
	for server, connection := range c.connections {
		if oldest == "" || connection < c.connections[oldest] {
			oldest = server
		}
	}
	delete(c.connections, oldest)
}

// StateLost reports whether a response is the caller's first from a newer connection. canTell is asked only
// then, and leaves the news for the next response if it returns false.
func (r *Registry) StateLost(c *Conversation, response Response, canTell func() bool) bool {
	c = cmp.Or(c, r.unnamed)
	server := response.Lease.Definition.Name
	c.mu.Lock()
	defer c.mu.Unlock()
	known, isKnown := c.connections[server]
	if before, wasResumed := c.resumed[server]; wasResumed && isKnown {
		hasSession := response.Lease.entry().URL == "" || response.Protocol != jsonrpc.ModernVersion
		isLost := hasSession && before != nameOfConnection(response.Connection)
		if isLost && !canTell() {
			return false
		}
		delete(c.resumed, server)
		c.connections[server] = max(known, response.Connection)
		return isLost
	}
	if !isKnown || response.Connection <= known || !canTell() {
		return false
	}
	c.connections[server] = response.Connection
	return true
}
