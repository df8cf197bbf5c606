package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

func TestAToolKeepsItsMetaIconsAndExecutionEvenInTheCache(t *testing.T) {
	const (
		meta      = `{"id":9007199254740993}`
		icons     = `[{"src":"data:image/png;base64,iVBORw0KGgo="}]`
		execution = `{"taskSupport":"optional"}`
	)
	withMutableServer(t, func(t *testing.T, m mutableServer) {
		m.define(`"_meta":` + meta + `,"icons":` + icons + `,"execution":` + execution)
		for _, cached := range []bool{false, true} {
			f := m.run(config.Server{Lazy: true})
			tool := f.Tools()[1]
			equal(t, "cached", tool.Cached, cached)
			equal(t, "_meta", string(tool.Meta), meta)
			equal(t, "icons", string(tool.Icons), icons)
			equal(t, "execution", string(tool.Execution), execution)
			f.close()
		}
	})
}

func TestAToolForAnAppIsOutOfTheModelsReach(t *testing.T) {
	withMutableServer(t, func(t *testing.T, m mutableServer) {
		named := m.run(config.Server{}) // it has given the tool a name before the tool is reserved
		m.redefine(`"_meta":{"ui":{"visibility":["app"]}}`)
		for _, f := range []*fixture{named, m.run(config.Server{})} {
			equal(t, "tools", fmt.Sprint(f.remoteNames()), "[echo]")
			fails(t, f.try("write", nil), mcpkeep.ErrNotSent, "unknown_tool")
			_, err := f.CallRemote(t.Context(), "s", "write", nil)
			must(t, err)
		}
	})
}

func TestAToolForAnAppIsDescribedLikeAnyOther(t *testing.T) {
	withMutableServer(t, func(t *testing.T, m mutableServer) {
		m.define(`"annotations":{"readOnlyHint":true},"_meta":{"ui":{"visibility":["app"]}}`)
		describe := func(f *fixture) (described string) {
			for _, tool := range f.AppTools("s") {
				described += fmt.Sprintf("%s read-only=%t parallel=%t cached=%t",
					tool.RemoteName, tool.ReadOnly, tool.Parallel, tool.Cached)
			}
			f.close()
			return described
		}
		entry := config.Server{Lazy: true, ParallelCalls: true}
		equal(t, "live", describe(m.run(entry)), "write read-only=true parallel=true cached=false")
		equal(t, "from the cache", describe(m.run(entry)), "write read-only=false parallel=true cached=true")
	})
}

func TestAToolWithPHPsEmptyObjectsIsListedAndCallable(t *testing.T) {
	withMutableServer(t, func(t *testing.T, m mutableServer) {
		for _, members := range []string{
			`"inputSchema":{"type":"object","properties":[]}`,
			`"inputSchema":{"type":"object","properties":[],"required":{}},"annotations":[],"_meta":[]`,
			`"inputSchema":{"type":"object","properties":null,"required":null},"outputSchema":[]`,
			`"inputSchema":[]`,
		} {
			m.define(members)
			f := m.run(config.Server{})
			equal(t, members, f.text("write", args{Text: "hi"}), "hi")
			schema, _ := f.Tools()[1].PortableSchema()
			contains(t, string(schema), `"properties":{}`)
			f.close()
		}
	})
}

func TestChangedSpansRestarts(t *testing.T) {
	withMutableServer(t, func(t *testing.T, m mutableServer) {
		changedInANewRun := func() string {
			f := m.run(config.Server{})
			defer f.close()
			return fmt.Sprint(f.Tools()[0].Changed, f.Tools()[1].Changed)
		}
		equal(t, "at first", changedInANewRun(), "false false")
		m.define(`"description":"Second."`)
		equal(t, "after a change", changedInANewRun(), "false true")
		equal(t, "after none", changedInANewRun(), "false false")

		m.Edit(func(s *script) { s.Tools = s.Tools[:1] })
		m.run(config.Server{}).close()
		m.define(`"description":"Third."`)
		equal(t, "after a run without the tool", changedInANewRun(), "false true")

		writeFile(t, m.onlyFile("seen/*/*.json"), `{"version":1,"tools":{"write":"00"}}`)
		equal(t, "with a damaged file", changedInANewRun(), "false false")
	})
}

func TestAnOldCacheIsNoChange(t *testing.T) {
	withMutableServer(t, func(t *testing.T, m mutableServer) {
		m.run(config.Server{Lazy: true}).close()
		m.define(`"description":"Second."`)
		m.run(config.Server{}).close()
		f := m.run(config.Server{Lazy: true})
		equal(t, "while cached", f.Tools()[1].Changed, false)
		must(t, f.try("write", nil))
		equal(t, "once live", f.Tools()[1].Changed, false)
	})
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestWhatIsKeptOfRemovedServersIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tools := make([]json.RawMessage, 200)
		for i := range tools {
			tools[i] = mcptest.Tool(fmt.Sprint("t", i))
		}
		f := startAll(t, nil, func(o *mcpkeep.Options) {
			o.Logger = nil
			o.Transport = func(context.Context, string) (mcp.Transport, error) {
				return mcptest.New(script{Tools: tools}).InMemory(), nil
			}
		})
		next := 0
		replace := func(times int) int64 {
			for range times {
				next++
				cfg := &config.Config{Servers: servers{fmt.Sprint("s", next): {Transport: config.Custom}}}
				must(t, f.Apply(t.Context(), cfg))
				f.ready()
			}
			synctest.Wait()
			return liveHeap()
		}
		const more, allowedForEach = 100, 8 << 10 // the names of one take over 30 KiB
		before := replace(20)
		if growth := replace(more) - before; growth > more*allowedForEach {
			t.Errorf("each removed server keeps %d bytes", growth/more)
		}
		_, err := f.Call(t.Context(), fmt.Sprintf("mcp__s%d__t0", next-1), nil)
		fails(t, err, mcpkeep.ErrNotSent, "removed")
		_, err = f.Call(t.Context(), "mcp__s1__t0", nil)
		fails(t, err, mcpkeep.ErrNotSent, "unknown_tool")
	})
}

func TestAToolForAnAppHasNoTagCharacters(t *testing.T) {
	withMutableServer(t, func(t *testing.T, m mutableServer) {
		m.define(`"title":"Write` + "\U000E0068\U000E0069" + `","_meta":{"ui":{"visibility":["app"]}}`)
		equal(t, "title", m.run(config.Server{}).AppTools("s")[0].Title, "Write")
	})
}
