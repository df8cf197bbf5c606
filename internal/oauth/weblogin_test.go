package oauth

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
)

const hostsCallback = "https://service.test/callback"

func (w *world) user(name string, o config.OAuth, store Store) *Client {
	cfg := w.client(publicServer, o, store).Config
	cfg.User = name
	return New(cfg)
}

// begin returns the callback of a new login.
func (w *world) begin(t *testing.T, c *Client) url.Values {
	page, err := c.BeginLogin(t.Context(), hostsCallback)
	must(t, err)
	answer := httptest.NewRecorder()
	w.ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), http.MethodGet, page, nil))
	back, err := url.Parse(answer.Header().Get("Location"))
	must(t, err)
	return back.Query()
}

func TestWebLoginsExpireAndAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, store := newWorld(t, hosts()), &MemoryStore{}
		w.Set(settings{DPoP: true})
		ada := w.user("ada", config.OAuth{}, store)
		late := w.begin(t, ada)
		time.Sleep(ada.Server.OAuth.Timeout)
		expect(t, ada.FinishLogin(t.Context(), late), "oauth.timeout")

		var tabs []url.Values
		for range maxPendingLogins + 1 {
			tabs = append(tabs, w.begin(t, ada))
		}
		expect(t, ada.FinishLogin(t.Context(), tabs[0]), "no such login")
		expect(t, w.user("ada", config.OAuth{Scope: "other"}, store).FinishLogin(t.Context(), tabs[1]), "has changed")
		tabs[2].Set("iss", "https://other.test")
		expect(t, ada.FinishLogin(t.Context(), tabs[2]), "the redirect came from")
		must(t, ada.FinishLogin(t.Context(), tabs[3]))
		same(t, "bound to the key that the login began with", ada.held.Load().Bound, true)
		same(t, "another user's token", dialled(t, ada, func(c *Config) { c.User = "bob" }), "")
		same(t, "registrations", w.Count("register"), 1)
		must(t, ada.Logout(t.Context()))
		expect(t, ada.FinishLogin(t.Context(), tabs[4]), "no such login")
	})
}

func TestSharedClientThatItsIssuerForgotIsReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, hosts())
		ada := w.user("ada", config.OAuth{}, &MemoryStore{})
		w.begin(t, ada) // she sees an error page, and never comes back
		w.Set(settings{Refuse: func(r *http.Request) (string, string) {
			if r.URL.Path == "/oauth/token" && w.Count("register") == 1 {
				return "invalid_client", ""
			}
			return "", ""
		}})
		must(t, ada.FinishLogin(t.Context(), w.begin(t, ada)))
		same(t, "registrations", w.Count("register"), 2)
	})
}

func TestNewUserTakesTheEntrysCredentialsToNoNewIssuer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, store, o := newWorld(t, hosts()), &MemoryStore{}, config.OAuth{ClientID: "id", ClientSecret: "secret"}
		w.begin(t, w.user("ada", o, store))
		w.Set(settings{Resource: members{"authorization_servers": []string{"https://other.test"}}})
		_, err := w.user("bob", o, store).BeginLogin(t.Context(), hostsCallback)
		expect(t, err, "belong to the issuer https://public.test")
	})
}

// The fixtures' names are part of the format.
func TestStoredWebLoginOpens(t *testing.T) {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/web1")))
	cfg := clientOf(FileStore(dir)).Config
	cfg.User = "ada"
	c := New(cfg)
	p, err := c.takePending(t.Context(), "fixture-state")
	must(t, err)
	same(t, "pending", p.Verifier+" "+p.Redirect+" "+p.Grant.ClientID, "fixture-verifier "+hostsCallback+" registered")
	r, err := c.sharedClient(t.Context(), "fixture-purpose", []string{"read"}, nil)
	must(t, err)
	same(t, "client", r.ID+" "+r.Secret, "registered fixture-secret")
}

func TestOneServersLocksLeaveRoomForAnothers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := HostStore(&MemoryStore{}, time.Minute)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		for _, c := range []struct{ key, failure string }{
			{"slow-1", ""}, {"slow-2", ""}, {"slow-3", "took all the time"},
		} {
			unlock, err := store.Lock(ctx, c.key)
			if expect(t, err, c.failure); err == nil {
				t.Cleanup(unlock)
			}
		}
		unlock, err := store.Lock(t.Context(), "healthy-1")
		must(t, err)
		unlock()
	})
}
