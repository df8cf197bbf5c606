//go:build unix

package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

// project makes a folder whose config has one pinned server, db, and returns the config's path.
func (u user) project(folder, description string) string {
	script := mcptest.Script{ToolsFile: filepath.Join(u.dir, folder, "tools.json")}
	u.write(folder+"/tools.json", `[{"name":"echo","description":"`+description+`"}]`)
	u.write(folder+"/mcpkeep.yaml", "mcp_servers:\n  db: {"+launch(script)+", tools: {pin: true}}\n")
	return folder + "/mcpkeep.yaml"
}

func (u user) offered(config string) []mcpkeep.Tool {
	u.t.Helper()
	out, _ := u.run(0, "tools", "--json", "-c", config, "--state-dir", "state")
	return decode[[]mcpkeep.Tool](u.t, out)
}

func (u user) offers(config string, want bool) {
	u.t.Helper()
	if tools := u.offered(config); (len(tools) == 1) != want {
		u.t.Errorf("%s should offer its tool: %t, but has %+v", config, want, tools)
	}
}

func TestProjectsKeepTheirOwnPinsAndDefinitions(t *testing.T) {
	u := newUser(t)
	a, b := u.project("a", "A."), u.project("b", "B.")
	for _, config := range []string{a, b, a} {
		if tools := u.offered(config); len(tools) != 1 || tools[0].Changed {
			t.Errorf("%s: %+v", config, tools)
		}
	}
	u.feed("y\n", 0, "accept", "-c", u.project("b", "New."), "--state-dir", "state")
	u.offers(a, true)
	u.offers(u.project("a", "New."), false)
	must(t, os.Symlink("a", filepath.Join(u.dir, "link")))
	u.offers("link/mcpkeep.yaml", false)
}

func TestEveryProjectInheritsTheFirstReleasesPins(t *testing.T) {
	u := newUser(t)
	released := filepath.Join("state", "pins", statefile.Name("default"), statefile.Name("db")+".json")
	u.write(released, `{"version":1,"tools":[
{"name":"echo","description":"Old.","inputSchema":{"type":"object"}}
],"earlier":{}}`)
	u.offers(u.project("a", "New."), false)
	u.feed("y\n", 0, "accept", "-c", "a/mcpkeep.yaml", "--state-dir", "state")
	u.offers(u.project("a", "New."), true)
	u.offers(u.project("a", "Old."), false)
	u.offers(u.project("b", "New."), false)
	u.offers(u.project("b", "Old."), true)
	u.write(released, "{")
	u.offers(u.project("c", "Old."), false)
}

func TestAFullDiskIsSaidAndLeavesNoPartOfAFile(t *testing.T) {
	u := newUser(t)
	config := u.project("a", strings.Repeat("Long. ", 1000))
	cmd := u.command("tools", "-c", config, "--state-dir", "state")
	cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `ulimit -f 1; exec "$@"`, "sh"}, cmd.Args...)
	output, _ := cmd.CombinedOutput()
	contains(t, string(output), `server "db": its tools are not pinned`, "file too large")
	if cmd.ProcessState.ExitCode() != 1 {
		t.Error(cmd.ProcessState)
	}
	must(t, filepath.WalkDir(filepath.Join(u.dir, "state", "pins"), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && filepath.Ext(path) != ".lock" && entry.Name() != "project" {
			t.Error("left: ", path)
		}
		return err
	}))
}

func TestACommandSweepsOldFiles(t *testing.T) {
	u := newUser(t)
	log := filepath.Join("state", "logs", statefile.Name("gone")+".log")
	u.write(log, "old\n")
	must(t, os.Chtimes(filepath.Join(u.dir, log), time.Time{}, time.Now().AddDate(0, 0, -400)))
	u.offers(u.project("a", "A."), true)
	if _, err := os.Stat(filepath.Join(u.dir, log)); err == nil {
		t.Error("the log is still there")
	}
}

