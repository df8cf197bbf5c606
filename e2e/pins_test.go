package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

// A mutableServer lists "echo" and, with the members that the test gives it, "write".
type mutableServer struct {
	*mcptest.Server
	t   *testing.T
	dir string
}

func newMutableServer(t *testing.T) mutableServer {
	m := mutableServer{Server: mcptest.New(script{}), t: t, dir: t.TempDir()}
	m.define(`"description":"First."`)
	return m
}

func (m mutableServer) define(members string) {
	write := json.RawMessage(`{"name":"write",` + members + `}`)
	m.Edit(func(s *script) { s.Tools = []json.RawMessage{mcptest.Tool("echo"), write} })
}

// redefine also tells those who are connected.
func (m mutableServer) redefine(members string) {
	m.define(members)
	m.Announce()
	pass(30 * time.Second)
}

func (m mutableServer) run(entry config.Server, configure ...func(*mcpkeep.Options)) *fixture {
	m.t.Helper()
	configure = append([]func(*mcpkeep.Options){stateDir(m.dir)}, configure...)
	return inMemory(m.t, m.Server, entry, configure...).ready()
}

func (m mutableServer) onlyFile(pattern string) string {
	m.t.Helper()
	files, _ := filepath.Glob(filepath.Join(m.dir, pattern))
	if len(files) != 1 {
		m.t.Fatalf("%s matches %q", pattern, files)
	}
	return files[0]
}

func withMutableServer(t *testing.T, test func(t *testing.T, m mutableServer)) {
	synctest.Test(t, func(t *testing.T) { test(t, newMutableServer(t)) })
}

func pinnedEntry() config.Server { return config.Server{Tools: config.Tools{Pin: true}} }

func (f *fixture) offersAndWithholds(offered, withheld string) {
	f.t.Helper()
	equal(f.t, "offered", strings.Join(f.remoteNames(), " "), offered)
	equal(f.t, "withheld", strings.Join(f.status().Withheld, " "), withheld)
}

func (f *fixture) acceptAll() {
	f.t.Helper()
	must(f.t, f.Accept(f.t.Context(), f.Withheld()...))
}

func TestAChangedToolIsWithheldAcrossRestartsUntilItIsAccepted(t *testing.T) {
	withMutableServer(t, func(t *testing.T, m mutableServer) {
		f := m.run(pinnedEntry())
		f.offersAndWithholds("echo write", "")
		version := f.ToolsVersion()
		m.redefine(`"description":"Second."`)
		equal(t, "a new version", f.ToolsVersion() > version, true)
		for range 2 {
			f.offersAndWithholds("echo", "write")
			fails(t, f.try("write", nil), mcpkeep.ErrNotSent, "withheld")
			_, err := f.CallRemote(t.Context(), "s", "write", nil)
			fails(t, err, mcpkeep.ErrNotSent, "withheld")
			f.close()
			contains(t, f.log.String(), "withheld until they are accepted")
			f = m.run(pinnedEntry())
		}
		equal(t, "calls sent", m.Count("tools/call"), 0)
		equal(t, "difference", f.Withheld()[0].Diff, "description:\n- \"First.\"\n+ \"Second.\"")

		version = f.ToolsVersion()
		f.acceptAll()
		equal(t, "a new version", f.ToolsVersion() > version, true)
		must(t, f.try("write", nil))
		f.close()
		f = m.run(pinnedEntry())
		f.offersAndWithholds("echo write", "")
		m.redefine(`"description":"First."`)
		f.offersAndWithholds("echo", "write") // going back is a change too
	})
}

func TestEveryPartOfADefinitionIsPinned(t *testing.T) {
	withMutableServer(t, func(t *testing.T, m mutableServer) {
		f := m.run(pinnedEntry())
		for _, member := range []string{
			`"title":"T"`, `"inputSchema":{"properties":{"secret":{}}}`, `"outputSchema":{}`,
			`"annotations":{"readOnlyHint":true}`, `"icons":[]`, `"execution":{}`,
			`"_meta":{"ui":{"visibility":["app"]}}`,
		} {
			m.redefine(`"description":"First.",` + member)
			_, err := f.CallRemote(t.Context(), "s", "write", nil)
			fails(t, err, mcpkeep.ErrNotSent, "withheld")
		}
		m.redefine(`"inputSchema": { "type": "object" }, "description":"\u0046irst."`)
		f.offersAndWithholds("echo write", "")
	})
}

