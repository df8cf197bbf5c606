package dial

import (
	"context"
	"strings"
	"unicode"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/oauth"
)

// This file holds what differs in the dials of one user.

type userKey struct{}

// WithUser marks a context as that of a dial for a user.
func WithUser(ctx context.Context, user string) context.Context {
	return context.WithValue(ctx, userKey{}, user)
}

// UserOf returns what WithUser was given, or "".
func UserOf(ctx context.Context) string {
	user, _ := ctx.Value(userKey{}).(string)
	return user
}

// identify fills in an identity header that says who is calling: the user, or else the profile.
func (c *Connector) identify(server config.Server) (config.Server, *fault.Error) {
	user := c.Owner.User
	if user == "" || !server.IdentityHeader.FromProfile {
		return WithProfile(server, c.Profile), nil
	}
	// HTTP drops the spaces around a value, which would make one user of two.
	if strings.TrimSpace(user) != user || strings.ContainsFunc(user, unicode.IsControl) {
		return server, fault.New(fault.Fatal, fault.InvalidConfig,
			"identity_header cannot carry this Conversation.User, which has a control character, or a space at one end")
	}
	server.IdentityHeader.Value = user
	return server, nil
}

// WantsLogin reports whether the entry asks for OAuth, has a login, or has been asked for one by its server.
func (c *Connector) WantsLogin() bool {
	auth := c.currentAuth()
	return c.server.OAuth != nil || auth != nil && auth.Wanted()
}

// ForUser runs use with an OAuth client for the entry as a user's dial would have it now. Nothing of it is
// kept, not even the secrets that are masked in its error: many users' would crowd the connector's own out.
func (c *Connector) ForUser(ctx context.Context, user string, use func(*oauth.Client) error) *fault.Error {
	own := New(c.Shared, c.name, c.server, c.current, c.logger)
	own.Owner = Owner{Pooled: c.Owner.Pooled, User: user}
	auth, err := own.resolveAuth(ctx)
	if err == nil {
		err = use(auth)
	}
	if err == nil {
		return nil
	}
	explained := *fault.From(err, fault.AuthFailed, fault.LoginNeeded)
	explained.Err = &shown{own.Secrets.Excerpt(err.Error(), maxMessageCharacters), err}
	return &explained
}
