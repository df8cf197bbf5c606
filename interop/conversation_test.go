//go:build interop && unix

package interop_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/render"
)

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never saw %s", what)
		}
	}
}

func killChild(t *testing.T, sup *mcpkeep.Supervisor) {
	t.Helper()
	before := sup.Status()[0]
	if before.PID <= 1 {
		t.Fatalf("there is no child: %+v", before)
	}
	must(t, syscall.Kill(before.PID, syscall.SIGKILL))
	await(t, "a new dial", func() bool { return sup.Status()[0].Dials > before.Dials })
}

// onEveryTransport runs a test on server-everything, with a function that kills it and sees it restart.
func onEveryTransport(t *testing.T, opts *mcpkeep.Options, test func(*testing.T, *mcpkeep.Supervisor, func())) {
	for _, transport := range []string{"stdio", "streamableHttp", "sse"} {
		t.Run(transport, func(t *testing.T) {
			entry, restart := everything(t, transport)
			sup := supervise(t, entry, opts)
			if restart == nil {
				restart = func() { killChild(t, sup) }
			}
			test(t, sup, restart)
		})
	}
}

// callOnce returns the text that a model would get.
func callOnce(ctx context.Context, sup *mcpkeep.Supervisor, tool, arguments string) (string, error) {
	result, err := sup.CallRemote(ctx, "s", tool, json.RawMessage(arguments))
	text, _ := render.Renderer{}.Text(result, err)
	return text, err
}

func callLater(ctx context.Context, sup *mcpkeep.Supervisor, tool, arguments string) func() (string, error) {
	var text string
	var err error
	var call sync.WaitGroup
	call.Go(func() { text, err = callOnce(ctx, sup, tool, arguments) })
	return func() (string, error) {
		call.Wait()
		return text, err
	}
}

func folderWith(t *testing.T, text string) string {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	dir = filepath.Join(dir, "my files")
	must(t, os.Mkdir(dir, 0o700))
	must(t, os.WriteFile(filepath.Join(dir, "note"), []byte(text), 0o600))
	return dir
}

func TestFilesystemWorksInItsRootsAcrossAKill(t *testing.T) {
	first, second := folderWith(t, "the first note"), folderWith(t, "the second note")
	entry := npm(t, "filesystem")
	entry.Roots = []string{first}
	sup := supervise(t, entry, nil)
	read := func(dir, want string) {
		t.Helper()
		text, _ := callOnce(t.Context(), sup, "read_text_file", fmt.Sprintf(`{"path":%q}`, dir+"/note"))
		if !strings.Contains(text, want) {
			t.Errorf("no %q in %s", want, text)
		}
	}
	read(first, "the first note")
	read(second, "Access denied")
	killChild(t, sup)
	read(first, render.StateLostNotice+"\nthe first note")

	must(t, sup.SetRoots(t.Context(), "s", &mcp.Root{URI: "file://" + strings.ReplaceAll(second, " ", "%20")}))
	read(second, "the second note")
	read(first, "Access denied")
	killChild(t, sup)
	read(second, "the second note")
	read(first, "Access denied")
}

func TestSubscriptionAndRestartNoticeAcrossAKill(t *testing.T) {
	const uri = "demo://resource/dynamic/text/1"
	onEveryTransport(t, nil, func(t *testing.T, sup *mcpkeep.Supervisor, restart func()) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		updates, err := sup.Subscribe(ctx, "s", uri)
		must(t, err)
		awaitUpdate := func(missed bool) {
			t.Helper()
			for n := range updates {
				if n.URI == uri && n.Missed == missed {
					return
				}
			}
			t.Fatalf("no update with Missed %t\n%s", missed, sup.Trace("s"))
		}
		startUpdates := func(isRestarted bool) {
			t.Helper()
			text, err := callOnce(ctx, sup, "toggle-subscriber-updates", `{}`)
			must(t, err)
			if strings.HasPrefix(text, render.StateLostNotice) != isRestarted || !strings.Contains(text, "Started") {
				t.Errorf("restarted %t, but the model reads %q", isRestarted, text)
			}
			awaitUpdate(false)
		}
		startUpdates(false)
		restart()
		awaitUpdate(true) // with no call to prompt it
		startUpdates(true)
	})
}