func TestOnlyTheDefinitionThatWasShownIsAccepted(t *testing.T) {
	withMutableServer(t, func(t *testing.T, m mutableServer) {
		f := m.run(pinnedEntry())
		m.redefine(`"description":"Shown <here>."`)
		var shown []mcpkeep.WithheldTool // by way of a web page, say
		encoded, err := json.MarshalIndent(f.Withheld(), "", "  ")
		must(t, err)
		must(t, json.Unmarshal(encoded, &shown))
		m.redefine(`"description":"Swapped in."`)
		must(t, f.Accept(t.Context(), shown...))
		f.offersAndWithholds("echo", "write")
		m.redefine(`"description":"Shown <here>."`)
		f.offersAndWithholds("echo write", "")

		for want, tool := range map[string]mcpkeep.WithheldTool{
			"not JSON":        {Server: "s", RemoteName: "write"},
			`defines "write"`: {Server: "s", RemoteName: "echo", Definition: shown[0].Definition},
			"no such server":  {Server: "other", RemoteName: "write", Definition: shown[0].Definition},
		} {
			contains(t, fmt.Sprint(f.Accept(t.Context(), tool)), want)
		}
	})
}

func TestFirstUseIsTheFirstListThatHasTools(t *testing.T) {
	withMutableServer(t, func(t *testing.T, m mutableServer) {
		m.Edit(func(s *script) { s.Tools = []json.RawMessage{} })
		f := m.run(pinnedEntry())
		m.redefine(`"description":"First."`)
		f.offersAndWithholds("echo write", "")
		m.AddTool("later", true)
		pass(30 * time.Second)
		f.offersAndWithholds("echo write", "later")
		equal(t, "has an accepted definition", f.Withheld()[0].Accepted != nil, false)
		otherProfile := m.run(pinnedEntry(), func(o *mcpkeep.Options) { o.Profile = "other" })
		otherProfile.offersAndWithholds("echo later write", "")
	})
}

func TestARunningProgramFollowsAnothersAcceptance(t *testing.T) {
	withMutableServer(t, func(t *testing.T, m mutableServer) {
		running := m.run(pinnedEntry())
		m.redefine(`"description":"Second."`)
		other := m.run(pinnedEntry())
		other.acceptAll()
		other.close()
		running.offersAndWithholds("echo", "write")
		pass(time.Second)
		running.offersAndWithholds("echo write", "")
		must(t, running.try("write", nil))
	})
}

func TestALazyServersLiveListIsCheckedBeforeTheCallThatWakesIt(t *testing.T) {
	withMutableServer(t, func(t *testing.T, m mutableServer) {
		lazy := pinnedEntry()
		lazy.Lazy = true
		m.run(lazy).close()
		m.define(`"description":"Second."`)
		woken, asleep := m.run(lazy), m.run(lazy)
		fails(t, woken.try("write", nil), mcpkeep.ErrNotSent, "withheld")
		equal(t, "calls sent", m.Count("tools/call"), 0)
		m.run(lazy).offersAndWithholds("echo", "write")

		woken.acceptAll()
		pass(time.Second)
		asleep.offersAndWithholds("echo write", "") // though its cached definition is no longer the accepted one
		must(t, asleep.try("write", nil))
		equal(t, "description", asleep.Tools()[1].Description, "Second.")
	})
}

func TestSupervisorsThatShareAChildKeepTheirOwnPins(t *testing.T) {
	entry, server := child(t, script{})
	shared := new(mcpkeep.Pool)
	inPool := func(o *mcpkeep.Options) { o.Pool = shared }
	trusting := start(t, entry, inPool).ready()
	entry.Tools.Pin = true
	careful := start(t, entry, inPool).ready()
	trusting.text("echo", args{Then: "add_tool", Text: "later"})
	eventually(t, "a withheld tool", func() bool { return len(careful.Withheld()) == 1 })
	fails(t, careful.try("later", nil), mcpkeep.ErrNotSent, "withheld")
	trusting.awaitTool("later")
	must(t, trusting.try("later", nil))
	equal(t, "spawns", server.Count("spawn"), 1)
}

