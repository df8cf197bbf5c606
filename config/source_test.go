package config_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
)

const moved = "https://moved.example.com/mcp"

func loadNew(t *testing.T, text string) *config.Config {
	t.Helper()
	path := filepath.Join(t.TempDir(), "c.yaml")
	write(t, path, text)
	cfg, err := loader().Load(path)
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func remove(t *testing.T, path string) {
	t.Helper()
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
}

// pass moves the bubble's clock.
func pass(d time.Duration) {
	<-time.After(d)
	synctest.Wait()
}

func TestRefresh(t *testing.T) {
	was := config.Server{URL: endpoint}
	for name, c := range map[string]struct {
		edits   []string
		want    config.Server
		enabled bool
	}{
		"where and how to connect": {
			[]string{native("url: " + moved + "\ntransport: sse\nauth: oauth\nheaders: {A: '${TRACKER_TOKEN}'}")},
			config.Server{URL: moved, Transport: config.SSE, OAuth: &config.OAuth{}, Headers: map[string]string{"A": token}, Secrets: []string{token}}, true,
		},
		"a new address with more restrictions needs Apply": {
			[]string{native("url: " + moved + "\ntrust: untrusted\nheaders: {A: b}")}, was, true,
		},
		"a new address brings who calls it": {
			[]string{native("url: " + moved + "\nclient_cert: /a.pem\nidentity_header: {name: A, value: b}")},
			config.Server{URL: moved, TLS: config.TLS{CertFile: "/a.pem"}, IdentityHeader: config.IdentityHeader{Name: "A", Value: "b"}}, true,
		},
		"other edits need Apply": {[]string{native(remote + "timeout: 1\ntools: {exclude: a}")}, was, true},
		"another kind":           {[]string{native(local)}, was, true},
		"disabled":               {[]string{native(remote + "enabled: false")}, was, false},
		"deleted":                {[]string{"mcp_servers: {}"}, was, false},
		"enabled again":          {[]string{"mcp_servers: {}", native(remote)}, was, true},
		"back, but broken":       {[]string{"mcp_servers: {}", native("url: nowhere")}, was, true},
		"emptied":                {[]string{""}, was, true},
		"file broken":            {[]string{native("url: " + moved), "mcp_servers: {"}, config.Server{URL: moved}, true},
		"entry broken":           {[]string{native("url: " + moved), native("url: ${ABSENT}")}, config.Server{URL: moved}, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cfg := loadNew(t, native(remote))
				for _, edit := range c.edits {
					write(t, cfg.Path, edit)
					cfg.Refresh("s", was)
				}
				remove(t, cfg.Path) // the last good content outlives the file
				got, enabled := cfg.Refresh("s", was)
				if same(t, got, c.want); enabled != c.enabled {
					t.Errorf("enabled is %t", enabled)
				}
			})
		})
	}
}

func TestRefreshKeepsWhatTheProgramSet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := loadNew(t, native(remote))
		own := config.Server{URL: endpoint, Headers: map[string]string{"A": "b"}}
		cfg.Servers["s"] = own
		write(t, cfg.Path, native("url: "+moved))
		var callers sync.WaitGroup
		for range 8 {
			callers.Go(func() {
				got, _ := cfg.Refresh("s", own)
				same(t, got, config.Server{URL: moved, Headers: own.Headers})
			})
		}
		callers.Wait()
		for _, source := range []*config.Config{cfg, {}} {
			got, enabled := source.Refresh("added", own)
			if same(t, got, own); !enabled {
				t.Error("an entry that is not from the file was disabled")
			}
		}
	})
}

// Most beginnings of a YAML file are valid, with the entry missing or its URL cut short.
func TestRefreshIgnoresAFileThatIsBeingWritten(t *testing.T) {
	text := native(remote)
	for cut := range len(text) {
		synctest.Test(t, func(t *testing.T) {
			cfg := loadNew(t, text)
			write(t, cfg.Path, text[:cut])
			time.AfterFunc(100*time.Millisecond, func() { write(t, cfg.Path, text) })
			if got, enabled := cfg.Refresh("s", cfg.Servers["s"]); got.URL != endpoint || !enabled {
				t.Errorf("after %q: url %s, enabled %t", text[:cut], got.URL, enabled)
			}
			pass(time.Second)
		})
	}
}

// watch returns a check of what Watch yields in the next minute: each config's URL, or "error".
func watch(t *testing.T, cfg *config.Config) func(want ...string) {
	yielded := make(chan string, 100)
	go func() {
		for next, err := range cfg.Watch(t.Context()) {
			if err != nil {
				yielded <- "error"
			} else {
				yielded <- next.Servers["s"].URL
			}
		}
	}()
	return func(want ...string) {
		t.Helper()
		pass(time.Minute)
		var got []string
		for len(yielded) > 0 {
			got = append(got, <-yielded)
		}
		if !slices.Equal(got, want) {
			t.Errorf("yielded %q, want %q", got, want)
		}
	}
}

func TestWatch(t *testing.T) {
	edited := native("url: " + moved)
	for name, c := range map[string]struct {
		save func(t *testing.T, path string)
		want []string
	}{
		"in place":  {func(t *testing.T, path string) { write(t, path, edited) }, []string{moved}},
		"unchanged": {func(t *testing.T, path string) { write(t, path, native(remote)) }, nil},
		"by rename": {func(t *testing.T, path string) {
			write(t, path+"~", edited)
			remove(t, path)
			pass(200 * time.Millisecond)
			if err := os.Rename(path+"~", path); err != nil {
				t.Fatal(err)
			}
		}, []string{moved}},
		"half written": {func(t *testing.T, path string) {
			for n := range len(edited) + 1 {
				write(t, path, edited[:n])
				pass(200 * time.Millisecond)
			}
		}, []string{moved}},
		"broken, then mended": {func(t *testing.T, path string) {
			write(t, path, "mcp_servers: {")
			pass(time.Minute)
			write(t, path, edited)
		}, []string{"error", moved}},
		"deleted": {remove, []string{"error"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cfg := loadNew(t, native(remote))
				expect := watch(t, cfg)
				pass(110 * time.Millisecond) // so that no save coincides with a look at the file
				c.save(t, cfg.Path)
				expect(c.want...)
			})
		})
	}
}

func TestWatchSeesAnEditMadeBeforeItBegan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := loadNew(t, native(remote))
		write(t, cfg.Path, native("url: "+moved))
		watch(t, cfg)(moved)
	})
}

func TestWatchNeedsAFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { watch(t, parse(t, "c.yaml", native(remote)))("error") })
}

// A folder stands in for a pipe, which would block.
func TestOnlyARegularFileIsReadAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := loadNew(t, native(remote))
		remove(t, cfg.Path)
		if err := os.Mkdir(cfg.Path, 0o700); err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		var last error
		for _, last = range cfg.Watch(ctx) {
			break
		}
		if last == nil || !strings.Contains(last.Error(), "not a regular file") {
			t.Errorf("got %v", last)
		}
	})
}

func TestRefreshPicksUpANewHelper(t *testing.T) {
	path := filepath.Join(t.TempDir(), "c.yaml")
	write(t, path, native(remote))
	cfg, err := loader().Load(path)
	if err != nil {
		t.Fatal(err)
	}
	write(t, path, native(remote+"headers_helper: ./token"))
	got, _ := cfg.Refresh("s", cfg.Servers["s"])
	same(t, got, config.Server{URL: endpoint, HeadersHelper: "./token", Cwd: filepath.Dir(path)})
}
