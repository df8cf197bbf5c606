package oauth

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

const publicServer = "https://public.test/mcp"

// tokenOf returns the token that a request would carry.
func tokenOf(t *testing.T, c *Client) string {
	t.Helper()
	token, err := c.Authorize(httptest.NewRequestWithContext(t.Context(), http.MethodPost, c.Server.URL, nil))
	must(t, err)
	return token
}

// dialled returns the token that a new process would begin with.
func dialled(t *testing.T, c *Client, change func(*Config)) string {
	t.Helper()
	cfg := c.Config
	cfg.Server.OAuth = new(*cfg.Server.OAuth)
	change(&cfg)
	c = New(cfg)
	must(t, c.Prepare(t.Context()))
	return tokenOf(t, c)
}

func unchanged(*Config) {}

func withScope(scope string) func(*Config) { return func(c *Config) { c.Server.OAuth.Scope = scope } }

func same[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestLoginBelongsToAllThatDecidesWhatItIsFor(t *testing.T) {
	c := clientOf(&MemoryStore{})
	c.Server.OAuth.Scope = "read write"
	hold(t, c, "issuer", grant{Login: "first", AccessToken: "access"})
	for name, change := range map[string]func(*Config){
		"scope":            withScope("read"),
		"user":             func(c *Config) { c.User = "ada" },
		"issuer":           func(c *Config) { c.Server.OAuth.Issuer = "https://other.test" },
		"resource":         func(c *Config) { c.Server.OAuth.Resource = "api://other" },
		"authorize_params": func(c *Config) { c.Server.OAuth.AuthorizeParams = "organization=b" },
		"metadata":         func(c *Config) { c.Server.OAuth.ClientMetadataURL = "https://other.test/client" },
		"client_cert":      func(c *Config) { c.Server.TLS.CertFile = "other.pem" },
		"identity_header":  func(c *Config) { c.Server.IdentityHeader = config.IdentityHeader{Name: "X-User", Value: "b"} },
	} {
		same(t, "with another "+name, dialled(t, c, change), "")
	}
	same(t, "after edits that change neither", dialled(t, c, func(c *Config) {
		o := c.Server.OAuth
		o.Scope, o.RedirectPort, o.ClientSecret, o.Timeout = "write  read", 8080, "rotated", time.Hour
	}), "access")
}

func writeAssertion(t *testing.T, file, subject string) {
	claims := jwt.MapClaims{"sub": subject, "jti": time.Now().String()}
	assertion, err := jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString([]byte("key"))
	must(t, err)
	must(t, os.WriteFile(file, []byte(assertion), 0o600))
}

func TestWorkloadsTokenBelongsToItsAssertion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, store, dir := newWorld(t, hosts()), &MemoryStore{}, t.TempDir()
		workload := func(name string) *Client {
			file := filepath.Join(dir, name)
			writeAssertion(t, file, name)
			c := w.client(publicServer, config.OAuth{Flow: config.JWTBearer, AssertionFile: file}, store)
			same(t, "the token before its own", dialled(t, c, unchanged), "")
			must(t, c.Login(t.Context(), Person{}))
			return c
		}
		a := workload("a")
		first := tokenOf(t, a)
		must(t, workload("b").Logout(t.Context()))
		time.Sleep(time.Minute)
		writeAssertion(t, filepath.Join(dir, "a"), "a")
		same(t, "after a renewal of the assertion", dialled(t, a, unchanged), first)
		writeAssertion(t, filepath.Join(dir, "a"), "somebody else")
		same(t, "in a running process, for another subject", tokenOf(t, a), "")

		for i := range 2 * maxSpareRecords {
			a = workload(fmt.Sprint(i))
		}
		same(t, "records", len(a.current().document.Records), maxSpareRecords)
	})
}

func fixture(t *testing.T, version string) *Client {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/"+version)))
	return clientOf(FileStore(dir))
}

func TestReleasedLoginGoesToTheFirstEntryThatItFits(t *testing.T) {
	c := fixture(t, "v1")
	same(t, "for another scope", dialled(t, c, withScope("admin")), "")
	same(t, "for another issuer", dialled(t, c, func(c *Config) { c.Server.OAuth.Issuer = "https://other.test" }), "")
	same(t, "for its scope", dialled(t, c, withScope("read")), "fixture-access")
	same(t, "for another entry, afterwards", dialled(t, c, unchanged), "")
	same(t, "for its scope again", dialled(t, c, withScope("read")), "fixture-access")

	c = fixture(t, "v3") // the digest of terms is part of the format
	same(t, "by its terms", dialled(t, c, withScope("read")), "fixture-reader")
	same(t, "still unclaimed", dialled(t, c, withScope("admin")), "fixture-unclaimed")
}

func storeReleased(t *testing.T, c *Client, g grant) {
	data, err := (&document{Version: 2, record: record{}.with("https://public.test", g)}).encode()
	must(t, err)
	must(t, c.Store.Save(t.Context(), c.key, data))
}