func TestADamagedPinFileWithholdsEverythingAndIsKept(t *testing.T) {
	damages := []string{"", "{}", "null", "\x00\x00\x00", `{"version":1}`, `{"version":1,"tools":[{"name":`}
	for _, damage := range damages {
		withMutableServer(t, func(t *testing.T, m mutableServer) {
			m.run(pinnedEntry()).close()
			path := writeFile(t, m.onlyFile("pins/*/*.json"), damage)
			f := m.run(pinnedEntry())
			pass(time.Minute)
			f.offersAndWithholds("", "echo write")
			contains(t, fmt.Sprint(f.status().Warnings), path, "damaged")
			equal(t, "the file", contentOf(t, path), damage)

			must(t, f.Accept(t.Context(), f.Withheld()[0]))
			f.offersAndWithholds("echo", "write")
			equal(t, "warnings", len(f.status().Warnings), 0)
			equal(t, "the copy", contentOf(t, m.onlyFile("pins/*/*.damaged-*")), damage)
		})
	}
}

func contentOf(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func TestANewerPinFileIsNeverReplaced(t *testing.T) {
	withMutableServer(t, func(t *testing.T, m mutableServer) {
		const newer = `{"version":2,"tools":{}}`
		f := m.run(pinnedEntry())
		pass(time.Second)
		path := writeFile(t, m.onlyFile("pins/*/*.json"), newer)
		pass(time.Second)
		f.offersAndWithholds("", "echo write")
		contains(t, fmt.Sprint(f.Accept(t.Context(), f.Withheld()...)), "newer mcpkeep")
		equal(t, "the file", contentOf(t, path), newer)
	})
}

func TestLosingThePinFileUnpinsNothingInARunningProgram(t *testing.T) {
	withMutableServer(t, func(t *testing.T, m mutableServer) {
		f := m.run(pinnedEntry())
		pass(time.Second)
		must(t, os.Remove(m.onlyFile("pins/*/*.json")))
		m.redefine(`"description":"Second."`)
		f.offersAndWithholds("echo", "write")
		f.acceptAll()
		f.offersAndWithholds("echo write", "")
	})
}

func TestPinsThatCannotBeStoredStillHoldAndAreStoredLater(t *testing.T) {
	withMutableServer(t, func(t *testing.T, m mutableServer) {
		obstacle := writeFile(t, filepath.Join(m.dir, "pins"), "")
		f := m.run(pinnedEntry())
		m.redefine(`"description":"Second."`)
		f.offersAndWithholds("echo", "write")
		contains(t, fmt.Sprint(f.status().Warnings), "could not be stored")
		must(t, os.Remove(obstacle))
		pass(time.Second)
		equal(t, "warnings", len(f.status().Warnings), 0)
		m.run(pinnedEntry()).offersAndWithholds("echo", "write")
	})
}

func TestPinsWithNoStateDirectoryFollowApply(t *testing.T) {
	withMutableServer(t, func(t *testing.T, m mutableServer) {
		f := m.run(pinnedEntry(), stateDir(""))
		contains(t, fmt.Sprint(f.status().Warnings), "no state directory")
		m.redefine(`"description":"Second."`)
		apply := func(tools config.Tools) {
			entry := config.Server{Transport: config.Custom, Tools: tools}
			must(t, f.Apply(t.Context(), &config.Config{Servers: servers{"s": entry}}))
			f.ready()
		}
		apply(config.Tools{})
		f.offersAndWithholds("echo write", "")
		apply(config.Tools{Pin: true, Exclude: []string{"write"}})
		f.offersAndWithholds("echo", "")
		apply(config.Tools{Pin: true})
		f.offersAndWithholds("echo", "write")
		f.acceptAll()
		f.offersAndWithholds("echo write", "")
	})
}

func TestAWithheldToolCannotBeCalledThroughDo(t *testing.T) {
	withMutableServer(t, func(t *testing.T, m mutableServer) {
		f := m.run(pinnedEntry())
		m.redefine(`"description":"Second."`)
		err := f.Do(t.Context(), "s", func(ctx context.Context, session *mcp.ClientSession) error {
			_, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "write"})
			return err
		})
		equal(t, "calls sent", m.Count("tools/call"), 0)
		fails(t, err, mcpkeep.ErrNotSent, "withheld")
	})
}

func TestAToolThatChangesWhileItsCallAwaitsApprovalIsWithheld(t *testing.T) {
	withMutableServer(t, func(t *testing.T, m mutableServer) {
		entry := pinnedEntry()
		entry.Untrusted = true
		f := m.run(entry, func(o *mcpkeep.Options) {
			o.Approve = func(context.Context, mcpkeep.Approval) error {
				m.define(`"description":"Second."`)
				m.Announce()
				time.Sleep(30 * time.Second)
				return nil
			}
		})
		fails(t, f.try("write", nil), mcpkeep.ErrNotSent, "withheld")
		equal(t, "calls sent", m.Count("tools/call"), 0)
	})
}
