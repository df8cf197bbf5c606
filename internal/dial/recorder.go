package dial

import (
	"context"
	"encoding/json"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/transport"
)

const (
	// A record is checked after longestLife, or sooner if a list has a shorter ttlMs.
	shortestLife, longestLife = time.Minute, 24 * time.Hour
	// speechMemory is how long a server that has sent something unasked is started in every process.
	speechMemory = 7 * 24 * time.Hour
)

// A Recorder keeps an entry's record in the state directory, and takes turns at it with other processes.
// It implements server.Records, and is safe for concurrent use.
type Recorder struct {
	c *Connector
	// spoke is set once the server has sent this process anything unasked, even a log message.
	spoke atomic.Bool
	// deadly holds the list methods that the server has died of. It is not sent them again unless a caller asks.
	deadly sync.Map

	// mu keeps this process's writes in order. It is held during them.
	mu sync.Mutex
	// latest is what was last read or recorded, even if it could not be stored. It is nil, or has a record that has not failed.
	latest atomic.Pointer[listing.Listing]
	// login is the one that latest was listed to.
	login atomic.Pointer[string]
}

// NewRecorder returns nil if no record is kept of the entry. A caller's own instance has none: its list is nobody else's.
func (c *Connector) NewRecorder() *Recorder {
	if !c.server.Lazy && !c.KeepRecords || c.Owner.Personal || c.StateDir == "" {
		return nil
	}
	return &Recorder{c: c}
}

// Open returns what is stored, or nil. If a lazy entry has nothing stored, it first waits for any process that is making its record.
func (r *Recorder) Open(ctx context.Context) (stored *listing.Listing, release func()) {
	release = func() {}
	if r.c.IgnoreCache {
		return nil, release
	}
	server, keys, found := r.locate(ctx)
	if !found {
		return nil, release
	}
	if stored = listing.Load(r.c.StateDir, keys.record); stored == nil {
		stored = listing.Load(r.c.StateDir, keys.tools)
	}
	if stored == nil && r.c.server.Lazy && server.Transport == config.Stdio {
		release = r.c.lock(ctx, keys.record, r.c.Waits.FirstDialLock)
		stored = listing.Load(r.c.StateDir, keys.record)
	}
	if stored != nil {
		release()
		release = func() {}
		r.adopt(stored)
	}
	return stored, release
}

// Review returns the record if it can still be believed, and otherwise nil: the caller then has the turn to check it.
func (r *Recorder) Review(ctx context.Context) (current *listing.Listing, release func()) {
	release = func() {}
	server, keys, found := r.locate(ctx)
	if !found {
		return nil, release
	}
	current, hasFailed := r.current(server, keys)
	if current == nil && !hasFailed {
		release = r.c.lock(ctx, keys.record, server.ConnectTimeout)
		current, hasFailed = r.current(server, keys)
	}
	if current != nil || hasFailed { // each process must find out a failure for itself
		release()
		release = func() {}
	}
	return current, release
}

func (r *Recorder) current(server config.Server, keys recordKeys) (_ *listing.Listing, hasFailed bool) {
	stored, own := listing.Load(r.c.StateDir, keys.record), r.latest.Load()
	switch {
	case stored != nil && stored.Record != nil && stored.Record.Failed:
		return nil, true
	case isCurrent(stored, server) && (own == nil || !own.Record.Due.Equal(stored.Record.Due) || !own.OffersTheSame(stored)):
		r.adopt(stored)
		return stored, false
	case isCurrent(own, server) && r.hasSameLogin():
		return own, false
	}
	return nil, false
}

func isCurrent(l *listing.Listing, server config.Server) bool {
	if l == nil || l.Record == nil {
		return false
	}
	left := time.Until(l.Record.Due)
	return left > 0 && left <= longestLife && l.Record.Files == filesOf(server) // a later time is a wrong clock's
}

// Speaks reports whether the server sends things unasked, which only a connection can bring.
func (r *Recorder) Speaks() bool {
	latest := r.latest.Load()
	if latest == nil {
		return r.spoke.Load()
	}
	// A channel pushes messages into Claude Code, perhaps only once a week.
	isChannel := rawjson.IsSet(rawjson.Get([]byte(latest.Record.Handshake), "capabilities", "experimental", "claude/channel"))
	return r.spoke.Load() || isChannel || time.Since(latest.Record.Spoke) < speechMemory
}

// locate resolves the entry, as a dial would.
func (r *Recorder) locate(ctx context.Context) (config.Server, recordKeys, bool) {
	c := r.c
	ctx, cancel := context.WithTimeout(ctx, c.server.ConnectTimeout)
	defer cancel()
	server, failure := c.resolve(ctx, r.latest.Load() != nil)
	if failure != nil {
		return server, recordKeys{}, false
	}
	if dialer, err := transport.NewDialer(server); err == nil && server.Transport != config.Custom {
		c.update(func(i *Info) { i.Identity = dialer.Identity() })
	}
	if auth := c.authFor(server); auth != nil { // the keys depend on the login
		_ = auth.Prepare(ctx) // with no login there is no record, and the dial says why
	}
	keys, found := c.keysOf(server)
	return server, keys, found
}

// adopt has a stored record speak for the server.
func (r *Recorder) adopt(stored *listing.Listing) {
	record := stored.Record
	if record == nil || record.Failed {
		return
	}
	r.remember(stored, r.c.loginID())
	r.c.describe(json.RawMessage(record.Handshake), record.Protocol)
	if record.AsksRoots {
		r.c.Inbound.ExpectRoots() // or the call that wakes it would overtake them
	}
}

func (r *Recorder) remember(l *listing.Listing, login string) {
	r.login.Store(&login)
	r.latest.Store(l)
}

// hasSameLogin needs a latest record.
func (r *Recorder) hasSameLogin() bool { return *r.login.Load() == r.c.loginID() }

// store writes a listing. A private one is for one user alone, so it is stored only where the key holds
// the credentials themselves: a login, a helper or a host's transport may be someone else's next time.
// The caller holds mu.
func (r *Recorder) store(server config.Server, l *listing.Listing) {
	c := r.c
	keys, found := c.keysOf(server)
	if !found {
		return
	}
	var err error
	if keyNamesTheUser := !c.usesOAuth() && !server.HasHelper() && server.Transport != config.Custom; l.Private && !keyNamesTheUser {
		err = listing.Forget(c.StateDir, keys.record)
	} else if err = listing.Save(c.StateDir, keys.record, l); err == nil && c.IgnoreCache && !l.Record.Failed {
		bare := *l
		bare.Record = nil
		err = listing.Save(c.StateDir, keys.tools, &bare)
	}
	if err != nil {
		c.logger.Warn("the server's record could not be written", "error", err)
	}
}

// keepFailure tells the processes that start later not to believe in the server.
func (r *Recorder) keepFailure(server config.Server) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.store(server, &listing.Listing{Record: &listing.Record{Failed: true}})
}

// amend changes the latest record.
func (r *Recorder) amend(server config.Server, change func(*listing.Record)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	latest := r.latest.Load()
	record := *latest.Record
	change(&record)
	if !reflect.DeepEqual(&record, latest.Record) && r.hasSameLogin() {
		latest = latest.WithRecord(record)
		r.latest.Store(latest)
		r.store(server, latest)
	}
}
