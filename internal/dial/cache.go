package dial

import (
	"context"
	"strconv"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/transport"
)

// cacheKey covers all that the list depends on: who answers, who asks, and the filters.
// It is empty for an entry that has no cache.
func (c *Connector) cacheKey(server config.Server) string {
	if !c.server.Lazy || c.StateDir == "" {
		return ""
	}
	identity := statefile.Digest(c.name)
	if server.Transport != config.Custom {
		dialer, err := transport.NewDialer(server)
		if err != nil {
			return ""
		}
		identity = dialer.Identity()
	}
	filters := server.Tools
	return statefile.Digest(identity, c.listOwner(server), strconv.FormatBool(filters.Include == nil),
		statefile.Digest(filters.Include...), statefile.Digest(filters.Exclude...))
}

// Cached implements server.World.
func (c *Connector) Cached(ctx context.Context) *listing.Listing {
	if !c.server.Lazy || c.StateDir == "" || c.IgnoreCache {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, c.server.ConnectTimeout)
	defer cancel()
	server, failure := c.resolve(ctx, false)
	if failure != nil {
		return nil
	}
	if dialer, err := transport.NewDialer(server); err == nil && server.Transport != config.Custom {
		c.update(func(i *Info) { i.Identity = dialer.Identity() })
	}
	c.recallLogin(ctx, server)
	key := c.cacheKey(server)
	if key == "" {
		return nil
	}
	return listing.Load(c.StateDir, key)
}

// store caches a list. A private one is for one user alone, so it is stored only where the key holds
// the credentials themselves: a login, a helper or a host's transport may be someone else's next time.
func (c *Connector) store(server config.Server, key string, tools *listing.Listing) {
	keyNamesTheUser := !c.usesOAuth() && server.HeadersHelper == "" && server.Transport != config.Custom
	if key == "" || tools.Private && !keyNamesTheUser {
		return
	}
	if err := listing.Save(c.StateDir, key, tools); err != nil {
		c.logger.Warn("the tool cache could not be written", "error", err)
	}
}
