package gateway

import (
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
)

// This file tells apart, as far as that can be done, the modern HTTP clients that name no conversation.

const (
	// maxStrangers bounds the names that are remembered, and maxSockets the connections of each to one server.
	maxStrangers = 256
	maxSockets   = 64
	// maxSpareNotices bounds the notices of one restart that go to connections which are new since.
	maxSpareNotices = 8
)

// A stranger stands for all such clients that give one clientInfo name. A name proves nothing, so it decides only whose
// limits a request counts against, and who is told of lost state.
type stranger struct {
	core      *mcpkeep.Conversation
	allowance allowance

	mu        sync.Mutex
	audiences map[string]*audience // by server
}

// An audience is the HTTP connections on which one server's tools have been called. Each may be another client's.
type audience struct {
	// connection is the server's latest, and current holds the sockets that have had a result from it.
	connection uint64
	current    map[string]bool
	// untold holds the sockets that have not called since the restart. Any of their clients may have come back on a new
	// socket, so spare counts how many new sockets are still to be told too.
	untold  map[string]bool
	spare   int
	noticed time.Time
}

func (talk *conversation) strangerOf(m *message) *stranger {
	name := rawjson.TextAt(m.meta[mcp.MetaKeyClientInfo], "name")
	talk.mu.Lock()
	defer talk.mu.Unlock()
	if talk.strangers[name] == nil && (len(talk.strangers) >= maxStrangers || len(name) > longestName) {
		name = ""
	}
	if talk.strangers[name] == nil {
		talk.strangers[name] = &stranger{core: &mcpkeep.Conversation{Name: name, Shares: talk.core}, audiences: map[string]*audience{}}
	}
	return talk.strangers[name]
}

// notice takes note of a tool's result, and returns what its caller must be told of a restart, or "".
// The supervisor tells only the first caller of a name. This one may be the same client, so the text says when.
func (s *stranger) notice(server, socket string, connection uint64) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.audiences[server]
	if a == nil {
		a = &audience{connection: connection, current: map[string]bool{}}
		s.audiences[server] = a
	}
	if connection > a.connection {
		if len(a.untold) < maxSockets {
			maps.Copy(a.current, a.untold)
		}
		*a = audience{connection, map[string]bool{}, a.current, min(len(a.current), maxSpareNotices), time.Now()}
	}
	if connection < a.connection || a.current[socket] {
		return ""
	}
	mustTell := a.untold[socket] || a.spare > 0
	delete(a.untold, socket)
	a.spare = max(a.spare-1, 0)
	if len(a.current) < maxSockets {
		a.current[socket] = true
	}
	if !mustTell {
		return ""
	}
	return fmt.Sprintf("Note: the server restarted at some time before %s. Unless you have been told so already, "+
		"anything that it held for you, such as open pages, logins or transactions, is probably gone.", a.noticed.UTC().Format(time.RFC3339))
}
