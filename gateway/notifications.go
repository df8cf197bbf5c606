package gateway

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/states"
)

// This file carries the notifications that belong to no call.

const (
	toolsChanged     = "notifications/tools/list_changed"
	promptsChanged   = "notifications/prompts/list_changed"
	resourcesChanged = "notifications/resources/list_changed"
	resourceUpdated  = "notifications/resources/updated"
	logMessage       = "notifications/message"
	progressNotice   = "notifications/progress"
)

// A listener is a legacy client, or one subscriptions/listen of a modern one. It is immutable.
type listener struct {
	client *client
	// id is that of the subscriptions/listen, and methods what it asked for. Both are nil in the legacy era.
	id      json.RawMessage
	methods []string
	// send never waits for a client that shares its servers.
	send func([]byte)
}

// tell sends a notification under the listener's own subscription id, in place of the supervisor's.
func (l *listener) tell(method string, params json.RawMessage) {
	members := objectOf(params)
	if meta := members.child("_meta"); l.id != nil || meta.has(mcp.MetaKeySubscriptionID) {
		params = members.encode(member{"_meta", meta.encode(member{mcp.MetaKeySubscriptionID, l.id})})
	}
	l.send(encodeRequest(nil, method, params))
}

// addListener keeps it until ctx ends.
func (u *upstream) addListener(ctx context.Context, l *listener) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.listeners[l] = struct{}{}
	context.AfterFunc(ctx, func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		delete(u.listeners, l)
	})
}

// broadcast tells those who have asked for the method, and the legacy clients that it concerns.
func (u *upstream) broadcast(method string, params json.RawMessage, concerns func(*client) bool) {
	u.mu.Lock()
	listeners := slices.Collect(maps.Keys(u.listeners))
	u.mu.Unlock()
	for _, l := range listeners {
		if slices.Contains(l.methods, method) || l.id == nil && concerns(l.client) {
			l.tell(method, params)
		}
	}
}

// hear is the supervisor's OnNotification.
func (u *upstream) hear(n mcpkeep.Notification) {
	if n.Missed && n.Method != resourceUpdated {
		u.serversChanged.Store(true) // what was lost may have been a change to a list
	}
	isSole := func(c *client) bool { return c == u.sole }
	switch n.Method {
	case toolsChanged:
		u.lastAnnouncement.Store(new(time.Now()))
	case resourceUpdated: // each subscriber has a channel of its own
	case promptsChanged, resourcesChanged, "notifications/elicitation/complete":
		u.broadcast(n.Method, n.Params, (*client).isInitialized)
	case logMessage:
		u.broadcast(n.Method, n.Params, func(c *client) bool {
			level := c.level()
			return n.Params != nil && (isSole(c) || level != "") && passes(n.Params, level)
		})
	case progressNotice:
		u.tellTaskProgress(n.Params)
	case "notifications/tasks/status":
		params := u.withClientsTaskID(n.Server, n.Params)
		task, _ := u.findTask(objectOf(params).text("taskId"))
		u.broadcast(n.Method, params, func(c *client) bool { return isSole(c) || c == task.owner })
	default:
		u.broadcast(n.Method, n.Params, isSole) // nothing says whose it is
	}
}

func isDown(state states.State) bool { return state == states.Parked || state == states.Stopped }

// noteTransition is the supervisor's OnTransition.
func (u *upstream) noteTransition(t mcpkeep.Transition) {
	hasConnected := t.To == states.Connected && t.From == states.Connecting
	if hasConnected || isDown(t.To) != isDown(t.From) {
		u.serversChanged.Store(true)
	}
	if hook := u.g.opts.Supervisor.OnTransition; hook != nil {
		hook(t)
	}
}

// watchLists tells the clients of changes to the lists, until the upstream closes.
func (u *upstream) watchLists() {
	ticker := time.NewTicker(listPoll)
	defer ticker.Stop()
	var version uint64
	var passedOn *time.Time
	for {
		select {
		case <-u.life.Done():
			return
		case <-ticker.C:
		}
		latest, announcement := u.sup.ToolsVersion(), u.lastAnnouncement.Load()
		announced := announcement != passedOn
		if announced || latest != version {
			u.broadcast(toolsChanged, nil, func(c *client) bool {
				return c.isInitialized() && (announced || c.hasToolsBefore(latest))
			})
		}
		version, passedOn = latest, announcement
		if u.serversChanged.Swap(false) {
			u.announce(promptsChanged, "prompts/list")
			u.announce(resourcesChanged, "resources/list")
		}
	}
}

// announce says that a list may have changed. It spares a legacy client that has never asked for the list.
func (u *upstream) announce(method, list string) {
	u.broadcast(method, nil, func(c *client) bool { return c.hasListed(list) })
}

// passOn queues a notification of the sole client's, such as that its roots have changed, unless the queue is full.
func (u *upstream) passOn(m *message) {
	select {
	case u.outbox <- m:
	default:
	}
}

// notifyServers empties that queue, until the upstream closes.
func (u *upstream) notifyServers() {
	for {
		select {
		case <-u.life.Done():
			return
		case m := <-u.outbox:
			ctx, cancel := context.WithTimeout(u.life, errandWait)
			var sending sync.WaitGroup
			for server := range u.known(ctx) {
				// One that misses it is starting again, and so asks afresh.
				sending.Go(func() { _, _ = u.sup.Request(ctx, server, m.Method, m.Params.encode()) })
			}
			sending.Wait()
			cancel()
		}
	}
}

var logLevels = []string{"debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"}

// passes reports whether a log message is of at least that level. Any is, if the level is "".
func passes(params json.RawMessage, level string) bool {
	return slices.Index(logLevels, objectOf(params).text("level")) >= slices.Index(logLevels, level)
}

// askForLogs has a server send its messages from that level up. One that is shared is never told to send less.
func (u *upstream) askForLogs(ctx context.Context, server string, h hello, level string) {
	u.mu.Lock()
	asked := u.logLevels[server]
	u.mu.Unlock()
	isCovered := asked != "" && u.sole == nil && slices.Index(logLevels, asked) < slices.Index(logLevels, level)
	if level == "" || level == asked || isCovered || !h.offers("logging") {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, errandWait)
	defer cancel()
	_, err := u.sup.Request(ctx, server, "logging/setLevel", object{"level": quote(level)}.encode())
	if err != nil && !isServersOwn(err) {
		return // the next call asks again
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.logLevels[server] = level
}
