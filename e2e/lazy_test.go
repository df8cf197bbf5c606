package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
	"github.com/mcpkeep/mcpkeep/keeptest"
	"github.com/mcpkeep/mcpkeep/states"
)

func lazyLibrary(t *testing.T) (open func() *fixture) {
	subscribe := func(context.Context, *mcp.SubscribeRequest) error { return nil }
	unsubscribe := func(context.Context, *mcp.UnsubscribeRequest) error { return nil }
	server, dir := keeptest.New(mcp.NewServer(&mcp.Implementation{Name: "library"}, &mcp.ServerOptions{
		Instructions: "Be quiet.", SubscribeHandler: subscribe, UnsubscribeHandler: unsubscribe,
	})), t.TempDir()
	server.AddTextTool("ok", "fine")
	server.AddPrompt(&mcp.Prompt{Name: "p"}, nil)
	server.AddResource(&mcp.Resource{Name: "r", URI: "file:///r"}, nil)
	return func() *fixture {
		entry := config.Server{Transport: config.Custom, Lazy: true, Protocol: config.Legacy}
		return start(t, entry, stateDir(dir), func(o *mcpkeep.Options) { o.Transport = server.Transport })
	}
}

func TestALazyServersRecordAnswersForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		open := lazyLibrary(t)
		open().ready().close()
		f := open() // and no wait for it
		prompts, err := f.Prompts(t.Context(), "s")
		must(t, err)
		resources, err := f.Resources(t.Context(), "s")
		must(t, err)
		said, err := f.Describe(t.Context(), "s")
		must(t, err)
		_, err = f.Request(t.Context(), "s", "ping", nil)
		must(t, err)
		contains(t, string(said), `"library"`)
		equal(t, "what it knows", fmt.Sprint(prompts[0].Name, resources[0].URI, f.status().Instructions), "pfile:///rBe quiet.")
		equal(t, "dials", f.status().Dials, 0)
	})
}

func TestALazyServerWithASubscriberStaysUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := lazyLibrary(t)()
		_, err := f.Request(t.Context(), "s", "resources/subscribe", map[string]string{"uri": "file:///r"})
		must(t, err)
		pass(time.Hour)
		equal(t, "serving", f.status().State.Serving(), true)
		equal(t, "dials", f.status().Dials, 1)
	})
}

func TestAReleasedToolCacheServesUntilThereIsARecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, server := t.TempDir(), mcptest.New(script{})
		released := listing.Load(filepath.Join("..", "internal", "catalog", "listing", "testdata", "v2"), "0123456789abcdef")
		must(t, listing.Save(dir, statefile.Digest(statefile.Digest("s"), "", "true", statefile.Digest(), statefile.Digest()), released))
		f := inMemory(t, server, config.Server{Lazy: true}, stateDir(dir)).ready()
		equal(t, "at first", fmt.Sprint(f.remoteNames()[0], f.status().Dials), "bare0")
		pass(time.Minute)
		equal(t, "once checked", fmt.Sprint(f.remoteNames()[0], f.status().State, f.status().Dials), "echodormant1")
		equal(t, "the next program", inMemory(t, server, config.Server{Lazy: true}, stateDir(dir)).ready().remoteNames()[0], "echo")
	})
}

func TestALazyServerThatDiesAfterItsHandshakeIsNotBelievedIn(t *testing.T) {
	dir := t.TempDir()
	flapping := writeFile(t, filepath.Join(dir, "flapping"), "")
	entry, _ := child(t, script{FlapWhile: flapping})
	entry.Lazy = true
	first := start(t, entry, stateDir(dir))
	first.reaches(states.Parked)
	first.close()

	must(t, os.Remove(flapping))
	f := start(t, entry, stateDir(dir)).ready()
	equal(t, "from a record", f.Tools()[0].Cached, false)
}

func TestARecordBelongsToOneLogin(t *testing.T) {
	p := withOnlyAURL(t, "/mcp", settings{Points: true}).login()
	p.entry.Lazy = true
	p.start().proven().close()
	equal(t, "dials under the same login", p.start().ready().status().Dials, 0)
	equal(t, "dials under another", p.login().start().ready().status().Dials, 1)
}
