// Package pool lets supervisors hold references to one connection and its one machine.
package pool

import (
	"encoding/json"
	"slices"
	"strconv"
	"sync"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/protocol/inbound"
	"github.com/mcpkeep/mcpkeep/internal/server/connector"
	"github.com/mcpkeep/mcpkeep/internal/server/driver"
	"github.com/mcpkeep/mcpkeep/transport"
)

// Key is equal for entries that may share a connection, and empty for one that may not.
func Key(server config.Server, shared *connector.Shared, host *inbound.Host) string {
	// What a host's function will connect to cannot be known in advance.
	if server.OAuth != nil || server.Transport == config.Custom || shared.Resolve != nil {
		return ""
	}
	link, err := transport.New(connector.WithProfile(server, shared.Profile))
	if err != nil {
		return ""
	}
	policy := []string{link.Identity(), string(server.Protocol), strconv.FormatBool(server.MalwareCheck)}
	if host.Sample != nil && !server.Sampling.Disabled {
		sampling, _ := json.Marshal(server.Sampling) // plain data
		policy = append(policy, string(sampling), strconv.FormatBool(server.Untrusted))
	}
	if host.Elicit != nil && !server.Elicitation.Disabled {
		policy = append(policy, server.Elicitation.Timeout.String())
	}
	return statefile.Digest(policy...)
}

// Connection is one supervised server.
type Connection struct {
	Driver    *driver.Server
	Connector *connector.Connector

	pool    *Pool
	key     string
	members []*Lease // oldest first
	leases  int      // members, and those whose calls are still finishing
}

// Pool is safe for concurrent use. The zero value is ready.
type Pool struct {
	mu   sync.Mutex
	open map[string]*Connection
}

// Member is one supervisor's entry.
type Member interface {
	driver.Listener
	// Bind is given the lease before the connection can report anything.
	Bind(*Lease)
	Host() *inbound.Host
	// Enabled reports whether the entry's source still wants the server.
	Enabled() bool
}

// Lease is one supervisor's reference to a connection.
type Lease struct {
	*Connection
	member Member
	detach func()
}

// Acquire joins the connection with that key, or else has build fill in a new one, and starts it after predecessor.
func (p *Pool) Acquire(key string, member Member, build func(*Connection), predecessor <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	c, joined := p.open[key]
	if !joined {
		c = &Connection{pool: p, key: key}
		if build(c); key != "" {
			if p.open == nil {
				p.open = map[string]*Connection{}
			}
			p.open[key] = c
		}
		c.Connector.Inbound.Host.Store(member.Host())
	}
	lease := &Lease{Connection: c, member: member}
	c.members, c.leases = append(c.members, lease), c.leases+1
	member.Bind(lease)
	if lease.detach = c.Driver.Attach(member); !joined {
		c.Driver.Start(predecessor)
	}
}

// Enabled reports whether any member still wants the server.
func (c *Connection) Enabled() bool {
	c.pool.mu.Lock()
	members := slices.Clone(c.members)
	c.pool.mu.Unlock()
	return slices.ContainsFunc(members, func(l *Lease) bool { return l.member.Enabled() })
}

// Leave gives up membership, and reports whether this was the last member. Nobody can join after that.
func (l *Lease) Leave() (last bool) {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	if l.members = slices.DeleteFunc(l.members, func(other *Lease) bool { return other == l }); len(l.members) > 0 {
		l.Connector.Inbound.Host.Store(l.members[0].member.Host())
		return false
	}
	delete(l.pool.open, l.key)
	return true
}

// Release follows Leave. The last release stops the connection, and reports true.
func (l *Lease) Release(cause string) (stopped bool) {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	if l.leases--; l.leases > 0 {
		l.detach()
		return false
	}
	l.Driver.Stop(cause)
	return true
}
