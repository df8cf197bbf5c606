package e2e

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
	"github.com/mcpkeep/mcpkeep/states"
)

// watched returns an entry that watches a file, and a function that saves the file and lets that be noticed.
func watched(t *testing.T, entry config.Server) (_ config.Server, save func()) {
	code, text := writeFile(t, filepath.Join(t.TempDir(), "code"), ""), ""
	entry.Watch = []string{code}
	return entry, func() {
		synctest.Wait()
		text += "x"
		writeFile(t, code, text)
		time.Sleep(time.Second)
		synctest.Wait()
	}
}

func TestAWatchRestartsOnceAfterTheCallsUnderWay(t *testing.T) {
	for _, length := range []time.Duration{10 * time.Second, 2 * time.Minute} { // the second outlasts the drain
		synctest.Test(t, func(t *testing.T) {
			entry, save := watched(t, config.Server{})
			f := inMemory(t, mcptest.New(script{}), entry).proven()
			slow := make(chan error)
			go func() { slow <- f.try("write", mcptest.Args{Sleep: length}) }()
			save()
			save()
			equal(t, "connections while a call runs", f.saw(states.DialOK), 1)
			must(t, f.try("echo", nil))
			equal(t, "the new call went to the new server", f.saw(states.DialOK) == 2, length < time.Minute)
			must(t, <-slow)
			time.Sleep(time.Minute)
			equal(t, "connections", f.saw(states.DialOK), 2)
		})
	}
}

func TestAWatchLeavesADormantServerAsleep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		entry, save := watched(t, config.Server{IdleTimeout: time.Second})
		f := inMemory(t, mcptest.New(script{}), entry).proven()
		time.Sleep(time.Minute)
		save()
		equal(t, "state", f.status().State, states.Dormant)
		equal(t, "connections", f.saw(states.DialOK), 1)
	})
}

func TestAWatchRestartsEachInstance(t *testing.T) {
	entry, save := watched(t, perConversation)
	withNotebook(t, entry, func(t *testing.T, n *notebook) {
		for range 2 {
			n.note(&mcpkeep.Conversation{}, "a")
		}
		before := n.dials.Load()
		save()
		equal(t, "instances", before, 3)
		equal(t, "dials", n.dials.Load(), 6)
	})
}

func TestAFixWakesAParkedChildAndItsNewToolsAreListed(t *testing.T) {
	dir := t.TempDir()
	entry, _ := child(t, script{ToolsFile: filepath.Join(dir, "src", "tools.json")})
	entry.Cwd, entry.Watch = filepath.Join(dir, "src"), []string{"**/*.json"}
	entry.Retry = config.Retry{ProbeDelay: time.Hour}
	f := start(t, entry)
	f.reaches(states.Parked)
	must(t, os.Mkdir(entry.Cwd, 0o700))
	for _, tool := range []string{"first", "second"} {
		writeFile(t, filepath.Join(entry.Cwd, "tools.json"), "["+string(mcptest.Tool(tool))+"]")
		f.awaitTool(tool)
	}
}

func TestAWatchIsNotLostInAPool(t *testing.T) {
	entry, _ := child(t, script{})
	pool := &mcpkeep.Pool{}
	pooled := func(o *mcpkeep.Options) { o.Pool = pool }
	plain := start(t, entry, pooled).ready()
	entry.Watch = []string{t.TempDir()}
	f := start(t, entry, pooled).ready()
	writeFile(t, filepath.Join(entry.Watch[0], "code"), "")
	f.awaitEvent(states.FilesChanged)
	equal(t, "restarts of the entry with no watch", plain.saw(states.FilesChanged), 0)
}
