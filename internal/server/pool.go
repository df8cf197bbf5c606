package server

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
	"github.com/mcpkeep/mcpkeep/transport"
)

// Pool counts the leases on each instance, so that registries can share those that have a key.
// It is safe for concurrent use, and its zero value is ready.
type Pool struct {
	mu   sync.Mutex
	open map[string]*Instance
}

// pooling is an instance's place in its pool, whose lock guards members and leases.
type pooling struct {
	pool    *Pool
	members []*Lease // those that are not retired, oldest first
	leases  int      // members, and those whose calls are still finishing
	// hosts holds each member's functions, or else the last member's. It is read without the lock, for each notification.
	hosts atomic.Pointer[[]*inbound.Host]
}

// keyInPool is equal for leases that may share an instance, and empty for one that may not.
func (l *Lease) keyInPool() string {
	r, entry, host := l.registry(), l.entry(), l.host
	// What a function or a helper will connect to cannot be known in advance.
	isUnknown := entry.Transport == config.Custom || r.Dial.Resolve != nil || entry.HasHelper()
	isPersonal := entry.OAuth != nil || entry.Instance.IsPersonal() ||
		r.Host.SetUp != nil || host.Roots() != nil || host.Answer != nil
	if r.Pool == nil || isUnknown || isPersonal || len(entry.Watch) > 0 {
		return ""
	}
	dialer, err := transport.NewDialer(dial.WithProfile(*entry, r.Dial.Profile))
	if err != nil {
		return ""
	}
	policy := []string{
		dialer.Identity(), string(entry.Protocol), strconv.FormatBool(host.HearsLists),
		strconv.FormatBool(entry.MalwareCheck), statefile.Digest(entry.MalwareAllow...),
	}
	if host.Sample != nil && !entry.Sampling.Disabled {
		sampling, _ := json.Marshal(entry.Sampling) // plain data
		policy = append(policy, string(sampling))
	}
	if host.Elicit != nil && !entry.Elicitation.Disabled {
		policy = append(policy, entry.Elicitation.Timeout.String())
	}
	return statefile.Digest(policy...)
}

// acquire joins the instance with the lease's key. If there is none it makes one, which starts once
// predecessor is closed.
func (p *Pool) acquire(l *Lease, predecessor <-chan struct{}) (joined bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	in, joined := p.open[l.poolKey]
	if !joined {
		in = l.newInstance()
		in.pool = p
	}
	if !joined && l.poolKey != "" {
		if p.open == nil {
			p.open = map[string]*Instance{}
		}
		p.open[l.poolKey] = in
	}
	l.Instance, l.Connector = in, in.connector
	in.members = append(in.members, l)
	in.leases++
	in.publishHosts()
	in.attach(l)
	if !joined {
		in.Start(predecessor)
	}
	return joined
}

func (p *pooling) publishHosts() {
	hosts := make([]*inbound.Host, len(p.members))
	for i, l := range p.members {
		hosts[i] = l.host
	}
	p.hosts.Store(&hosts)
}

// isEnabledByAny reports whether the source of any member still wants the server.
func (p *pooling) isEnabledByAny() bool {
	p.pool.mu.Lock()
	members := slices.Clone(p.members)
	p.pool.mu.Unlock()
	return slices.ContainsFunc(members, func(l *Lease) bool {
		_, enabled := l.Definition.current()
		return enabled
	})
}

// leave reports whether this was the last member. Nobody can join after that.
func (p *Pool) leave(l *Lease) (last bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	in := l.Instance
	in.members = slices.DeleteFunc(in.members, func(other *Lease) bool { return other == l })
	if len(in.members) > 0 {
		in.publishHosts()
		return false
	}
	delete(p.open, l.poolKey)
	return true
}

// release follows leave. The last release stops the instance, and reports true.
func (p *Pool) release(l *Lease, cause string) (stopped bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	in := l.Instance
	in.leases--
	if in.leases > 0 {
		in.detach(l)
		return false
	}
	in.Stop(cause)
	return true
}
