package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A window is a client that has listed a server's tools, and then leaves it alone.
type window struct {
	cmd   *exec.Cmd
	stdin io.WriteCloser
	// took is the time from the command's start to its tool list.
	took  time.Duration
	tools int
}

func openWindow(ctx context.Context, command []string) (_ *window, err error) {
	w := &window{cmd: exec.CommandContext(ctx, command[0], command[1:]...)}
	if w.stdin, err = w.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	stdout, err := w.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	start := time.Now()
	if err := w.cmd.Start(); err != nil {
		return nil, err
	}
	replies := json.NewDecoder(bufio.NewReader(stdout))
	for i, lines := range []string{
		`{"jsonrpc":"2.0","id":1,"method":"initialize","params":` +
			`{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"bench","version":"1"}}}`,
		`{"jsonrpc":"2.0","method":"notifications/initialized"}` + "\n" + `{"jsonrpc":"2.0","id":2,"method":"tools/list"}`,
	} {
		var reply struct {
			ID     int
			Result struct{ Tools []json.RawMessage }
		}
		_, err = fmt.Fprintln(w.stdin, lines)
		for err == nil && reply.ID != i+1 {
			err = replies.Decode(&reply)
		}
		if err != nil {
			return nil, errors.Join(fmt.Errorf("%s: %w", strings.Join(command, " "), err), w.close())
		}
		w.tools = len(reply.Result.Tools)
	}
	if w.took = time.Since(start); w.tools == 0 {
		return nil, errors.Join(fmt.Errorf("%s lists no tools", strings.Join(command, " ")), w.close())
	}
	return w, nil
}

func (w *window) close() error { return errors.Join(w.stdin.Close(), w.cmd.Wait()) }

// A usage is what Linux says of some processes. Memory is in MiB: private is what no other process shares,
// and proportional adds each one's part of what is shared.
type usage struct{ private, proportional, wakeUps, children float64 }

func usageOf(windows []*window) (total usage, _ error) {
	for _, w := range windows {
		dir := filepath.Join("/proc", strconv.Itoa(w.cmd.Process.Pid))
		memory, err := os.ReadFile(filepath.Join(dir, "smaps_rollup"))
		if err != nil {
			return total, err
		}
		total.private += sumOf(memory, "Private_Clean:", "Private_Dirty:") / 1024
		total.proportional += sumOf(memory, "Pss:") / 1024
		threads, _ := filepath.Glob(filepath.Join(dir, "task", "*")) // the pattern is well formed
		for _, thread := range threads {
			status, _ := os.ReadFile(filepath.Join(thread, "status")) // a thread that has ended counts for nothing
			children, _ := os.ReadFile(filepath.Join(thread, "children"))
			total.wakeUps += sumOf(status, "voluntary_ctxt_switches:")
			total.children += float64(len(strings.Fields(string(children))))
		}
	}
	return total, nil
}

// sumOf adds up the numbers that follow some labels in a file of /proc.
func sumOf(text []byte, labels ...string) (sum float64) {
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) > 1 && slices.Contains(labels, fields[0]) {
			number, _ := strconv.ParseFloat(fields[1], 64)
			sum += number
		}
	}
	return sum
}
