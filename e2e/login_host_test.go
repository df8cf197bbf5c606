package e2e

import (
	"context"
	"errors"
	"net/http"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/oauth"
	"github.com/mcpkeep/mcpkeep/states"
)

func withOnlyAURL(t *testing.T, path string, s settings) *protected {
	p := protect(t, script{}, path)
	p.entry.OAuth = nil
	p.Set(s)
	return p
}

func TestEntryWithOnlyAURLSignsIn(t *testing.T) {
	for _, path := range []string{"/mcp", "/sse"} {
		p := withOnlyAURL(t, path, settings{Points: true})
		f := p.start()
		f.parksFor("login_needed", "mcpkeep login s")
		p.login()
		f.awaitTool("echo")
		f.close()
		p.lasts()
		p.entry.OAuth = &config.OAuth{}
		p.lasts() // the same login
		equal(t, "logins", p.Count("authorize"), 1)

		withOnlyAURL(t, path, settings{Points: true}).start(attended).proven()
	}
}

func TestBare401OpensNoBrowserButALoginMendsIt(t *testing.T) {
	p := withOnlyAURL(t, "/mcp", settings{})
	f := p.start(attended)
	f.parksFor("unauthorized", "if the server uses OAuth")
	equal(t, "logins", p.Count("authorize"), 0)
	p.login()
	f.awaitTool("echo")
}

func TestLoginNeverReplacesAnEntrysOwnCredentials(t *testing.T) {
	p := withOnlyAURL(t, "/mcp", settings{Points: true}).login()
	p.entry.Headers = map[string]string{"authorization": "Bearer mine"}
	equal(t, "hint", strings.Contains(p.start(attended).parksFor("unauthorized", "401").Error, "login"), false)
	refused(t, p.tryLogin(), "credentials of its own")
}

func TestAuthNoneUsesNoStoredLogin(t *testing.T) {
	p := withOnlyAURL(t, "/mcp", settings{Points: true}).login()
	p.entry.NoOAuth = true
	p.start(attended).parksFor("unauthorized", "401")
	equal(t, "logins", p.Count("authorize"), 1)
	refused(t, p.tryLogin(), "auth: none")
}

func TestPooledConnectionNeverCarriesALogin(t *testing.T) {
	p := withOnlyAURL(t, "/mcp", settings{Points: true}).login()
	p.start(attended, func(o *mcpkeep.Options) { o.Pool = &mcpkeep.Pool{} }).parksFor("unauthorized", "auth: oauth")
}

func TestListOfALoginIsCachedForItsProfileAlone(t *testing.T) {
	p := withOnlyAURL(t, "/mcp", settings{Points: true}).login()
	p.entry.Lazy = true
	p.start().proven().close()
	equal(t, "dials with the cache", p.start().ready().status().Dials, 0)
	p.start(func(o *mcpkeep.Options) { o.Profile = "other" }).parksFor("login_needed", "--profile other")
}

func TestLoginToAnOpenServerSaysThatItHasNoOAuth(t *testing.T) {
	p := protect(t, script{}, "")
	p.entry = config.Server{URL: serve(t, http.NotFoundHandler()).URL + "/mcp"}
	refused(t, p.tryLogin(), "publishes no OAuth metadata")
}

func TestHintNamesNoCommandThatCouldNotWork(t *testing.T) {
	p := protect(t, script{}, "/mcp")
	for _, f := range []*fixture{
		start(t, p.entry),
		p.start(func(o *mcpkeep.Options) { o.Tokens = &oauth.MemoryStore{} }),
	} {
		status := f.parksFor("login_needed", "Supervisor.Login")
		equal(t, "a command", strings.Contains(status.Error, "mcpkeep login"), false)
	}
}

// A sickStore runs trouble in place of one of its methods.
type sickStore struct {
	oauth.MemoryStore
	method  string
	trouble func()
	cured   atomic.Bool
}

func (s *sickStore) enter(method string) {
	if method == s.method && !s.cured.Load() {
		s.trouble()
	}
}

func (s *sickStore) Load(ctx context.Context, key string) ([]byte, error) {
	s.enter("Load")
	return s.MemoryStore.Load(ctx, key)
}

func (s *sickStore) Save(ctx context.Context, key string, record []byte) error {
	s.enter("Save")
	return s.MemoryStore.Save(ctx, key, record)
}

func (s *sickStore) Delete(ctx context.Context, key string) error {
	s.enter("Delete")
	return s.MemoryStore.Delete(ctx, key)
}

func (s *sickStore) Lock(ctx context.Context, key string) (func(), error) {
	s.enter("Lock")
	unlock, err := s.MemoryStore.Lock(ctx, key)
	return func() {
		defer unlock()
		s.enter("unlock")
	}, err
}

func (s *sickStore) Watch(context.Context, string) (<-chan struct{}, error) {
	s.enter("Watch")
	return nil, errors.ErrUnsupported
}

var _ mcpkeep.TokenWatcher = (*sickStore)(nil)

func TestHostFunctionsThatPanicOrHang(t *testing.T) {
	for _, kind := range []string{"panicked", "ended its goroutine", "hangs"} {
		for _, method := range []string{"Login", "DeviceLogin", "Load", "Save", "Lock", "Delete"} {
			t.Run(method+" "+kind, func(t *testing.T) {
				ctx, giveUp := context.WithCancel(t.Context())
				defer giveUp()
				store := &sickStore{method: method, trouble: map[string]func(){
					"panicked":            func() { panic("oops") },
					"ended its goroutine": runtime.Goexit,
					"hangs": func() {
						giveUp()
						<-t.Context().Done()
					},
				}[kind]}
				opts := &mcpkeep.Options{Tokens: store}
				opts.DeviceLogin = func(context.Context, string, mcpkeep.DeviceCode) error {
					store.enter("DeviceLogin")
					return nil
				}
				if method != "DeviceLogin" {
					opts.Login = func(ctx context.Context, server, authURL string) (string, error) {
						store.enter("Login")
						return browser(ctx, server, authURL)
					}
				}
				cfg := &config.Config{Servers: servers{"s": protect(t, script{}, "/mcp").entry}}
				err := mcpkeep.Login(ctx, cfg, "s", opts)
				if method == "Delete" {
					err = mcpkeep.Logout(ctx, cfg, "s", opts)
				}
				if kind == "hangs" {
					equal(t, "the caller's own error", errors.Is(err, context.Canceled), true)
				} else {
					refused(t, err, method+" "+kind)
				}
			})
		}
	}
}

func TestSupervisorOutlivesASickStore(t *testing.T) {
	for _, method := range []string{"Load", "Watch", "unlock"} {
		store := &sickStore{method: method, trouble: func() { panic("oops") }}
		p := protect(t, script{}, "/mcp")
		f := p.start(func(o *mcpkeep.Options) { o.Tokens = store })
		f.reaches(states.Parked)
		store.cured.Store(method == "Load")
		cfg := &config.Config{Servers: servers{"s": p.entry}}
		must(t, mcpkeep.Login(t.Context(), cfg, "s", &mcpkeep.Options{Tokens: store, Login: browser}))
		f.awaitTool("echo")
	}
}

func TestHungStoreKeepsOutNoOpenServer(t *testing.T) {
	entry, _ := remote(t, script{})
	store := &sickStore{method: "Load", trouble: func() { <-t.Context().Done() }}
	start(t, entry, waits(func(w *timing.Waits) { w.TokenRequest = 10 * time.Millisecond }),
		func(o *mcpkeep.Options) { o.Tokens = store }).proven()
}
