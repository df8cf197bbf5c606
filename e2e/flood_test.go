package e2e

import (
	"context"
	"log/slog"
	"math"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/states"
)

type stuckHandler struct{ wait func() }

func (h stuckHandler) Enabled(context.Context, slog.Level) bool { return true }
func (h stuckHandler) WithAttrs([]slog.Attr) slog.Handler       { return h }
func (h stuckHandler) WithGroup(string) slog.Handler            { return h }

func (h stuckHandler) Handle(context.Context, slog.Record) error {
	h.wait()
	return nil
}

// liveHeapMiB takes the least of a few looks, since each also counts the garbage that was made during it.
func liveHeapMiB() int {
	least := math.MaxInt
	for range 3 {
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		least = min(least, int(stats.HeapAlloc>>20))
	}
	return least
}

// Each flood is of 64 MiB, or of 5,000 small messages, and no function of the host's returns meanwhile.
func TestNoFloodFillsTheHostsMemory(t *testing.T) {
	const (
		notice    = `{"jsonrpc":"2.0","method":"notifications/`
		request   = `{"jsonrpc":"2.0","id":NUMBER,"method":`
		logLine   = notice + `message","params":{"level":"error","data":"PADDING"}}`
		progress  = notice + `progress","params":{"progressToken":TOKEN,"progress":NUMBER,"message":"PADDING"}}`
		update    = notice + `resources/updated","params":{"uri":"test://NUMBER/PADDING"}}`
		ping      = request + `"ping","params":{"padding":"PADDING"}}`
		question  = request + `"elicitation/create","params":{"message":"PADDING"}}`
		sampling  = request + `"sampling/createMessage","params":{"messages":[],"systemPrompt":"PADDING"}}`
		straggler = `{"jsonrpc":"2.0","id":1,"result":{"padding":"PADDING"}}`
	)
	of := func(line string, bytes int) outburst {
		return outburst{Line: line, Padding: bytes, Times: min(64<<20/bytes, 5000)}
	}
	for name, flood := range map[string]outburst{
		"log messages": of(logLine, 4<<10), "large log messages": of(logLine, 1<<20),
		"progress": of(progress, 60<<10), "updates": of(update, 60<<10), "stray responses": of(straggler, 1<<20),
		"changes of tools": of(notice+`tools/list_changed"}`, 1),
		"pings":            of(ping, 1), "large pings": of(ping, 512<<10),
		"questions": of(question, 1), "large questions": of(question, 512<<10), "sampling": of(sampling, 512<<10),
	} {
		t.Run(name, func(t *testing.T) {
			unstuck := make(chan struct{})
			unstick := sync.OnceFunc(func() { close(unstuck) })
			defer unstick()
			wait := func() { <-unstuck }
			f := start(t, outspokenChild(false), func(o *mcpkeep.Options) {
				o.Logger = slog.New(stuckHandler{wait})
				o.OnNotification = func(mcpkeep.Notification) { wait() }
				o.OnTransition = func(mcpkeep.Transition) { wait() }
				o.Elicit = func(context.Context, string, *mcp.ElicitParams) (*mcp.ElicitResult, error) {
					wait()
					return &mcp.ElicitResult{Action: "decline"}, nil
				}
				o.Sample = func(context.Context, mcpkeep.SamplingRequest) (*mcp.CreateMessageWithToolsResult, error) {
					wait()
					return nil, context.Canceled
				}
			}).ready()
			heapBefore, goroutinesBefore := liveHeapMiB(), runtime.NumGoroutine()
			// The child goes on not reading, so that our answers have nowhere to go.
			flood.Sleep = 300 * time.Millisecond
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			var call sync.WaitGroup
			call.Go(func() {
				_, err := f.CallRemote(ctx, "s", "say", flood,
					mcpkeep.WithProgress(func(*mcp.ProgressNotificationParams) { wait() }))
				equal(t, "the flooding call's error", err, nil)
			})
			growth, goroutines := 0, 0
			for f.saw(states.CallServed) == 0 && !t.Failed() {
				growth = max(growth, liveHeapMiB()-heapBefore)
				goroutines = max(goroutines, runtime.NumGoroutine()-goroutinesBefore)
				time.Sleep(100 * time.Millisecond)
			}
			unstick()
			call.Wait()
			t.Logf("%d MiB, %d goroutines", growth, goroutines)
			if growth > 48 || goroutines > 600 {
				t.Errorf("the host grew by %d MiB and %d goroutines", growth, goroutines)
			}
			equal(t, "the next call", f.text("say", nil), "done")
			equal(t, "dials", f.status().Dials, 1)
		})
	}
}
