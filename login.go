package mcpkeep

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"path/filepath"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/dial"
	"github.com/mcpkeep/mcpkeep/internal/oauth"
	"github.com/mcpkeep/mcpkeep/internal/server"
)

// Login gets a new OAuth grant for a server, through [Options.Login] or [Options.DeviceLogin], and stores
// it. The entry needs only a URL. It asks for the scopes that the server has demanded since the last login,
// too. A server that is serving uses the new token from its next request; any other is reconnected.
func (s *Supervisor) Login(ctx context.Context, server string) error {
	d, failure := s.servers.Running(server)
	if failure != nil {
		return errorOf(failure, "")
	}
	if err := withAuth(ctx, server, d.Main.Connector, logIn); err != nil {
		return err
	}
	for _, l := range d.Leases() {
		if !l.Instance.Snapshot().State.Serving() {
			l.Instance.Reconnect()
		}
	}
	return nil
}

// Logout deletes a server's stored tokens, and asks their issuer to revoke them. If the issuer does not,
// that is a warning in the log, and no error. The server parks when it next refuses a request.
func (s *Supervisor) Logout(ctx context.Context, server string) error {
	d, failure := s.servers.Running(server)
	if failure != nil {
		return errorOf(failure, "")
	}
	return withAuth(ctx, server, d.Main.Connector, logOut)
}

// BeginLogin starts a login through a web service of the host's, and returns the address to send the
// browser to. The issuer then sends the browser to redirectURL, whose handler calls [Supervisor.FinishLogin].
//
// user is a [Conversation.User], for an entry that says `instance: user` or `instance: conversation`. It is
// empty for a shared entry, whose one login serves every caller.
func (s *Supervisor) BeginLogin(ctx context.Context, server, user, redirectURL string) (authURL string, err error) {
	_, err = s.forUser(ctx, server, user, func(auth *oauth.Client) (err error) {
		authURL, err = auth.BeginLogin(ctx, redirectURL)
		return err
	})
	return authURL, err
}

// FinishLogin ends a login that [Supervisor.BeginLogin] began, on any supervisor with the same token store
// and profile, and returns the server's name. callback is the query of the request to the redirect URL. Take
// user from the host's own session with that browser: a login can be finished only for the user who began
// it, only once, and only within the entry's oauth.timeout.
func (s *Supervisor) FinishLogin(ctx context.Context, user string, callback url.Values) (server string, err error) {
	if server = oauth.ServerOf(callback); server == "" {
		return "", &Error{Cause: fault.LoginNeeded, Err: errors.New("the callback has no state from BeginLogin")}
	}
	finish := func(auth *oauth.Client) error { return auth.FinishLogin(ctx, callback) }
	d, err := s.forUser(ctx, server, user, finish)
	if err != nil {
		return "", err
	}
	d.LoggedIn(user)
	return server, nil
}

// LogoutUser is [Supervisor.Logout] for one user's own login, as in [Supervisor.BeginLogin]. It stops that
// user's instances of the server. Other supervisors with the same token store stop sending the token within a second.
func (s *Supervisor) LogoutUser(ctx context.Context, server, user string) error {
	d, err := s.forUser(ctx, server, user, func(auth *oauth.Client) error { return auth.Logout(ctx) })
	if err == nil {
		d.LoggedOut(user)
	}
	return err
}

func (s *Supervisor) forUser(
	ctx context.Context, name, user string, use func(*oauth.Client) error,
) (*server.Definition, error) {
	d, failure := s.servers.Running(name)
	if failure != nil {
		return nil, errorOf(failure, "")
	}
	if user != "" && !d.Entry().Instance.IsPersonal() {
		return nil, &Error{Server: name, Cause: fault.InvalidConfig, Err: errors.New(
			"its one login serves every caller; for each user to have their own, give the entry `instance: user`")}
	}
	if failure := d.Main.Connector.ForUser(ctx, user, use); failure != nil {
		return nil, &Error{Server: name, Cause: failure.Cause, Err: failure}
	}
	return d, nil
}

