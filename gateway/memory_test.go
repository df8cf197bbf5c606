package gateway_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
)

const paddingBytes = 1 << 20

// keepsNoRequest fails if the padding that each request is given is still in memory once all have been answered.
func keepsNoRequest(t *testing.T, request func(i int, padding string)) {
	t.Helper()
	const requests = 32
	inUse := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // which empties the pools
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := inUse()
	for i := range requests {
		request(i, `"padding":"`+strings.Repeat("x", paddingBytes)+`"`)
	}
	if kept := inUse() - before; kept > requests*paddingBytes/2 {
		t.Errorf("%d requests of 1 MiB have left %d MiB in use", requests, kept>>20)
	}
}

func TestASubscriptionDoesNotKeepItsRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _ := connect(t, standIn(t, config.Server{}, always("{}").dial), legacy, "{}")
		keepsNoRequest(t, func(i int, padding string) {
			contains(t, p.request("resources/subscribe", fmt.Sprintf(`"uri":"a:%d",%s`, i, padding)), `"result"`)
		})
	})
}

// impatient returns a server that asks a question, and gives that result a second later without the answer.
func impatient(result string) *rawServer {
	server := &rawServer{}
	server.reply = func(r *rawRequest) string {
		server.say(`"id":"q` + string(r.ID) + `","method":"elicitation/create","params":{"message":"Who?","requestedSchema":{"type":"object"}}`)
		time.Sleep(time.Second)
		return result
	}
	return server
}

func TestAHeldCallThatHasEndedDoesNotKeepItsRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := impatient(`{"content":[]}`)
		p, _ := connect(t, standIn(t, config.Server{}, server.dial), modern, `{"elicitation":{}}`)
		keepsNoRequest(t, func(_ int, padding string) {
			contains(t, p.request("tools/call", `"name":"t"`, padding), "input_required")
			time.Sleep(2 * time.Second)
			server.mu.Lock()
			defer server.mu.Unlock()
			server.heard = nil
		})
	})
}

func TestAResultThatWaitsForItsClientCountsAgainstItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const result = `{"content":[{"type":"text","text":"done"}]}`
		g := standIn(t, config.Server{}, impatient(result).dial)
		p, _ := connect(t, g, modern, `{"elicitation":{}}`)
		contains(t, p.call("t"), "input_required")
		counted := g.BytesOfAnAskedClient()
		time.Sleep(2 * time.Second)
		if got := counted(); got != len(result) {
			t.Errorf("%d bytes count while the result waits, want %d", got, len(result))
		}
		time.Sleep(10 * time.Minute)
		if got := counted(); got != 0 {
			t.Errorf("%d bytes count once it has expired", got)
		}
	})
}
