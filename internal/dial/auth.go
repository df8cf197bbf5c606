package dial

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"strings"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/internal/oauth"
)

// maxLogins bounds the prompts of one dial: a login, and a step-up if the tool list needs more scope.
const maxLogins = 2

// SignIn is where a supervisor keeps tokens, and how it reaches a person. The functions may be nil.
type SignIn struct {
	Tokens      oauth.Store
	Login       func(ctx context.Context, server, authURL string) (string, error)
	DeviceLogin func(ctx context.Context, server string, code oauth.DeviceCode) error
}

// Owner says whose entry a connector serves.
type Owner struct {
	// Config returns the config that the entry came from, for the hint to log in.
	Config func() *config.Config
	// Pooled connections serve several supervisors, so they never carry the login of one.
	Pooled bool
	// Personal is set if the instance is one caller's own. Client, if not nil, is how that caller introduces itself.
	Personal bool
	Client   *mcp.Implementation
	// User, unless empty, is whose login the instance uses.
	User string
}

// authState holds the OAuth client for the entry as it was last resolved, or nil if it has none.
type authState struct {
	mu     sync.Mutex
	client *oauth.Client
}

func (c *Connector) currentAuth() *oauth.Client {
	c.auth.mu.Lock()
	defer c.auth.mu.Unlock()
	return c.auth.client
}

func (c *Connector) authFor(server config.Server) *oauth.Client {
	cfg := c.authConfig(server)
	server = cfg.Server
	c.auth.mu.Lock()
	defer c.auth.mu.Unlock()
	old := c.auth.client
	switch {
	case server.OAuth == nil:
		c.auth.client = nil
	case old == nil || old.Optional != cfg.Optional || !sameSignIn(old.Server, server):
		c.auth.client = oauth.New(cfg)
	}
	return c.auth.client
}

func sameSignIn(a, b config.Server) bool {
	return a.URL == b.URL && *a.OAuth == *b.OAuth && a.TLS == b.TLS && a.IdentityHeader == b.IdentityHeader
}

// authConfig has no Server.OAuth if the entry cannot use OAuth.
func (c *Connector) authConfig(server config.Server) oauth.Config {
	optional := server.OAuth == nil
	if optional && c.whyNoOAuth(server) == "" {
		server.OAuth = &config.OAuth{}
		server = server.WithDefaults()
	}
	return oauth.Config{
		Name: c.name, Profile: c.Profile, User: c.Owner.User, Server: server, Optional: optional,
		Store: c.SignIn.Tokens, Waits: c.Waits, Secrets: c.Secrets, Logger: c.logger,
	}
}

// whyNoOAuth says why an entry that does not ask for OAuth cannot take it up when its server does, or
// is empty if it can. Other clients' files name an OAuth server by its url alone.
func (c *Connector) whyNoOAuth(server config.Server) string {
	address, err := url.Parse(server.URL)
	switch {
	case server.URL == "" || err != nil:
		return "it has no url"
	case server.NoOAuth:
		return "it has `auth: none`"
	case address.User != nil || hasAuthorization(server):
		return "it has credentials of its own; remove them, or give it `auth: oauth`"
	case c.Owner.Pooled:
		return "its connection is pooled; give it `auth: oauth`"
	}
	return ""
}

func hasAuthorization(server config.Server) bool {
	for name := range server.Headers {
		if strings.EqualFold(name, "Authorization") {
			return true
		}
	}
	return strings.EqualFold(server.IdentityHeader.Name, "Authorization")
}

