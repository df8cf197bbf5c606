package connector

import (
	"context"
	"errors"
	"reflect"
	"regexp"
	"strings"
	"sync"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/oauth"
	"github.com/mcpkeep/mcpkeep/internal/protocol/wire"
)

// maxLogins bounds the prompts of one dial: a login, and a step-up if the tool list needs more scope.
const maxLogins = 2

// SignIn is where a supervisor keeps tokens, and how it reaches a person. The functions may be nil.
type SignIn struct {
	Tokens oauth.Store
	Login  func(ctx context.Context, server, authURL string) (string, error)
}

// Owner says whose entry a connector serves.
type Owner struct {
	// Config returns the config that the entry came from, for the hint to log in.
	Config func() *config.Config
	// Pooled connections serve several supervisors, so they never carry the login of one.
	Pooled bool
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
	c.auth.mu.Lock()
	defer c.auth.mu.Unlock()
	switch old := c.auth.client; {
	case server.OAuth == nil:
		c.auth.client = nil
	case old == nil || old.Server.URL != server.URL || !reflect.DeepEqual(old.Server.OAuth, server.OAuth):
		c.auth.client = oauth.New(oauth.Config{
			Name: c.name, Profile: c.Profile, Server: server,
			Store: c.SignIn.Tokens, Waits: c.Waits, Secrets: c.Secrets, Logger: c.logger,
		})
	}
	return c.auth.client
}

// withLogin runs connect, and runs it again after each login that the server asks for and a person
// gives. The authorizer is nil for an entry that cannot use OAuth.
func (c *Connector) withLogin(ctx context.Context, server config.Server, attended bool, pauses *timing.Pauses,
	connect func(wire.Authorizer) *fault.Error,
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
		if !attended || c.SignIn.Login == nil || auth == nil || !auth.Interactive() || logins == maxLogins {
			return failure
		}
		resume := pauses.Begin()
		err := auth.Login(ctx, c.prompt())
		resume()
		if err != nil {
			return fault.New(fault.AuthFailed, fault.LoginNeeded, "the login failed: %w", err)
		}
	}
}

func connectWith(ctx context.Context, auth *oauth.Client, connect func(wire.Authorizer) *fault.Error) *fault.Error {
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

func (c *Connector) prompt() oauth.Prompt {
	return func(ctx context.Context, authURL string) (string, error) { return c.SignIn.Login(ctx, c.name, authURL) }
}

// usesOAuth reports whether the dial under way is known to need a token.
func (c *Connector) usesOAuth() bool { return c.currentAuth() != nil }

// recallLogin readies listOwner before the first dial.
func (c *Connector) recallLogin(_ context.Context, server config.Server) { c.authFor(server) }

// listOwner tells apart the cached lists of different logins. It is empty where there is no login.
func (c *Connector) listOwner(server config.Server) string {
	if server.OAuth == nil {
		return ""
	}
	return statefile.Digest(c.name, c.Profile, server.OAuth.ClientID, server.OAuth.Scope)
}

func oauthSecrets(server config.Server) []string {
	if server.OAuth == nil {
		return nil
	}
	return []string{server.OAuth.ClientSecret}
}

// resolveAuth returns the OAuth client for the entry as it is now.
func (c *Connector) resolveAuth(ctx context.Context) (*oauth.Client, error) {
	server, failure := c.resolve(ctx, true)
	if failure != nil {
		return nil, failure
	}
	auth := c.authFor(server)
	if auth == nil {
		return nil, fault.New(fault.Fatal, fault.InvalidConfig, "the entry does not use OAuth; give it `auth: oauth`")
	}
	return auth, nil
}

// LogIn gets a new grant, and stores it.
func (c *Connector) LogIn(ctx context.Context) error {
	auth, err := c.resolveAuth(ctx)
	if err != nil {
		return err
	}
	if auth.Interactive() && c.SignIn.Login == nil {
		return errors.New("a login needs Options.Login")
	}
	return auth.Login(ctx, c.prompt())
}

// LogOut deletes the stored tokens.
func (c *Connector) LogOut(ctx context.Context) error {
	auth, err := c.resolveAuth(ctx)
	if err != nil {
		return err
	}
	return auth.Logout(ctx)
}

// AwaitLogin implements driver.World.
func (c *Connector) AwaitLogin(ctx context.Context) bool {
	auth := c.currentAuth()
	return auth != nil && auth.AwaitLogin(ctx)
}

func (c *Connector) closeAuth() {
	if auth := c.currentAuth(); auth != nil {
		auth.Close()
	}
}

// loginHint returns what to add to the text of a failure that a login would mend, and otherwise "".
func (c *Connector) loginHint(failure *fault.Error) string {
	switch failure.Cause {
	case fault.LoginNeeded, fault.Unauthorized, fault.InsufficientScope:
		if auth := c.currentAuth(); auth != nil && auth.Interactive() {
			return "; to log in, run: mcpkeep login " + shellWord(c.name)
		}
	}
	return ""
}

var plainWord = regexp.MustCompile(`^\w[\w.@/-]*$`)

// shellWord keeps a name as text in a command that a person may paste.
func shellWord(name string) string {
	if plainWord.MatchString(name) {
		return name
	}
	return "-- '" + strings.ReplaceAll(name, "'", `'\''`) + "'"
}
