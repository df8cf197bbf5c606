// Package oauth gets, stores and renews one server's access tokens. Only Login ever involves a person.
//
// Every flow begins with discovery, which finds the server's issuer (its authorization server), and
// goes on through an account, which makes the requests to that issuer. Both reach it only through a
// network, which keeps a public server from steering them to a private address.
package oauth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

// Config describes one server's client.
type Config struct {
	Name, Profile string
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

// Client implements wire.Authorizer, and is safe for concurrent use.
//
// The store's lock orders changes to the record, among all processes. mu guards only the copy in
// memory, and is never held during I/O. A request that has a good token, or none, takes neither.
type Client struct {
	Config
	key string

	// held is the grant in use, or nil if there is no access token. It changes with record.
	held atomic.Pointer[grant]
	// serverNonce is the latest that the server gave for DPoP proofs.
	serverNonce atomic.Pointer[string]

	mu      sync.Mutex
	record  record
	unsaved bool // the store refused the record, so memory is ahead of it
	// firstIssuer is where the entry's credentials have been sent, even if no token came of it.
	firstIssuer string
	challenge   challenge
	// dialLogin is the login that the latest dial began with.
	dialLogin string
	// lookAgain is how long AwaitLogin now leaves between two reads of the store.
	lookAgain time.Duration
	renewal   *task
	// retryAt spaces out early renewals that fail while the token still works.
	retryAt time.Time
	tasks   map[*task]struct{}
}

// New returns a client. Its tokens belong to this name, profile, URL, flow and client id alone.
func New(cfg Config) *Client {
	o := cfg.Server.OAuth
	flow := string(o.Flow)
	switch o.Flow {
	case config.Device: // another way to the same grant
		flow = string(config.Browser)
	case config.Enterprise:
		flow = statefile.Digest(flow, o.IDPIssuer, o.IDPClientID)
	default:
	}
	const hashed = 16
	owner := statefile.Digest(cfg.Profile, cfg.Server.URL, flow, o.ClientID)[:hashed]
	cfg.sockets = cmp.Or(cfg.sockets, systemSockets())
	return &Client{Config: cfg, key: statefile.Name(cfg.Name) + "-" + owner, tasks: map[*task]struct{}{}}
}

// Interactive reports whether a login takes a person.
func (c *Client) Interactive() bool {
	o := c.Server.OAuth
	return c.consents() || (o.Flow == config.Enterprise && o.AssertionFile == "")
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

// Prepare reads the store before a dial.
func (c *Client) Prepare(ctx context.Context) error {
	if c.Optional { // a sick store must not keep out a server that may need no token
		const patience = 2 * time.Second
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	}
	r, err := c.reload(ctx)
	c.mu.Lock()
	c.dialLogin = r.grant().Login
	c.mu.Unlock()
	nextTokenReplacesIt := errors.Is(err, errDamaged) && !c.Interactive()
	if c.Optional || nextTokenReplacesIt {
		return nil
	}
	return err
}

// reload returns the stored record, unless memory holds a newer one that could not be stored.
func (c *Client) reload(ctx context.Context) (record, error) {
	data, err := c.Store.Load(ctx, c.key)
	if err != nil {
		return record{}, unavailable("reading the token store: %w", err)
	}
	stored, err := decodeRecord(data)
	if err != nil {
		return record{}, loginNeeded("the token record %s %w; it has been kept", c.place(), err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	login := stored.grant().Login
	newLogin := login != "" && login != c.record.grant().Login
	if !c.unsaved || newLogin {
		c.adopt(stored, false)
	}
	return c.record, nil
}

// adopt needs mu.
func (c *Client) adopt(r record, unsaved bool) {
	c.record, c.unsaved = r, unsaved
	g := r.grant()
	if g.AccessToken == "" {
		c.held.Store(nil)
		return
	}
	c.Secrets.Learn(g.secrets()...)
	c.held.Store(&g)
}

func (c *Client) place() string {
	if dir, ok := c.Store.(FileStore); ok {
		return dir.path(c.key)
	}
	return c.key
}

// save keeps the record in memory even if the store fails, since the old one may now be useless.
func (c *Client) save(ctx context.Context, r record) error {
	data, err := r.encode()
	if err == nil {
		err = c.Store.Save(ctx, c.key, data)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.adopt(r, err != nil)
	if err != nil {
		return unavailable("writing to the token store: %w", err)
	}
	return nil
}

// locked runs change with the store locked, on the record as it then is. A damaged record is set
// aside first if replace is set, and is otherwise an error.
func (c *Client) locked(ctx context.Context, replace bool, change func(record) error) error {
	lockCtx, cancel := context.WithTimeout(ctx, 2*c.Waits.TokenRequest)
	defer cancel()
	unlock, err := c.Store.Lock(lockCtx, c.key)
	if err != nil {
		return unavailable("the token store: %w", err)
	}
	defer unlock()
	r, err := c.reload(ctx)
	if errors.Is(err, errDamaged) && replace {
		err = c.setAside(ctx)
	}
	if err != nil {
		return err
	}
	return change(r)
}

func (c *Client) setAside(ctx context.Context) error {
	data, err := c.Store.Load(ctx, c.key)
	if err != nil {
		return err
	}
	c.Logger.Warn("a damaged token record was set aside", "record", c.place())
	return c.Store.Save(ctx, fmt.Sprintf("%s.damaged-%d", c.key, time.Now().Unix()), data)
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