func TestTaskOfTheReferenceServer(t *testing.T) {
	const tool = "simulate-research-query"
	opts := &mcpkeep.Options{
		Elicit: func(context.Context, string, *mcp.ElicitParams) (*mcp.ElicitResult, error) {
			return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"interpretation": "snake"}}, nil
		},
	}
	onEveryTransport(t, opts, func(t *testing.T, sup *mcpkeep.Supervisor, restart func()) {
		expect(t, sup, "simulate_research_query", `{"topic":"python","ambiguous":true}`, "Report: python (snake)")

		// It keeps its tasks in memory.
		outcome := callLater(t.Context(), sup, tool, `{"topic":"go"}`)
		await(t, "the task's second stage", func() bool {
			tasks, err := sup.Request(t.Context(), "s", "tasks/list", nil)
			must(t, err)
			return strings.Contains(string(tasks), "Analyzing")
		})
		restart()
		_, err := outcome()
		detail, _ := errors.AsType[*mcpkeep.Error](err)
		if !errors.Is(err, mcpkeep.ErrOutcomeUnknown) || detail.Cause != "task_lost" {
			t.Errorf("a forgotten task gave %v\n%s", err, sup.Trace("s"))
		}
	})
}

// beginStoredTask starts a task on task-server.mjs, and returns once it is being polled.
func beginStoredTask(ctx context.Context, t *testing.T) storedTask {
	task := storedTask{t: t, dir: t.TempDir()}
	task.sup = supervise(t, config.Server{Command: "node", Args: []string{"task-server.mjs", task.dir}}, nil)
	task.outcome = callLater(ctx, task.sup, "build", `{}`)
	task.awaitPolls()
	return task
}

type storedTask struct {
	t       *testing.T
	dir     string
	sup     *mcpkeep.Supervisor
	outcome func() (string, error)
}

func (s storedTask) count(event string) int {
	journal, _ := os.ReadFile(filepath.Join(s.dir, "journal"))
	return strings.Count(string(journal), event+"\n")
}

func (s storedTask) awaitPolls() {
	await(s.t, "polls", func() bool { return s.count(fmt.Sprint("asked of ", s.sup.Status()[0].PID)) > 2 })
}

func TestStoredTaskOutlivesAKill(t *testing.T) {
	task := beginStoredTask(t.Context(), t)
	killChild(t, task.sup)
	task.awaitPolls()
	must(t, os.WriteFile(filepath.Join(task.dir, "result.new"), []byte("built"), 0o600))
	must(t, os.Rename(filepath.Join(task.dir, "result.new"), filepath.Join(task.dir, "result")))
	text, err := task.outcome()
	must(t, err)
	if text != "built" || task.count("started") != 1 {
		t.Errorf("%q, after %d starts", text, task.count("started"))
	}
}

func TestStoredTaskIsCancelledAfterAKill(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	task := beginStoredTask(ctx, t)
	killChild(t, task.sup)
	cancel()
	if _, err := task.outcome(); !errors.Is(err, mcpkeep.ErrOutcomeUnknown) {
		t.Errorf("giving up gave %v", err)
	}
	await(t, "the cancellation", func() bool { return task.count("cancelled") == 1 })
}

func TestErrorThatAsksForAVisit(t *testing.T) {
	sup := supervise(t, npm(t, "everything"), &mcpkeep.Options{
		Elicit: func(context.Context, string, *mcp.ElicitParams) (*mcp.ElicitResult, error) {
			return &mcp.ElicitResult{Action: "decline"}, nil
		},
	})
	await(t, "the tool", func() bool { return strings.Contains(fmt.Sprint(sup.Tools()), "trigger-url-elicitation") })
	text, _ := callOnce(t.Context(), sup, "trigger-url-elicitation", `{"url":"http://127.0.0.1/","errorPath":true}`)
	if !strings.Contains(text, "\nhttps://modelcontextprotocol.io Open this link") {
		t.Errorf("the model reads %q", text)
	}
}
