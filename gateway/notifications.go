package gateway

import (
	"context"
	"encoding/json"
	"slices"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/gateway/internal/fit"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/states"
)

// This file carries the notifications that belong to no call.

// announcementGap merges a burst of changes to the lists into one announcement.
const announcementGap = 200 * time.Millisecond

// A listener is a legacy client, or one subscriptions/listen of a modern one.
type listener struct {
	client       *client
	conversation *conversation
	// id is that of the subscriptions/listen, and methods what it asked for. Both are nil in the legacy era.
	id      json.RawMessage
	methods []string
	// send never waits for a client that shares its servers.
	send func([]byte)

	// tools is a digest of the tools that the client knows of. The other two are set while it has yet to be told that a
	// server has announced new tools, and that a server has come, gone or been started again.
	tools                        atomic.Uint64
	toolsAnnounced, serversMoved atomic.Bool
}

// tell sends a notification under the listener's own subscription id, in place of the supervisor's.
func (l *listener) tell(method string, params json.RawMessage) {
	terms := fit.Client{Version: jsonrpc.ModernVersion}
	if l.id == nil {
		terms = l.client.currentTerms()
	}
	params, ok := terms.Notification(method, params)
	if !ok {
		return
	}
	if meta := rawjson.ObjectOf(rawjson.Get(params, "_meta")); l.id != nil || meta.Has(mcp.MetaKeySubscriptionID) {
		meta[mcp.MetaKeySubscriptionID] = l.id
		params = rawjson.With(params, "_meta", meta.Encode())
	}
	l.send(notification(method, params))
}

// wants reports whether a modern listener has asked for the method, or else whether it concerns a legacy one.
func (l *listener) wants(method string, concernsLegacy bool) bool {
	return slices.Contains(l.methods, method) || l.id == nil && concernsLegacy
}

// addListener keeps the listener until ctx ends.
func (u *upstream) addListener(ctx context.Context, l *listener) {
	l.tools.Store(l.conversation.toolsDigest())
	u.mu.Lock()
	defer u.mu.Unlock()
	u.listeners[l] = struct{}{}
	context.AfterFunc(ctx, func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		delete(u.listeners, l)
	})
}

// listenersOf returns a conversation's listeners, or every listener if talk is nil.
func (u *upstream) listenersOf(talk *conversation) (listeners []*listener) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for l := range u.listeners {
		if talk == nil || l.conversation == talk {
			listeners = append(listeners, l)
		}
	}
	return listeners
}

// hear takes a notification from an instance of that conversation's, or from a shared one if that is nil.
// What has no proven owner goes to nobody.
func (u *upstream) hear(talk *conversation, n mcpkeep.Notification) {
	isPrivate := talk != nil && talk.owns(n.Instance)
	for _, l := range u.listenersOf(talk) {
		if n.Missed && n.Method != jsonrpc.ResourceUpdated {
			l.serversMoved.Store(true) // what was lost may have been a change to a list
			u.nudge()
		}
		params, concerns := n.Params, isPrivate // unless the notification itself says whose it is
		switch n.Method {
		case jsonrpc.ToolsChanged:
			l.toolsAnnounced.Store(true)
			u.nudge()
			continue
		case jsonrpc.ResourceUpdated: // each subscriber has a channel of its own
			continue
		case jsonrpc.PromptsChanged, jsonrpc.ResourcesChanged:
			if concerns = l.client.isOpen(); !isPrivate {
				params = nil // only the news itself is everybody's
			}
		case jsonrpc.ElicitationComplete:
			concerns = isPrivate || l.conversation.visits.get(rawjson.TextAt(params, "elicitationId")) == n.Server
		case jsonrpc.LogMessage:
			concerns = isPrivate && params != nil && passes(params, l.client.level())
		case jsonrpc.Progress:
			params, concerns = l.client.ownTaskProgress(params)
		case jsonrpc.TaskStatus:
			concerns = l.conversation.hearsTask(n.Server, params, isPrivate)
			params = l.conversation.withClientsTaskID(n.Server, params)
		}
		if l.wants(n.Method, concerns) {
			l.tell(n.Method, params)
		}
	}
}

