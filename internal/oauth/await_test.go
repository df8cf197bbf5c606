package oauth

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

func clientOf(store Store) *Client {
	return New(Config{
		Name: "Issue tracker", Profile: "default", Store: store,
		Waits: timing.Default(), Secrets: redact.New(), Logger: slog.New(slog.DiscardHandler),
		Server: config.Server{URL: "https://mcp.example.com/mcp", OAuth: &config.OAuth{}}.WithDefaults(),
	})
}

// logInElsewhere writes to the store as another process would, with no word to this one.
func logInElsewhere(t *testing.T, store Store) {
	hold(t, clientOf(store), "issuer", grant{Login: "new", AccessToken: "access"})
}

func hold(t *testing.T, c *Client, issuer string, g grant) {
	must(t, c.save(t.Context(), record{terms: c.currentTerms()}.with(issuer, g)))
}

// A countedStore can be watched if it has changes.
type countedStore struct {
	MemoryStore
	reads   atomic.Int32
	changes chan struct{}
}

func (s *countedStore) Load(ctx context.Context, key string) ([]byte, error) {
	s.reads.Add(1)
	return s.MemoryStore.Load(ctx, key)
}

func (s *countedStore) Watch(context.Context, string) (<-chan struct{}, error) {
	if s.changes == nil {
		return nil, errors.ErrUnsupported
	}
	return s.changes, nil
}

func TestCostAndDelayOfAwaitingALogin(t *testing.T) {
	for _, c := range []struct {
		store        string
		mostReads    int32
		latestNotice time.Duration
	}{
		{"plain", 245, 15 * time.Second},
		{"watched", 40, time.Second},
		{"watched until it closes the channel", 245, 15 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			store := &countedStore{}
			if c.store != "plain" {
				store.changes = make(chan struct{}, 1)
			}
			if c.store == "watched until it closes the channel" {
				close(store.changes)
			}
			noticed := make(chan bool)
			go func() { noticed <- clientOf(HostStore(store, time.Minute)).AwaitLogin(t.Context()) }()
			time.Sleep(time.Hour)
			reads, loggedIn := store.reads.Load(), time.Now()
			logInElsewhere(t, store)
			if c.store == "watched" {
				store.changes <- struct{}{}
			}
			if !<-noticed || reads > c.mostReads || time.Since(loggedIn) > c.latestNotice {
				t.Errorf("%s: %d reads in an hour, and noticed after %s", c.store, reads, time.Since(loggedIn))
			}
		})
	}
}

func TestFolderTellsOfALogin(t *testing.T) {
	for _, deleted := range []bool{false, true} {
		dir := FileStore(filepath.Join(t.TempDir(), "tokens"))
		c := clientOf(dir)
		c.lookAgain = time.Hour // so that only the watch can find it
		ctx, cancel := context.WithTimeout(t.Context(), 45*time.Second)
		noticed := make(chan bool)
		go func() { noticed <- c.AwaitLogin(ctx) }()
		for waiting := false; !waiting; time.Sleep(time.Millisecond) {
			c.mu.Lock()
			waiting = c.lookAgain < time.Hour
			c.mu.Unlock()
		}
		if deleted {
			must(t, os.Remove(string(dir)))
		}
		logInElsewhere(t, dir)
		if !<-noticed {
			t.Errorf("never noticed; the folder was deleted: %v", deleted)
		}
		cancel()
	}
}

func TestServerThatNeverAskedForALoginAwaitsNone(t *testing.T) {
	store := &countedStore{}
	c := clientOf(store)
	c.Optional = true
	if c.AwaitLogin(t.Context()) || store.reads.Load() > 0 {
		t.Errorf("read the store %d times", store.reads.Load())
	}
}

func requestWithoutALogin() func() {
	c := clientOf(&MemoryStore{})
	c.Optional = true
	req, resp := &http.Request{}, &http.Response{StatusCode: http.StatusOK}
	return func() {
		token, _ := c.Authorize(req)
		_, _ = c.Answered(req.Context(), token, resp, 0)
	}
}

func TestRequestWithoutALoginAllocatesNothing(t *testing.T) {
	if allocations := testing.AllocsPerRun(10, requestWithoutALogin()); allocations > 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func BenchmarkRequestWithoutALogin(b *testing.B) {
	request := requestWithoutALogin()
	for b.Loop() {
		request()
	}
}
