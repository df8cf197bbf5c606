//go:build unix

package main

import (
	"os"
	"path/filepath"
	"testing"
)

// A table that is added under states fails this test until replay knows it.
func TestReplayTakesATraceOfEveryTable(t *testing.T) {
	paths, _ := filepath.Glob("../../states/*/testdata/generated/001.trace")
	tables, _ := filepath.Glob("../../states/*/table.go")
	if len(paths) == 0 || len(paths) != len(tables) {
		t.Fatalf("the tables %q have the traces %q", tables, paths)
	}
	var traces []string
	for _, path := range append(paths, "../../conformance/testdata/generated/001.trace") {
		text, err := os.ReadFile(path)
		must(t, err)
		traces = append(traces, string(text))
	}
	u, reports := newUser(t), map[string]bool{}
	for _, trace := range traces {
		stdout, _ := u.feed(trace, 0, "replay", "-")
		contains(t, stdout, "agree with the table")
		reports[stdout] = true
		stdout, _ = u.feed(trace, 0, "replay", "--dot", "-")
		contains(t, stdout, "digraph")
	}
	if len(reports) != len(traces) {
		t.Errorf("two traces were taken for one machine's: %v", reports)
	}
}

func TestReplaySaysWhatIsWrongWithAnotherMachinesTrace(t *testing.T) {
	const begun = "\ufeff# why\r\nfsm-trace 1\r\ntask_started => following: poll\r\n"
	u := newUser(t)
	stdout, _ := u.feed(begun+"gave_up => not_sent:", exitFailed, "replay", "--json", "-")
	contains(t, stdout, `"machine": "call"`, "line 4", "unknown: cancel_task")
	for trace, want := range map[string]string{
		begun + "gave_in => unknown:": `for the call, line 4: unknown event "gave_in"`,
		"fsm-trace 2\n":               "several machines",
		"fsm-trace 3\n":               `must begin with "fsm-trace 1"`,
	} {
		_, stderr := u.feed(trace, exitUsage, "replay", "-")
		contains(t, stderr, want)
	}
}
