package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
)

const (
	// longestCall stands in for no timeout at all. The client gives up when it sees fit.
	longestCall = 24 * time.Hour
	// listPoll is how often the supervisor's lists are checked for changes.
	listPoll = 200 * time.Millisecond
	// queueLength bounds the notifications that wait for a client, or for the servers.
	queueLength = 256
)

// sharedCapabilities is what a server that several clients share is told. It has no roots, since a server
// would keep one client's for all.
var sharedCapabilities = json.RawMessage(`{"elicitation":{"form":{},"url":{}},"sampling":{"tools":{}}}`)

// An introduction is what the servers are told of their client.
type introduction struct {
	era                config.Protocol
	capabilities, info json.RawMessage
	// sole is the only client that there will be, if there is such a one.
	sole *client
}

// An upstream is one supervisor, and what the gateway must remember to share it among clients.
// mu guards the maps, and is never held while the supervisor or a client is called.
type upstream struct {
	introduction
	g       *Gateway
	sup     *mcpkeep.Supervisor
	life    context.Context
	end     context.CancelFunc
	entries atomic.Pointer[config.Config]
	started time.Time
	// lastAnnouncement is when a server last said that its tools have changed. Each notice stores a new pointer.
	lastAnnouncement atomic.Pointer[time.Time]
	// serversChanged is set when a server has come, gone or been started again, until the clients are told.
	serversChanged atomic.Bool
	// guessed is set once a client has been told capabilities that the server itself had yet to declare.
	guessed atomic.Bool

	// outbox holds the sole client's notifications, on their way to the servers.
	outbox chan *message

	mu        sync.Mutex
	listeners map[*listener]struct{}
	// hasStarted holds the servers that have been seen ready.
	hasStarted map[string]bool
	// tools holds, by their merged names, the tools that are or were on offer.
	tools        map[string]toolRoute
	toolsVersion uint64
	// lists holds each server's latest list of each kind, which stands in while the server is away.
	lists         map[listKey][]json.RawMessage
	overdueLists  map[listKey]bool // those that are being fetched in the background
	tasks         taskTable
	conversations map[string]*namedConversation
	hellos        map[string]hello
	// logLevels holds the level that each server has been asked for.
	logLevels map[string]string
}

func newUpstream(g *Gateway, cfg *config.Config, as introduction) (*upstream, error) {
	u := &upstream{
		introduction: as, g: g, started: time.Now(), outbox: make(chan *message, queueLength),
		listeners: map[*listener]struct{}{}, tools: map[string]toolRoute{},
		lists: map[listKey][]json.RawMessage{}, logLevels: map[string]string{},
		conversations: map[string]*namedConversation{}, hellos: map[string]hello{},
		hasStarted: map[string]bool{}, overdueLists: map[listKey]bool{},
	}
	opts := g.opts.Supervisor
	opts.Relay = &mcpkeep.Relay{Capabilities: as.capabilities, Answer: u.relay, PreferLegacy: as.era == config.Legacy}
	opts.Approve, opts.OnNotification = u.approve, u.hear
	opts.OnTransition = u.noteTransition
	var info mcp.Implementation
	if opts.Client == nil && json.Unmarshal(as.info, &info) == nil && info.Name != "" {
		opts.Client = &info
	}
	u.entries.Store(u.fit(cfg))
	var err error
	if u.sup, err = mcpkeep.New(u.entries.Load(), &opts); err != nil {
		return nil, err
	}
	u.life, u.end = context.WithCancel(g.life)
	return u, nil
}

// fit returns the config that the supervisor is given.
func (u *upstream) fit(cfg *config.Config) *config.Config {
	fitted := *cfg
	fitted.Servers = map[string]config.Server{}
	for name, entry := range cfg.Servers {
		if u.g.standsIn() && name != u.g.opts.Server {
			continue
		}
		entry.Tools.NoResources, entry.Tools.NoPrompts = true, true // the client gets the real ones
		fitted.Servers[name] = entry
	}
	return &fitted
}

func (u *upstream) apply(ctx context.Context, cfg *config.Config) error {
	if u.life.Err() != nil {
		return nil
	}
	fitted := u.fit(cfg)
	u.entries.Store(fitted)
	err := u.sup.Apply(ctx, fitted)
	isGone := func(server string) bool {
		_, known := fitted.Servers[server]
		return !known
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	maps.DeleteFunc(u.tools, func(_ string, route toolRoute) bool { return isGone(route.server) })
	maps.DeleteFunc(u.lists, func(key listKey, _ []json.RawMessage) bool { return isGone(key.server) })
	maps.DeleteFunc(u.hellos, func(server string, _ hello) bool { return isGone(server) })
	maps.DeleteFunc(u.logLevels, func(server, _ string) bool { return isGone(server) })
	maps.DeleteFunc(u.hasStarted, func(server string, _ bool) bool { return isGone(server) })
	return err
}

func (u *upstream) close(ctx context.Context) error {
	u.end()
	return u.sup.Close(ctx)
}

func (u *upstream) entry(server string) config.Server { return u.entries.Load().Servers[server] }

func (u *upstream) serverNames() []string { return slices.Sorted(maps.Keys(u.entries.Load().Servers)) }

// patience returns the options that keep a fixed timeout from cutting a call, unless the entry asks for one.
func patience(entry *config.Server) []mcpkeep.CallOption {
	hasOwnTimeout := entry.Timeout != 0 || len(entry.Tools.Timeouts) > 0
	switch {
	case entry.MaxTimeout != 0:
		return nil
	case hasOwnTimeout:
		return []mcpkeep.CallOption{mcpkeep.WithMaxTimeout(longestCall)}
	}
	return []mcpkeep.CallOption{mcpkeep.WithTimeout(longestCall)}
}

// A hello is what a server said of itself. It is immutable.
type hello struct {
	object
	raw          json.RawMessage
	capabilities object
	isModern     bool
}

// describe reads a server's handshake only when that has changed, since every call needs it.
func (u *upstream) describe(ctx context.Context, server string) (hello, error) {
	raw, err := u.sup.Describe(ctx, server)
	if err != nil {
		return hello{}, err
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	h := u.hellos[server]
	if !bytes.Equal(h.raw, raw) {
		members := objectOf(raw)
		isModern := members.has("supportedVersions") && !members.has("protocolVersion")
		h = hello{members, raw, members.child("capabilities"), isModern}
		u.hellos[server] = h
	}
	return h, nil
}

func (h hello) offers(capability string) bool { return h.capabilities.has(capability) }

// known returns what the servers have said of themselves, without those that are parked or stopped.
// It waits for none, and wakes none.
func (u *upstream) known(ctx context.Context) map[string]hello {
	ended := withoutWaiting(ctx)
	hellos := map[string]hello{}
	for _, status := range u.sup.Status() {
		if status.Protocol == "" || isDown(status.State) {
			continue
		}
		if h, err := u.describe(ended, status.Server); err == nil {
			hellos[status.Server] = h
		}
	}
	return hellos
}

// offering returns the known servers that have a capability, in no order.
func (u *upstream) offering(ctx context.Context, capability string) (servers []string) {
	for server, h := range u.known(ctx) {
		if h.offers(capability) {
			servers = append(servers, server)
		}
	}
	return servers
}
