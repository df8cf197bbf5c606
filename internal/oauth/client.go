// Package oauth gets, stores and renews one server's access tokens. Only Login ever involves a person.
//
// Every flow begins with discovery, which finds the server's issuer (its authorization server), and
// goes on through an account, which makes the requests to that issuer. Both reach it only through a
// network, which keeps a public server from steering them to a private address.
//
// [Client] says which lock guards what. Each change to the stored tokens is a job, which outlives its caller.
package oauth

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

// Config describes one server's client.
type Config struct {
	Name, Profile string
	// User, unless empty, has tokens of their own, which no client without that User ever sees.
	User string
	// Server has its defaults filled in, and OAuth set.
	Server config.Server
	// Optional is set for an entry that does not ask for OAuth. Its client keeps out of the way until
	// there is a login, or the server asks for one.
	Optional bool
	Store    Store
	Waits    *timing.Waits
	Secrets  *redact.Redactor
	Logger   *slog.Logger

	sockets *sockets // nil means the system's
}

// Client implements jsonrpc.Authorizer, and is safe for concurrent use.
//
// The store's lock orders changes to the record, among all processes. mu guards only the copy in
// memory, and is never held during I/O. A request that has a good token, or none, takes neither,
// apart from one recheck each second.
type Client struct {
	Config
	key string

	// held is the grant in use, or nil if there is no access token. It changes with record.
	held atomic.Pointer[grant]
	// serverNonce is the latest that the server gave for DPoP proofs.
	serverNonce atomic.Pointer[string]
	// readAt is when the store was last read, and changes counts what this client has done to the record.
	readAt  atomic.Pointer[time.Time]
	changes atomic.Int64

	mu      sync.Mutex
	record  record
	unsaved bool // the store refused the record, so memory is ahead of it
	// storedLogin is the login that the store had when it last answered.
	storedLogin string
	// check is the recheck under way, for which requests wait until checkDue.
	check       *job
	checkDue    time.Time
	storeIsSick bool
	// firstIssuer is where the entry's credentials have been sent, even if no token came of it.
	firstIssuer string
	challenge   challenge
	// dialLogin is the login that the latest dial began with.
	dialLogin string
	// lookAgain is how long AwaitLogin now leaves between two reads of the store.
	lookAgain time.Duration
	renewal   *job
	// retryAt spaces out early renewals that fail while the token still works.
	retryAt time.Time
	jobs    map[*job]struct{}
}

// New returns a client. terms.go says whom its tokens belong to.
func New(cfg Config) *Client {
	cfg.sockets = cmp.Or(cfg.sockets, systemSockets())
	return &Client{Config: cfg, key: keyOf(cfg, cfg.User), jobs: map[*job]struct{}{}}
}

// Interactive reports whether a login takes a person.
func (c *Client) Interactive() bool { return isInteractive(c.Server.OAuth) }

func isInteractive(o *config.OAuth) bool {
	return o.Flow == config.Browser || o.Flow == config.Device || (o.Flow == config.Enterprise && o.AssertionFile == "")
}

// consents reports whether a person agrees to the scopes, so that only a new login can widen them.
func (c *Client) consents() bool {
	flow := c.Server.OAuth.Flow
	return flow == config.Browser || flow == config.Device
}

// InUse reports whether the entry asks for OAuth, or has a login.
func (c *Client) InUse() bool { return !c.Optional || c.held.Load() != nil }

// Wanted reports whether OAuth is in use, or the server has asked for it.
func (c *Client) Wanted() bool { return c.InUse() || c.latestChallenge().metadataURL != "" }

func (c *Client) current() record {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.record
}

// LoginID tells one person's login from another's, as of the last read of the store. It is no secret, and
// outlasts a refresh. It is empty if nobody has logged in.
func (c *Client) LoginID() string {
	if !c.Interactive() {
		return ""
	}
	return c.current().grant().Login
}

// Prepare reads the store before a dial.
func (c *Client) Prepare(ctx context.Context) error {
	if c.Optional { // a sick store must not keep out a server that may need no token
		const patience = 2 * time.Second
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	}
	r, err := c.reload(ctx)
	if r.origin == claimed {
		_ = c.update(ctx, false, c.claim) // otherwise its next refresh does
	}
	c.mu.Lock()
	c.dialLogin = r.grant().Login
	c.mu.Unlock()
	nextTokenReplacesIt := errors.Is(err, errDamaged) && !c.Interactive()
	if c.Optional || nextTokenReplacesIt {
		return nil
	}
	return err
}

// claim moves an earlier version's record under the entry's terms, so that no other entry takes it too.
func (c *Client) claim(ctx context.Context, r record) error {
	if r.origin != claimed {
		return nil
	}
	return c.write(ctx, r)
}

// loginNeeded is a failure that a new login mends.
func loginNeeded(format string, args ...any) *fault.Error {
	return fault.New(fault.AuthFailed, fault.LoginNeeded, format, args...)
}

// refusal is a failure that lasts until the entry, the server or its issuer changes.
func refusal(format string, args ...any) *fault.Error {
	return fault.New(fault.AuthFailed, fault.Unauthorized, format, args...)
}

// unavailable is a failure that may pass.
func unavailable(format string, args ...any) *fault.Error {
	return fault.New(fault.Request, fault.TokenUnavailable, format, args...)
}
