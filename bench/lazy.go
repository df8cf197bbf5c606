package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"time"
)

const (
	serversInAWindow = 10
	// settleTime outlasts a gateway's review of its records, and its giving back of memory.
	settleTime = 10 * time.Second
)

// A lazyBench has the reference Node servers, and a state folder for their records.
type lazyBench struct {
	settings
	binary, dir string
}

var referenceServers = []string{"everything", "filesystem", "memory"}

// direct returns the command of the nth server in a window. Each has a folder of its own, so no two share a record.
func (b lazyBench) direct(n int) []string {
	kind, folder := referenceServers[n%len(referenceServers)], filepath.Join(b.dir, "folder"+strconv.Itoa(n))
	command := []string{"node", filepath.Join(b.nodeModules, "@modelcontextprotocol", "server-"+kind, "dist", "index.js")}
	if kind == "everything" {
		command = append(command, "stdio")
	}
	return append(command, folder)
}

func (b lazyBench) run(n int) []string {
	return slices.Concat([]string{b.binary, "run", "--lazy", "--state-dir", b.dir, "--"}, b.direct(n))
}

// measureLazy compares `--lazy`, once it has its records, with starting the reference Node servers directly.
func measureLazy(ctx context.Context, s settings) (err error) {
	b := lazyBench{settings: s}
	if b.nodeModules, err = filepath.Abs(s.nodeModules); err != nil {
		return err
	}
	if _, err := os.Stat(b.direct(0)[1]); err != nil {
		return fmt.Errorf("run `make interop/node_modules` first: %w", err)
	}
	if b.dir, err = os.MkdirTemp("", "bench"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	if b.binary, err = buildCommand(ctx, b.dir); err != nil {
		return err
	}
	for n := range serversInAWindow {
		if err := os.Mkdir(filepath.Join(b.dir, "folder"+strconv.Itoa(n)), 0o700); err != nil {
			return err
		}
	}
	if err := b.compareFirstLists(ctx); err != nil {
		return err
	}
	if fmt.Println(); runtime.GOOS != "linux" {
		fmt.Println("Memory and wake-ups are measured only on Linux.")
		return nil
	}
	return b.compareWindows(ctx)
}

func visit(ctx context.Context, command []string) (*window, error) {
	w, err := openWindow(ctx, command)
	if err != nil {
		return nil, err
	}
	return w, w.close()
}

func (b lazyBench) compareFirstLists(ctx context.Context) error {
	const limit = 0.15
	heading("First tool list of", "direct", "`run --lazy`", "Ratio", "Target")
	for n, kind := range referenceServers {
		var direct, lazy []time.Duration
		var ratios []float64
		for round := range b.rounds + 1 {
			d, directErr := visit(ctx, b.direct(n))
			l, lazyErr := visit(ctx, b.run(n))
			switch err := errors.Join(directErr, lazyErr); {
			case err != nil:
				return err
			case round == 0: // it made the record
			case l.tools < d.tools:
				return fmt.Errorf("%s: %d tools directly, but %d from the record", kind, d.tools, l.tools)
			default:
				direct, lazy, ratios = append(direct, d.took), append(lazy, l.took), append(ratios, float64(l.took)/float64(d.took))
			}
		}
		row(kind, brief(median(direct)), brief(median(lazy)), withQuartiles(ratios), against(limit, median(ratios)))
	}
	return nil
}

func (b lazyBench) compareWindows(ctx context.Context) error {
	type entry struct {
		Command string   `json:"command"`
		Args    []string `json:"args"`
	}
	var direct, run [][]string
	entries := map[string]entry{}
	for n := range serversInAWindow {
		direct, run = append(direct, b.direct(n)), append(run, b.run(n))
		entries["s"+strconv.Itoa(n)] = entry{direct[n][0], direct[n][1:]}
	}
	file := filepath.Join(b.dir, "mcp.json")
	text, _ := json.Marshal(map[string]map[string]entry{"mcpServers": entries}) // plain data
	if err := os.WriteFile(file, text, 0o600); err != nil {
		return err
	}
	serve := [][]string{{b.binary, "serve", "--lazy", "--state-dir", b.dir, "-c", file}}
	for _, command := range slices.Concat(run, serve) {
		if _, err := visit(ctx, command); err != nil {
			return err
		}
	}
	heading("Idle windows of 10 servers", "Windows", "Processes", "Their children", "Memory in all", "Private, each",
		"Wake-ups of all in 10 s", "Target")
	return errors.Join(
		reportWindows(ctx, "direct", 1, direct, 0), // twenty would take more memory than many machines have
		reportWindows(ctx, "`run --lazy`", b.windows, run, 3),
		reportWindows(ctx, "`serve --lazy`", b.windows, serve, 0),
	)
}

// reportWindows holds each process to limit MiB and no wake-ups, unless that is 0.
func reportWindows(ctx context.Context, name string, windows int, commands [][]string, limit float64) (err error) {
	var open []*window
	defer func() {
		for _, w := range open {
			err = errors.Join(err, w.close())
		}
	}()
	for _, command := range slices.Repeat(commands, windows) {
		w, err := openWindow(ctx, command)
		if err != nil {
			return err
		}
		open = append(open, w)
	}
	time.Sleep(settleTime)
	before, beforeErr := usageOf(open)
	time.Sleep(watchedTime)
	after, afterErr := usageOf(open)
	each, wakeUps, target := after.private/float64(len(open)), after.wakeUps-before.wakeUps, ""
	if limit > 0 {
		target = fmt.Sprintf("%.0f MiB, %s; no wake-ups, %s", limit, verdict(each <= limit), verdict(wakeUps == 0))
	}
	row(name, strconv.Itoa(windows), strconv.Itoa(len(open)), fmt.Sprint(after.children),
		fmt.Sprintf("%.0f MiB", after.proportional), fmt.Sprintf("%.2f MiB", each), fmt.Sprint(wakeUps), target)
	return errors.Join(beforeErr, afterErr)
}
