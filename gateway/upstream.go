package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

const (
	// longestCall stands in for no timeout at all. The client gives up when it sees fit.
	longestCall = 24 * time.Hour
	// sideWait bounds what the gateway asks of a server on the side, so that a sick one holds nothing up.
	sideWait = 5 * time.Second
	// queueLength bounds the notifications that wait for a client, or for the servers.
	queueLength = 256
)

// sharedCapabilities is what an instance that several clients share is told. It has no roots, since a server
// would keep one client's for all.
var sharedCapabilities = json.RawMessage(`{"elicitation":{"form":{},"url":{}},"sampling":{"tools":{}},"extensions":{` +
	`"` + jsonrpc.TasksExtension + `":{},"` + jsonrpc.AppsExtension + `":{"mimeTypes":["text/html;profile=mcp-app"]}}}`)

// An upstream is the gateway's supervisor, and what it must remember about the servers.
// mu guards the maps, and is never held while the supervisor or a client is called.
type upstream struct {
	g       *Gateway
	sup     *mcpkeep.Supervisor
	life    context.Context
	end     context.CancelFunc
	entries atomic.Pointer[config.Config]
	started time.Time
	// There is either sole, the conversation on stdio, or anonymous, that of the modern HTTP clients who name none.
	sole, anonymous *conversation

	// guessed is set once a client has been told capabilities that the server itself had yet to declare.
	guessed atomic.Bool
	// listsMayLack is set once a client may have a list that lacks a server: one that was late, or that an edit has added.
	listsMayLack atomic.Bool
	// outages grows whenever any instance may have lost its connection.
	outages atomic.Uint64
	// longNames holds the supervisor's name for each tool whose own has been shortened, even once it has gone.
	longNames recent
	// nudged holds a token while there may be news for a listener.
	nudged chan struct{}

	mu            sync.Mutex
	conversations map[string]*conversation // by their ids
	listeners     map[*listener]struct{}
	// hasStarted holds the servers that have been seen ready.
	hasStarted map[string]bool
	// straggler is nil until Codex has waited as long as it will. It then names the one new server that is late, or is "".
	straggler *string
	// waking holds the lazy servers that are on their way from a record to a connection.
	waking map[string]bool
	// calls counts the clients' calls that are under way, by server.
	calls map[string]int
	// lists holds each instance's latest list of each kind, which stands in while the server is away.
	lists        map[listKey]*list
	overdueLists map[listKey]bool // those that are being fetched in the background
}

// newUpstream starts the servers for the client on stdio, which introduces itself to them, or if that is nil
// for HTTP. There the main instances prefer the legacy era, in which they can ask questions of any client.
func newUpstream(g *Gateway, cfg *config.Config, sole *client, as introduction) (*upstream, error) {
	u := &upstream{
		g: g, started: time.Now(), nudged: make(chan struct{}, 1),
		conversations: map[string]*conversation{}, listeners: map[*listener]struct{}{}, hasStarted: map[string]bool{},
		waking: map[string]bool{}, calls: map[string]int{}, lists: map[listKey]*list{}, overdueLists: map[listKey]bool{},
	}
	opts := g.opts.Supervisor
	if sole != nil {
		u.sole = newConversation(u, as, sole)
		opts.Relay, opts.Client = u.sole.relay(as), cmp.Or(opts.Client, as.implementation())
	} else {
		answer := func(ctx context.Context, server, method string, params json.RawMessage) (json.RawMessage, error) {
			return u.answer(ctx, nil, server, method, params)
		}
		opts.Relay = &mcpkeep.Relay{Capabilities: sharedCapabilities, PreferLegacy: true, Answer: answer}
	}
	opts.KeepRecords = opts.KeepRecords || !g.standsIn() // so that a slow server need not hold up the others
	opts.Approve, opts.OnTransition = u.approve, u.noteTransition
	opts.OnNotification = func(n mcpkeep.Notification) { u.hear(u.sole, n) }
	u.entries.Store(u.supervisedConfig(cfg))
	var err error
	if u.sup, err = mcpkeep.New(nil, &opts); err != nil { // with no servers yet, since their functions use u.sup
		return nil, err
	}
	u.life, u.end = context.WithCancel(g.life)
	if sole == nil {
		u.anonymous = u.begin(u.life, introduction{modern: true, isAnonymous: true, capabilities: sharedCapabilities}, nil)
	}
	return u, u.sup.Apply(u.life, u.entries.Load())
}

// supervisedConfig returns the config that the supervisor is given.
func (u *upstream) supervisedConfig(cfg *config.Config) *config.Config {
	fitted := *cfg
	fitted.Servers = map[string]config.Server{}
	for name, entry := range cfg.Servers {
		if u.g.standsIn() && name != u.g.opts.Server {
			continue
		}
		entry.Tools.NoResources, entry.Tools.NoPrompts = true, true // the client gets the real ones
		entry.Instance = cmp.Or(entry.Instance, u.g.opts.Instance, config.PerConversation)
		// The gateway has one user, and on stdio one conversation.
		if entry.Instance == config.PerUser || entry.Instance == config.PerConversation && u.sole != nil {
			entry.Instance = config.Shared
		}
		fitted.Servers[name] = entry
	}
	return &fitted
}

func (u *upstream) apply(ctx context.Context, cfg *config.Config) error {
	if u.life.Err() != nil {
		return nil
	}
	fitted := u.supervisedConfig(cfg)
	u.entries.Store(fitted)
	u.listsMayLack.Store(true)
	err := u.sup.Apply(ctx, fitted)
	isGone := func(server string) bool {
		_, known := fitted.Servers[server]
		return !known
	}
	u.forgetLists(func(key listKey) bool { return isGone(key.server) })
	u.mu.Lock()
	defer u.mu.Unlock()
	maps.DeleteFunc(u.hasStarted, func(server string, _ bool) bool { return isGone(server) })
	return err
}

func (u *upstream) close(ctx context.Context) error {
	u.end()
	return u.sup.Close(ctx)
}

func (u *upstream) countCall(server string, change int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.calls[server] += change; u.calls[server] == 0 {
		delete(u.calls, server)
	}
}

func (u *upstream) isBusy(server string) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.calls[server] > 0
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
