package gateway

import (
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
)

const (
	// maxNamedClients bounds the modern HTTP clients that are remembered by name.
	maxNamedClients = 256
	longestName     = 256
)

// A namedConversation stands for the modern HTTP clients of one name. The lock of its upstream guards it.
type namedConversation struct {
	conversation *mcpkeep.Conversation
	isBorrowed   bool
}

// borrowConversation says whose request this is. release is told whether the request ran to its end.
//
// A modern client on HTTP has no session, and only its name ties its requests together. That is enough to
// tell it of lost state, but two people's clients may have one name. So a conversation is lent to one
// request at a time, and a question can never be taken for another's.
func (x *exchange) borrowConversation() (_ *mcpkeep.Conversation, release func(finished bool)) {
	if x.client.isSole || !x.modern {
		return &x.client.conversation, func(bool) {}
	}
	name := x.meta.child(mcp.MetaKeyClientInfo).text("name")
	u := x.up
	u.mu.Lock()
	defer u.mu.Unlock()
	named := u.conversations[name]
	if named == nil && len(u.conversations) < maxNamedClients && len(name) <= longestName {
		named = &namedConversation{conversation: new(mcpkeep.Conversation)}
		u.conversations[name] = named
	}
	if named == nil || named.isBorrowed {
		return &x.client.conversation, func(bool) {}
	}
	named.isBorrowed = true
	return named.conversation, func(finished bool) {
		u.mu.Lock()
		defer u.mu.Unlock()
		named.isBorrowed = false
		if !finished { // the server may still ask about it
			delete(u.conversations, name)
		}
	}
}