// Login is [Supervisor.Login] with no supervisor: it connects to no server. Supervisors with the
// same token store and profile, in any process, notice within seconds; see [TokenWatcher].
func Login(ctx context.Context, cfg *config.Config, server string, opts *Options) error {
	return withoutSupervisor(ctx, cfg, server, opts, logIn)
}

// Logout is [Supervisor.Logout] with no supervisor. Running ones with the same token store stop
// sending the token within a second.
func Logout(ctx context.Context, cfg *config.Config, server string, opts *Options) error {
	return withoutSupervisor(ctx, cfg, server, opts, logOut)
}

// DeviceCode is what a person needs for a device login: they open URL, on any machine, and enter Code.
type DeviceCode struct {
	URL, Code string
	// CompleteURL, if the issuer gives one, has the code filled in. Show Code too, for the person to compare.
	CompleteURL string
	// Expiry is when the code stops working. It is zero if the issuer did not say.
	Expiry time.Time
}

// TokenWatcher is a [TokenStore] that can tell of changes, so that a server which is parked for a login
// hears at once of one that another process made. Any other store is read at gaps that grow to 15 s.
type TokenWatcher interface {
	TokenStore
	// Watch returns a channel that receives whenever key's record may have changed, until ctx ends.
	// Nothing reads it after that, so the sender must not block. Closing it brings back the reads at gaps.
	Watch(ctx context.Context, key string) (<-chan struct{}, error)
}

// TokenLockLimiter is a [TokenStore] that says how many of its locks a process may hold or wait for at once.
// Any other gets 3, so that a store whose locks each hold a connection works with a pool of 4: Load and Save
// are called while a lock is held. The number covers all the process's stores of one Go type, and one
// server takes at most all but one.
type TokenLockLimiter interface {
	TokenStore
	// MaxLocks is asked once. For such a store, it is at most one less than the size of the pool.
	MaxLocks() int
}

// signInOf picks the token store, and the ways to reach a person.
func signInOf(o Options, waits *timing.Waits) dial.SignIn {
	signIn := dial.SignIn{Login: o.Login}
	if show := o.DeviceLogin; show != nil {
		signIn.DeviceLogin = func(ctx context.Context, server string, code oauth.DeviceCode) error {
			return show(ctx, server, DeviceCode(code))
		}
	}
	switch {
	case o.Tokens != nil:
		signIn.Tokens = oauth.HostStore(o.Tokens, waits.TokenRequest)
	case o.StateDir != "":
		signIn.Tokens = oauth.FileStore(filepath.Join(o.StateDir, "tokens"))
	default:
		signIn.Tokens = &oauth.MemoryStore{}
	}
	return signIn
}

type authAction func(*dial.Connector, context.Context) error

var logIn, logOut authAction = (*dial.Connector).LogIn, (*dial.Connector).LogOut

func withAuth(ctx context.Context, server string, c *dial.Connector, action authAction) error {
	err := action(c, ctx)
	if err == nil {
		return nil
	}
	cause := fault.From(err, fault.AuthFailed, fault.LoginNeeded).Cause
	return &Error{Server: server, Cause: cause, Err: c.Explain(&fault.Error{Err: err})}
}

func withoutSupervisor(ctx context.Context, cfg *config.Config, name string, opts *Options, action authAction) error {
	s, err := newSupervisor(opts)
	if err != nil {
		return err
	}
	defer s.logs.Flush(ctx.Done())
	entry, known := cmp.Or(cfg, &config.Config{}).Servers[name]
	if !known {
		return errorOf(server.Unknown(name), "")
	}
	if err := entry.Validate(); err != nil {
		return errorOf(server.Stopped(name, fault.From(err, fault.Fatal, fault.InvalidConfig)), "")
	}
	entry = entry.WithDefaults()
	unchanging := func() (config.Server, bool) { return entry, true }
	c := dial.New(s.servers.Dial, name, entry, unchanging, s.logs.Logger.With("server", name))
	c.Owner.Config = func() *config.Config { return cfg }
	defer c.SettleAuth(ctx)
	return withAuth(ctx, name, c, action)
}