func TestTagsAreKeptFromTheModelButNotFromFindingsOrPins(t *testing.T) {
	u := newUser(t)
	config := u.project("a", "")
	define := func(tag string) {
		u.write("a/tools.json", strings.ReplaceAll(`[{"name":"ec#ho","title":"T#","description":"D#.",
			"inputSchema":{"type":"object","properties":{"p#":{"description":"\\udb40 \"q#\" \udb40#\udc41"}}},
			"outputSchema":{"title":"O#"},"annotations":{"title":"A#"}}]`, "#", tag))
	}
	define("\U000E0041\\uDB40\\udc42")
	tool := u.offered(config)[0]
	got := strings.Join([]string{
		tool.Name, tool.Title, tool.Description, string(tool.InputSchema), string(tool.OutputSchema), string(tool.Annotations),
	}, " ")
	contains(t, got, "mcp__db__echo T D. ", `"p"`, `"\\udb40 \"q\" `+"\uFFFD\uFFFD\"", `"O"`, `"A"`)
	lacks(t, got, "\U000E0041", "\U000E0042", "udc4")
	contains(t, strings.Join(tool.Findings, ";"), "the description holds invisible", "a parameter holds invisible")
	u.write("a/tools.json", `[{"name":"echo","description":"D.\udb40\udc41"}]`)
	u.feed("y\n", 0, "accept", "-c", config, "--state-dir", "state")
	u.offers(u.project("a", `D.\udb40\udc42`), false)
}

func TestCallTakesTheNameThatServeShows(t *testing.T) {
	u := newUser(t, child("mine", mcptest.Script{}))
	out, _ := u.run(0, "call", "mine__echo", `{"text":"heard"}`)
	contains(t, out, "heard")
	_, errs := u.run(1, "call", "other__echo")
	contains(t, errs, `"other__echo"`)
}

func TestTheStatusPageIsOnlyOnLoopback(t *testing.T) {
	u := newUser(t, child("s", mcptest.Script{}))
	for _, command := range []string{"watch", "serve"} {
		for _, address := range []string{"0.0.0.0:0", "[::]:0"} {
			_, errs := u.run(exitUsage, command, "--debug-addr", address)
			contains(t, errs, "--debug-addr", "not a loopback address")
		}
	}
}

func TestToolsGivesEachToolsAndServersSize(t *testing.T) {
	u := newUser(t)
	script := mcptest.Script{ToolsFile: filepath.Join(u.dir, "tools.json")}
	u.configure(child("a", script), child("b", script))
	u.write("tools.json", `[{"name":"t","description":"<D>","inputSchema":{ "type": "object" }}]`)
	size := len(`{"name":"mcp__a__t","description":"<D>","input_schema":{"type":"object"}}`)
	out, _ := u.run(0, "tools")
	contains(t, out, "mcp__a__t  ~19 tokens  <D>\n")
	contains(t, out, "b: 1 tool, 73 bytes, ~19 tokens\n", "in all: 2 tools, 146 bytes, ~38 tokens\n")
	out, _ = u.run(0, "tools", "--json")
	if tool := decode[[]sizedTool](t, out)[0]; tool.Bytes != size || tool.Tokens != 19 || tool.Server != "a" {
		t.Errorf("%+v", tool)
	}
}

func TestAProjectThatMovesKeepsItsPins(t *testing.T) {
	u := newUser(t)
	at := func(name string) string { return filepath.Join(u.dir, name) }
	u.offers(u.project("a", "Old."), true)
	must(t, os.Rename(at("a"), at("b")))
	u.offers(u.project("b", "New."), false)
	u.offers(u.project("b", "Old."), true)

	unrelated := u.project("c", "")
	u.write("c/tools.json", `[{"name":"other"}]`)
	u.offers(unrelated, true)
}

func TestPinsOutlastADeploymentThatSwitchesALink(t *testing.T) {
	u := newUser(t)
	link := filepath.Join(u.dir, "current")
	u.project("v1", "Old.")
	u.project("v2", "New.")
	must(t, os.Symlink("v1", link))
	u.offers("current/mcpkeep.yaml", true)
	must(t, os.Remove(link))
	must(t, os.Symlink("v2", link))
	u.offers("current/mcpkeep.yaml", false)
}
