package mcpkeep

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/dial"
	"github.com/mcpkeep/mcpkeep/internal/server"
)

// Conversation is one caller's calls, where several callers share a supervisor. Each conversation is told of
// lost state for itself. Once two people have called on one connection, a question or a log message that the server
// does not tie to a call goes to neither. A conversation has a running copy of its own of each server whose entry
// says `instance: conversation`.
// Calls that name none with [WithConversation] are all one conversation.
//
// The zero value is ready to use, with one supervisor. Its fields must not change after its first use.
// It is safe for concurrent use.
type Conversation struct {
	// Name is a hint to people, for [Conversation.ID]. Two conversations of one name are still two.
	Name string
	// User says whose it is. Conversations of one user share the servers whose entry says `instance: user`.
	// Those instances, and the conversation's own, have that user's login: see [Supervisor.BeginLogin] and [UserOf].
	User string
	// Key, unless it is empty, is the host's own id for the conversation. Values with the same User and Key have
	// the same instances, so a service can make one for each request, and keep none. Since those instances outlast
	// the value, they take nothing from Name, Client, Relay or OnNotification, and are named after the user.
	Key string
	// Shares, if not nil, is the conversation whose instances this one uses. It is for callers who cannot be
	// told apart, so each of its calls counts as another person's: nothing that the host approves for one holds
	// for the next, and after the first a question that the server ties to no call goes to nobody.
	Shares *Conversation

	// For the conversation's own instances, these replace the [Options] of the same names, unless they are nil.
	Client         *mcp.Implementation
	Relay          *Relay
	OnNotification func(Notification)

	once  sync.Once
	state *server.Conversation
}

// ID returns what [Status] calls the conversation's own instances: its name, made plain, and a number.
// That does not hold for one with a Key.
func (c *Conversation) ID() string { return c.inner().ID }

// Bookmark returns a short text that says which connections the conversation has used. It holds no secret.
// Store it with the conversation's messages, for [Conversation.Resume].
func (c *Conversation) Bookmark() string { return c.inner().Bookmark() }

// Resume carries on from a bookmark that any process made, so that [StateLost] is true of the next result from each
// server whose state has stayed behind. An empty bookmark is that of a conversation that has made no call.
func (c *Conversation) Resume(bookmark string) error {
	if err := c.inner().Resume(bookmark); err != nil {
		return fmt.Errorf("mcpkeep: the bookmark cannot be used: %w", err)
	}
	return nil
}

// UserOf returns the [Conversation.User] whose instance is being dialled, given the context of [Options.Resolve],
// [Options.Transport] or [Options.SetUp]. It is empty for an instance that is no user's, such as a server's main one.
func UserOf(ctx context.Context) string { return dial.UserOf(ctx) }

// inner returns nil for nil.
func (c *Conversation) inner() *server.Conversation {
	if c == nil {
		return nil
	}
	c.once.Do(func() {
		who := server.Identity{
			Name: c.Name, User: c.User, Key: c.Key, Shares: c.Shares.inner(),
			Client: c.Client, OnNotification: hearing(c.OnNotification),
		}
		if c.Relay != nil {
			who.Relay, who.Problem = c.Relay.checked()
		}
		c.state = server.NewConversation(who)
	})
	return c.state
}

// EndConversation stops the conversation's own instances, which fails its calls on them, and refuses its
// later calls. It returns when the instances are gone. If ctx ends first it returns an error, and they still stop.
// Another value with the same [Conversation.Key] is not refused, and starts new instances.
func (s *Supervisor) EndConversation(ctx context.Context, c *Conversation) error {
	if c == nil {
		return errors.New("mcpkeep: EndConversation needs a conversation")
	}
	return s.servers.End(ctx, c.inner())
}

// StateLostKey is the entry of a result's _meta that [StateLost] reads.
const StateLostKey = "mcpkeep/stateLost"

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
