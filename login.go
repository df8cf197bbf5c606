package mcpkeep

import (
	"cmp"
	"context"
	"errors"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/oauth"
	"github.com/mcpkeep/mcpkeep/internal/server/connector"
)

// Login gets a new OAuth grant for a server, through [Options.Login], and stores it. It asks for the
// scopes that the server has demanded since the last login, too. A server that is serving uses the
// new token from its next request; any other is reconnected.
func (s *Supervisor) Login(ctx context.Context, server string) error {
	e, err := s.running(server)
	if err != nil {
		return err
	}
	if err := withAuth(ctx, server, e.lease.Connector, logIn); err != nil {
		return err
	}
	if !e.lease.Driver.Snapshot().State.Serving() {
		e.lease.Driver.Reconnect()
	}
	return nil
}

// Logout deletes a server's stored tokens. The server parks when it next refuses a request.
func (s *Supervisor) Logout(ctx context.Context, server string) error {
	e, err := s.running(server)
	if err != nil {
		return err
	}
	return withAuth(ctx, server, e.lease.Connector, logOut)
}

// Login is [Supervisor.Login] with no supervisor: it connects to no server. Supervisors with the
// same token store and profile, in any process, notice within seconds.
func Login(ctx context.Context, cfg *config.Config, server string, opts *Options) error {
	return withoutSupervisor(ctx, cfg, server, opts, logIn)
}

// Logout is [Supervisor.Logout] with no supervisor. Running ones keep their access token until it
// expires or they next dial.
func Logout(ctx context.Context, cfg *config.Config, server string, opts *Options) error {
	return withoutSupervisor(ctx, cfg, server, opts, logOut)
}

type authAction func(context.Context, *connector.Connector, *oauth.Client) error

func logIn(ctx context.Context, c *connector.Connector, auth *oauth.Client) error {
	if auth.Interactive() && c.Login == nil {
		return errors.New("a login needs Options.Login")
	}
	return auth.Login(ctx, c.Prompt())
}

func logOut(ctx context.Context, _ *connector.Connector, auth *oauth.Client) error {
	return auth.Logout(ctx)
}

func withAuth(ctx context.Context, server string, c *connector.Connector, action authAction) error {
	auth, err := c.Auth(ctx)
	switch {
	case err != nil:
	case auth == nil:
		err = fault.New(fault.Fatal, fault.InvalidConfig, "the entry does not use OAuth; give it `auth: oauth`")
	default:
		err = action(ctx, c, auth)
	}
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
	server, known := cmp.Or(cfg, &config.Config{}).Servers[name]
	if !known {
		return unknownServer(name)
	}
	if err := server.Validate(); err != nil {
		return stoppedError(name, fault.From(err, fault.Fatal, fault.InvalidConfig))
	}
	server = server.WithDefaults()
	c := connector.New(s.shared, name, server, func() (config.Server, bool) { return server, true }, s.logs.Logger.With("server", name))
	defer c.Close()
	return withAuth(ctx, name, c, action)
}