// passes reports whether a log message is of at least that level. Any is, if the level is "".
func passes(params json.RawMessage, level string) bool {
	return jsonrpc.Includes(level, rawjson.TextAt(params, "level"))
}

// noteTransition is the supervisor's OnTransition.
func (u *upstream) noteTransition(t mcpkeep.Transition) {
	hasConnected := t.To == states.Connected && t.From == states.Connecting
	switch {
	case hasConnected:
		u.learnOwnName()
	case t.From != t.To && t.To != states.Connected && t.To != states.Proven:
		u.outages.Add(1)
	}
	if t.To == states.Stopped && t.Instance != "" {
		u.forgetLists(func(key listKey) bool { return key.server == t.Server && key.instance == t.Instance })
	}
	wasWaking := u.noteWaking(t)
	u.mu.Lock()
	talk := u.conversations[t.Instance]
	u.mu.Unlock()
	cameFromRecord := t.Event == states.Start && t.Guard != "" && t.Instance == "" && u.entry(t.Server).Lazy
	hasCome := hasConnected && !wasWaking || cameFromRecord && u.listsMayLack.Load()
	if (hasCome || isDown(t.To) && !isDown(t.From)) && (t.Instance == "" || talk != nil) {
		u.noteServersMoved(talk)
	}
	if hook := u.g.opts.Supervisor.OnTransition; hook != nil {
		hook(t)
	}
}

// noteWaking reports whether a lazy server was being woken from its record, up to this step. The supervisor then
// announces what differs, so its coming is no news.
func (u *upstream) noteWaking(t mcpkeep.Transition) (wasWaking bool) {
	if t.Instance != "" || t.From == t.To {
		return false
	}
	hasRecord := u.g.opts.Supervisor.StateDir != "" && u.entry(t.Server).Lazy && (t.Event != states.Start || t.Guard == states.Wanted)
	u.mu.Lock()
	defer u.mu.Unlock()
	wasWaking = u.waking[t.Server]
	delete(u.waking, t.Server)
	if hasRecord && t.From == states.Dormant && t.To == states.Connecting {
		u.waking[t.Server] = true
	}
	return wasWaking
}

func (u *upstream) noteServersMoved(talk *conversation) {
	for _, l := range u.listenersOf(talk) {
		// A legacy client that has yet to list will see how things are now.
		if l.id != nil || l.client.hasListed(jsonrpc.ListPrompts) || l.client.hasListed(jsonrpc.ListResources) {
			l.serversMoved.Store(true)
		}
	}
	u.nudge()
}

func (u *upstream) nudge() {
	select {
	case u.nudged <- struct{}{}:
	default:
	}
}

// watchLists tells the clients of changes to the lists, until the upstream closes.
func (u *upstream) watchLists() {
	for {
		toolsChanged := u.sup.ToolsChanged()
		u.announce()
		select {
		case <-toolsChanged:
		case <-u.nudged:
		case <-u.life.Done():
		}
		if !timing.Sleep(u.life, announcementGap) {
			return
		}
	}
}

// announce spares a legacy client the news of a list that it has never asked for.
func (u *upstream) announce() {
	for _, l := range u.listenersOf(nil) {
		if l.wants(jsonrpc.ToolsChanged, l.client.isOpen()) {
			tools := l.conversation.toolsDigest()
			if differs := l.tools.Swap(tools) != tools; l.toolsAnnounced.Swap(false) || differs {
				l.tell(jsonrpc.ToolsChanged, nil)
			}
		}
		if !l.serversMoved.Swap(false) {
			continue
		}
		if l.wants(jsonrpc.PromptsChanged, l.client.hasListed(jsonrpc.ListPrompts)) {
			l.tell(jsonrpc.PromptsChanged, nil)
		}
		if l.wants(jsonrpc.ResourcesChanged, l.client.hasListed(jsonrpc.ListResources)) {
			l.tell(jsonrpc.ResourcesChanged, nil)
		}
	}
}

// isComing reports whether a server has no connection, and may soon have one.
func isComing(state states.State) bool { return !state.Serving() && !isDown(state) }

func isDown(state states.State) bool { return state == states.Parked || state == states.Stopped }
