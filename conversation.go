package mcpkeep

import (
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/client/inbound"
)

// StateLostKey is the entry of a result's _meta that [StateLost] reads.
const StateLostKey = "mcpkeep/stateLost"

// maxRemembered bounds the servers that one conversation remembers.
const maxRemembered = 10_000

// StateLost reports whether a result came over a new connection to its server, and so from another
// process or session than the previous call of its [Conversation] did. Whatever the server held for
// that call, such as an open page or a transaction, is likely gone. Only the first such result says so.
func StateLost(result *mcp.CallToolResult) bool {
	return result != nil && result.Meta[StateLostKey] == true
}

func markStateLost(result *mcp.CallToolResult) {
	if result.Meta == nil {
		result.Meta = mcp.Meta{}
	}
	result.Meta[StateLostKey] = true
}

// Conversation is one user's calls, where several share a supervisor. Each conversation is told of
// lost state for itself, and a question that could be meant for two of them is put to neither.
// Calls that name none with [WithConversation] are all one conversation.
//
// The zero value is ready to use, with one supervisor. It is safe for concurrent use.
type Conversation struct {
	party inbound.Party

	mu sync.Mutex
	// connections holds, by server, the id of the connection whose state the user knows.
	connections map[string]uint64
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

// advance reports whether a result is the first from a newer connection.
func (c *Conversation) advance(server string, connection uint64) (stateLost bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	known, isKnown := c.connections[server]
	if !isKnown || connection <= known {
		return false
	}
	c.connections[server] = connection
	return true
}

// isBehind reports whether advance would report lost state.
func (c *Conversation) isBehind(server string, connection uint64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	known, isKnown := c.connections[server]
	return isKnown && connection > known
}
