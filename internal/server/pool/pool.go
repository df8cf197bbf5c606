// Package pool lets supervisors hold references to one connection and its one machine.
package pool

import (
	"encoding/json"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/client/inbound"
	"github.com/mcpkeep/mcpkeep/internal/dial"
	driver "github.com/mcpkeep/mcpkeep/internal/server"
	"github.com/mcpkeep/mcpkeep/transport"
)

// Key is equal for entries that may share a connection, and empty for one that may not.
func Key(server config.Server, shared *dial.Shared, host *inbound.Host) string {
	// What a function or a helper will connect to cannot be known in advance.
	isUnknown := server.Transport == config.Custom || shared.Resolve != nil || server.HeadersHelper != ""
	isPersonal := server.OAuth != nil || host.Roots() != nil || host.Answer != nil
	if isUnknown || isPersonal {
		return ""
	}
	dialer, err := transport.NewDialer(dial.WithProfile(server, shared.Profile))
	if err != nil {
		return ""
	}
	policy := []string{
		dialer.Identity(), string(server.Protocol), strconv.FormatBool(host.HearsLists),
		strconv.FormatBool(server.MalwareCheck), statefile.Digest(server.MalwareAllow...),
	}
	if host.Sample != nil && !server.Sampling.Disabled {
		sampling, _ := json.Marshal(server.Sampling) // plain data
		policy = append(policy, string(sampling))
	}
	if host.Elicit != nil && !server.Elicitation.Disabled {
		policy = append(policy, server.Elicitation.Timeout.String())
	}
	return statefile.Digest(policy...)
}

// Connection is one supervised server. Its pool's lock guards members and leases.
type Connection struct {
	Driver    *driver.Instance
	Connector *dial.Connector

	pool    *Pool
	key     string
	members []*Lease // oldest first
	leases  int      // members, and those whose calls are still finishing
	// hosts is the members', or else the last member's. It is read without the lock, for each notification.
	hosts atomic.Pointer[[]*inbound.Host]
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

// Acquire joins the connection with that key. If there is none, build fills in a new one, which starts
// once predecessor is closed.
func (p *Pool) Acquire(key string, member Member, build func(*Connection), predecessor <-chan struct{}) (joined bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	c, joined := p.open[key]
	if !joined {
		c = p.add(key, build)
	}
	lease := &Lease{Connection: c, member: member}
	c.members = append(c.members, lease)
	c.leases++
	c.publishHosts()
	member.Bind(lease)
	lease.detach = c.Driver.Attach(member)
	if !joined {
		c.Driver.Start(predecessor)
	}
	return joined
}

func (p *Pool) add(key string, build func(*Connection)) *Connection {
	c := &Connection{pool: p, key: key}
	build(c)
	c.Connector.Inbound.Hosts = func() []*inbound.Host { return *c.hosts.Load() }
	if key == "" {
		return c
	}
	if p.open == nil {
		p.open = map[string]*Connection{}
	}
	p.open[key] = c
	return c
}

func (c *Connection) publishHosts() {
	hosts := make([]*inbound.Host, len(c.members))
	for i, lease := range c.members {
		hosts[i] = lease.member.Host()
	}
	c.hosts.Store(&hosts)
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
	l.members = slices.DeleteFunc(l.members, func(other *Lease) bool { return other == l })
	if len(l.members) > 0 {
		l.publishHosts()
		return false
	}
	delete(l.pool.open, l.key)
	return true
}

// Release follows Leave. The last release stops the connection, and reports true.
func (l *Lease) Release(cause string) (stopped bool) {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	l.leases--
	if l.leases > 0 {
		l.detach()
		return false
	}
	l.Driver.Stop(cause)
	return true
}
