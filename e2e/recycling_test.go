package e2e

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/conformance"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
	"github.com/mcpkeep/mcpkeep/states"
)

func TestOverlappingCallsDoNotOutliveALifetime(t *testing.T) {
	for _, slots := range []int{64, 10} {
		inBubble(t, func(t *testing.T, modern bool) {
			server := mcptest.New(script{Modern: modern})
			f := inMemory(t, server, config.Server{MaxLifetime: 2 * time.Second, MaxConcurrentCalls: slots}).ready()
			const count = 180
			var calls sync.WaitGroup
			for range count {
				calls.Go(func() { equal(t, "error", f.try("write", args{ID: "1", Sleep: 2 * time.Second}), nil) })
				pass(200 * time.Millisecond)
			}
			calls.Wait()
			equal(t, "runs", server.Count("write 1"), count)
			if spawns := server.Count("spawn"); spawns < 5 {
				t.Errorf("%d spawns in 36 s, with %d slots", spawns, slots)
			}
		})
	}
}

func TestOneLongCallHoldsTheOthersBackOnlyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := mcptest.New(script{})
		f := inMemory(t, server, config.Server{MaxLifetime: 10 * time.Second}).ready()
		var long sync.WaitGroup
		long.Go(func() { equal(t, "the long call's error", f.try("write", args{Sleep: 280 * time.Second}), nil) })
		var heldFor time.Duration
		for begun := time.Now(); time.Since(begun) < 290*time.Second; pass(time.Second) {
			sent := time.Now()
			f.text("echo", nil)
			heldFor += time.Since(sent)
		}
		long.Wait()
		equal(t, "time held back", heldFor, 30*time.Second)
		equal(t, "recycled after the long call", server.Count("spawn") > 1, true)
	})
}

func TestIdleTimeoutEndsTheSessionOfAURLEntry(t *testing.T) {
	entry, server := remote(t, script{})
	entry.IdleTimeout = 50 * time.Millisecond
	f := start(t, entry)
	f.text("echo", nil)
	equal(t, "cause", f.reaches(states.Dormant).Cause, "recycled")
	eventually(t, "the session's end", func() bool { return server.Count(http.MethodDelete) > 0 })
	equal(t, "tools", len(f.Tools()), 3)
	sessions := server.Count("initialize")
	f.text("echo", nil)
	equal(t, "a new session", server.Count("initialize") > sessions, true)
}

func TestARecycledServersRetryAfterHoldsBackTheDial(t *testing.T) {
	entry, server := remote(t, script{})
	entry.IdleTimeout = 200 * time.Millisecond
	server.Intercept(func(w http.ResponseWriter, _ *http.Request, method string) bool {
		if method == "tools/call" {
			w.Header().Set("Retry-After", "300")
			w.WriteHeader(http.StatusTooManyRequests)
		}
		return method == "tools/call"
	})
	f := start(t, entry)
	fails(t, f.try("echo", nil), mcpkeep.ErrNotSent, "rate_limited")
	dials := f.reaches(states.Dormant).Dials
	fails(t, f.try("echo", nil), mcpkeep.ErrNotSent, "rate_limited")
	f.close()
	equal(t, "dials", f.status().Dials, dials)
}

func TestTheLastIncidentOutlastsAWeekOfHealth(t *testing.T) {
	for name, entry := range map[string]config.Server{
		"keepalives": {},
		"idle":       {IdleTimeout: 10 * time.Minute},
		"brief idle": {IdleTimeout: 300 * time.Millisecond},
		"lifetime":   {MaxLifetime: 45 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := mcptest.New(script{TTL: 1000})
				f := inMemory(t, server, entry).proven()
				server.Kill()
				for hour := range 7 * 24 {
					pass(time.Hour)
					f.text("echo", args{Sleep: time.Duration(hour%3) * 20 * time.Second})
					server.Announce()
				}
				equal(t, "incidents in the history", f.saw(states.Lost), 1)
				equal(t, "the last incident", f.status().LastIncident.Cause, "connection_broken")
				contains(t, f.Trace("s"), "lost cause=connection_broken", "retry_due")
				recorded, err := conformance.Parse(strings.NewReader(f.Trace("s")))
				must(t, err)
				must(t, conformance.Replay(recorded, conformance.Reference()))
			})
		})
	}
}

func TestALoginIsTracedAsOne(t *testing.T) {
	p := protect(t, script{}, "/mcp")
	f := p.start()
	f.parksFor("login_needed", "")
	p.login()
	f.awaitTool("echo")
	contains(t, f.Trace("s"), "login enabled")
	equal(t, "probes", f.saw(states.SelfProbe), 0)
}

func TestALoginToADisabledEntryIsHeardOnce(t *testing.T) {
	p := protect(t, script{}, "/mcp")
	path := t.TempDir() + "/mcp.json"
	write := func(more string) {
		writeFile(t, path, `{"mcpServers":{"s":{"url":"`+p.entry.URL+`","auth":"oauth"`+more+`}}}`)
	}
	write("")
	cfg, err := config.Load(path)
	must(t, err)
	f := startAll(t, cfg, quick, stateDir(p.dir))
	f.parksFor("login_needed", "")
	logins := 0
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	transitions := f.Transitions(ctx)
	write(`,"enabled":false`)
	p.login()
	f.awaitEvent(states.Login)
	time.AfterFunc(300*time.Millisecond, cancel) // many looks at the token store
	for step := range transitions {
		if step.Event == states.Login {
			logins++
		}
	}
	equal(t, "logins", logins, 1)
	equal(t, "dials", f.status().Dials, 1)
}
