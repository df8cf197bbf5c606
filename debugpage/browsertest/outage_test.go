package browsertest

import (
	"testing"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
	"github.com/mcpkeep/mcpkeep/states"
)

func TestAnOutageIsTimedFromItsStart(t *testing.T) {
	db, mended := crashing("no database"), remote(t)
	db.Retry.ProbeDelay = 300 * time.Millisecond
	sup, page := mount(t, map[string]config.Server{"db": db})
	b := newTab(t, page, desktop)
	b.open("")
	b.until(`() => Number(/^down for (\d+) s/.exec(document.querySelector("#servers .age")?.textContent)?.[1]) >= 6`)
	b.shows("#facts", "Down since")
	b.shows("#history", "self_probe")

	must(t, sup.Add(t.Context(), "db", mended))
	b.shows("#state", "connected")
	assert.Lacks(t, b.text("body"), "down for", "Down since")
}

func TestAWakeFromIdlenessIsNoRestart(t *testing.T) {
	files := mcptest.Child(mcptest.Script{})
	files.IdleTimeout = 200 * time.Millisecond
	sup, page := mount(t, map[string]config.Server{"files": files})
	b := newTab(t, page, desktop)
	b.open("")
	b.shows("#state", string(states.Dormant))
	_, err := sup.Call(t.Context(), "mcp__files__echo", nil)
	must(t, err)
	b.shows("#history", "call_served")
	b.shows("#facts", "Dials2")
	assert.Lacks(t, b.text("body"), "estart")
}