// withLogin runs connect, and runs it again after each login that the server asks for and a person
// gives. The authorizer is nil for an entry that cannot use OAuth.
func (c *Connector) withLogin(ctx context.Context, server config.Server, attended bool, pauses *timing.Pauses,
	connect func(jsonrpc.Authorizer) *fault.Error,
) *fault.Error {
	auth := c.authFor(server)
	for logins := 0; ; logins++ {
		failure := connectWith(ctx, auth, connect)
		switch {
		case failure == nil:
			return nil
		case errors.Is(ctx.Err(), context.Canceled):
			return fault.From(ctx.Err(), fault.Lost, fault.Cancelled)
		case failure.Class != fault.AuthFailed:
			return failure
		}
		c.enter(StepAuth)
		loginWouldHelp := auth != nil && auth.Interactive() && auth.Wanted()
		if !attended || !loginWouldHelp || !auth.CanReach(c.person()) || logins == maxLogins {
			return failure
		}
		resume := pauses.Begin()
		err := auth.Login(ctx, c.person())
		resume()
		if err != nil {
			return fault.New(fault.AuthFailed, fault.LoginNeeded, "the login failed: %w", err)
		}
	}
}

func connectWith(ctx context.Context, auth *oauth.Client, connect func(jsonrpc.Authorizer) *fault.Error) *fault.Error {
	if auth == nil {
		return connect(nil)
	}
	err := auth.Prepare(ctx)
	if err == nil {
		return connect(auth)
	}
	failure := fault.From(err, fault.Lost, fault.TokenUnavailable)
	if failure.Class == fault.Request { // there is no connection that could outlive it
		return fault.Reclass(failure, fault.Lost)
	}
	return failure
}

// person binds the host's functions to this server. They reach whoever runs the program, whose login must not
// become a user's.
func (c *Connector) person() (p oauth.Person) {
	if c.Owner.User != "" {
		return p
	}
	if login := c.SignIn.Login; login != nil {
		p.Browse = func(ctx context.Context, authURL string) (string, error) { return login(ctx, c.name, authURL) }
	}
	if login := c.SignIn.DeviceLogin; login != nil {
		p.ShowCode = func(ctx context.Context, code oauth.DeviceCode) error { return login(ctx, c.name, code) }
	}
	return p
}

// usesOAuth reports whether the entry asks for OAuth, or has a login.
func (c *Connector) usesOAuth() bool {
	auth := c.currentAuth()
	return auth != nil && auth.InUse()
}

// listOwner tells apart the cached lists of different logins. It is empty where there is no login.
func (c *Connector) listOwner(server config.Server) string {
	if server.OAuth == nil && !c.usesOAuth() {
		return ""
	}
	o := *cmp.Or(server.OAuth, &config.OAuth{Flow: config.Browser})
	owner := statefile.Digest(c.name, c.Profile, o.ClientID, o.Scope)
	o.Scope, server.OAuth = "", &o
	if terms := oauth.Terms(server); terms != "" || c.Owner.User != "" { // without them, a released cache has this key
		return statefile.Digest(owner, terms, c.Owner.User)
	}
	return owner
}

// resolveAuth returns the OAuth client for the entry as it is now.
func (c *Connector) resolveAuth(ctx context.Context) (*oauth.Client, error) {
	server, failure := c.resolve(ctx, true)
	if failure != nil {
		return nil, failure
	}
	auth := c.authFor(server)
	if auth == nil {
		return nil, c.noOAuth(server)
	}
	return auth, nil
}

// LogIn gets a new grant, and stores it.
func (c *Connector) LogIn(ctx context.Context) error {
	auth, err := c.resolveAuth(ctx)
	if err != nil {
		return err
	}
	return auth.Login(ctx, c.person())
}

// LogOut deletes the stored tokens, and revokes them.
func (c *Connector) LogOut(ctx context.Context) error {
	auth, err := c.resolveAuth(ctx)
	if err != nil {
		return err
	}
	return auth.Logout(ctx)
}

func (c *Connector) noOAuth(server config.Server) *fault.Error {
	return fault.New(fault.Fatal, fault.InvalidConfig, "the entry does not use OAuth: %s", c.whyNoOAuth(server))
}

// AwaitLogin implements server.World.
func (c *Connector) AwaitLogin(ctx context.Context) bool {
	auth := c.currentAuth()
	return auth != nil && auth.AwaitLogin(ctx)
}

// SettleAuth waits until any token that is on its way has been stored, or ctx ends.
func (c *Connector) SettleAuth(ctx context.Context) {
	if auth := c.currentAuth(); auth != nil {
		auth.Settle(ctx)
	}
}