func TestReleasedLoginWithMoreScopeIsNotTakenFromItsOwner(t *testing.T) {
	c := clientOf(&MemoryStore{})
	storeReleased(t, c, grant{Login: "old", AccessToken: "access", Scopes: []string{"read", offline, "write"}})
	same(t, "as after a step-up", dialled(t, c, withScope("read")), "access")
	same(t, "for its very scopes", dialled(t, c, withScope("write read")), "access")
	same(t, "once it is claimed", dialled(t, c, withScope("read")), "")
}

func TestReleasedTokenOfAServiceIsReplacedAtItsOwnIssuer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, hosts())
		c := w.client(publicServer, service, &MemoryStore{})
		storeReleased(t, c, grant{AccessToken: "nobody knows whose"})
		same(t, "token", dialled(t, c, unchanged), "")
		w.Set(settings{Resource: members{"authorization_servers": []string{"https://other.test"}}})
		expect(t, c.Login(t.Context(), Person{}), "belong to the issuer https://public.test")
		w.Set(settings{})
		must(t, c.Login(t.Context(), Person{}))
	})
}

// atOnce is a person who approves whatever is asked.
func (w *world) atOnce() Person {
	return Person{ShowCode: func(ctx context.Context, code DeviceCode) error {
		w.handler.ServeHTTP(httptest.NewRecorder(),
			httptest.NewRequestWithContext(ctx, http.MethodGet, code.URL+"?user_code="+code.Code, nil))
		return nil
	}}
}

// A fullStore refuses writes while it is full.
type fullStore struct {
	MemoryStore
	full atomic.Bool
}

func (s *fullStore) Save(ctx context.Context, key string, record []byte) error {
	if s.full.Load() {
		return errors.New("no space left")
	}
	return s.MemoryStore.Save(ctx, key, record)
}

func TestRefreshTokenIsNotSpentWhileTheStoreIsFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, store := newWorld(t, hosts()), &fullStore{}
		c := w.client(publicServer, config.OAuth{}, store)
		must(t, c.Login(t.Context(), w.atOnce()))
		store.full.Store(true)
		expect(t, c.renew(t.Context(), tokenOf(t, c)), "could not be stored: no space left")
		same(t, "refreshes", w.Count("token refresh_token"), 0)

		store.full.Store(false)
		w.Set(mcptest.AuthoritySettings{Refuse: func(*http.Request) (string, string) {
			store.full.Store(true) // between the check and the answer
			return "", ""
		}})
		must(t, c.renew(t.Context(), tokenOf(t, c)))
		time.Sleep(time.Minute)
		renewed := tokenOf(t, c)
		same(t, "stored while full", dialled(t, c, unchanged) == renewed, false)
		store.full.Store(false)
		c.Settle(t.Context())
		same(t, "stored in the end", dialled(t, c, unchanged), renewed)
	})
}

func TestRefreshTokenIsNotSpentWhileTheFolderTakesNoFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, dir := newWorld(t, hosts()), t.TempDir()
		c := w.client(publicServer, config.OAuth{}, FileStore(dir))
		must(t, c.Login(t.Context(), w.atOnce()))
		for _, spare := range []string{".spare", ".login.spare"} {
			must(t, os.MkdirAll(filepath.Join(dir, c.key+spare, "in the way"), 0o700))
		}
		expect(t, c.renew(t.Context(), tokenOf(t, c)), "was not renewed")
		expect(t, c.Login(t.Context(), w.atOnce()), "was not begun")
		same(t, "tokens", w.Count("token"), 1)
		must(t, os.RemoveAll(filepath.Join(dir, c.key+".spare")))
		must(t, c.renew(t.Context(), tokenOf(t, c)))
		same(t, "stored", strings.HasPrefix(dialled(t, c, unchanged), "access-"), true)
	})
}

func TestLogoutReachesAProcessThatHoldsTheToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, store := newWorld(t, hosts()), &countedStore{}
		here, there := w.client(publicServer, config.OAuth{}, store), w.client(publicServer, config.OAuth{}, store)
		must(t, here.Login(t.Context(), w.atOnce()))
		reads := store.reads.Load()
		for range 1000 {
			time.Sleep(10 * time.Millisecond)
			tokenOf(t, here)
		}
		same(t, "reads in 10 s of calls", store.reads.Load()-reads, 10)
		must(t, there.Logout(t.Context()))
		time.Sleep(time.Second)
		same(t, "token", tokenOf(t, here), "")
	})
}

func TestHungStoreDelaysOneRequestBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		deaf := &deafStore{released: make(chan struct{})}
		c := clientOf(HostStore(deaf, time.Minute))
		hold(t, c, "issuer", grant{Login: "first", AccessToken: "access"})
		var waited time.Duration
		for range 30 {
			began := time.Now()
			same(t, "token", tokenOf(t, c), "access")
			waited += time.Since(began)
			time.Sleep(time.Second)
		}
		same(t, "waited", waited, time.Second)
		close(deaf.released)
		c.Settle(t.Context())
	})
}
