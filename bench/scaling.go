package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"time"

	"github.com/mcpkeep/mcpkeep"
)

const (
	toolsEach    = 100
	fleetCommand = "fleet"
)

type operation struct {
	name string
	run  func() error
}

// A cost is that of one operation.
type cost struct {
	Name  string
	Time  time.Duration
	Bytes float64
}

// measureScaling gives each fleet a process of its own, as it has in real use. In a shared one, the small
// fleet would reuse the memory that the large one had paid to fault in.
func measureScaling(ctx context.Context, s settings) (err error) {
	t, err := newTarget(ctx, overHTTP, legacy, toolsEach)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, t.stop()) }()
	const few, many = 100, 1000
	lives := map[int][][]cost{}
	const mostRounds = 5 // each takes seconds
	for range min(s.rounds, mostRounds) {
		for _, count := range []int{few, many} {
			costs, err := spawnFleet(ctx, t.url, count)
			if err != nil {
				return err
			}
			lives[count] = append(lives[count], costs)
		}
	}
	heading("Servers of 100 tools", "100", "1,000", "Growth of time", "Growth of bytes allocated")
	for op := range lives[few][0] {
		small, large := medianCost(lives[few], op), medianCost(lives[many], op)
		row(small.Name, brief(small.Time), brief(large.Time),
			fmt.Sprintf("%.1f×", large.Time.Seconds()/small.Time.Seconds()),
			fmt.Sprintf("%.1f×", large.Bytes/small.Bytes))
	}
	return nil
}

func medianCost(lives [][]cost, op int) cost {
	var times []time.Duration
	var bytes []float64
	for _, life := range lives {
		times = append(times, life[op].Time)
		bytes = append(bytes, life[op].Bytes)
	}
	return cost{lives[0][op].Name, median(times), median(bytes)}
}

func spawnFleet(ctx context.Context, url string, count int) (costs []cost, _ error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, self, fleetCommand, url, strconv.Itoa(count))
	cmd.Stderr = os.Stderr
	output, err := cmd.Output()
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal(output, &costs)
	return costs, err
}

// liveAsFleet is that process. It writes its costs to stdout.
func liveAsFleet(ctx context.Context, args []string) error {
	if len(args) != 2 {
		return errors.New("usage: fleet URL SERVERS")
	}
	count, err := strconv.Atoi(args[1])
	if err != nil {
		return err
	}
	var costs []cost
	for _, op := range lifeOfFleet(ctx, target{url: args[0]}, count) {
		var before, after runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&before)
		start := time.Now()
		if err := op.run(); err != nil {
			return fmt.Errorf("%s: %w", op.name, err)
		}
		elapsed := time.Since(start)
		runtime.ReadMemStats(&after)
		costs = append(costs, cost{op.name, elapsed, float64(after.TotalAlloc - before.TotalAlloc)})
	}
	return json.NewEncoder(os.Stdout).Encode(costs)
}

func lifeOfFleet(ctx context.Context, t target, count int) []operation {
	var sup *mcpkeep.Supervisor
	cfg, edited := fleet(t, count), fleet(t, count)
	entry := t.entry()
	entry.Timeout = time.Minute
	edited.Servers["s1"] = entry
	listTools := func() error {
		if listed := len(sup.Tools()); listed != count*toolsEach {
			return fmt.Errorf("%d tools are listed", listed)
		}
		return nil
	}
	start := func() (err error) {
		if sup, err = mcpkeep.New(cfg, nil); err != nil {
			return err
		}
		return sup.WaitReady(ctx)
	}
	apply := func() error { return errors.Join(sup.Apply(ctx, edited), sup.WaitReady(ctx, "s1")) }
	return []operation{
		{name: "start, until all are ready", run: start},
		{name: "one server's refresh", run: func() error { return refresh(ctx, sup, "s0") }},
		{name: "`Apply` of one changed entry", run: apply},
		{name: "the first `Tools()`", run: listTools},
		{name: "`Tools()` again", run: listTools},
		{name: "`Close`", run: func() error { return sup.Close(ctx) }},
	}
}

// refresh has a server announce new tools, and waits until they are listed.
func refresh(ctx context.Context, sup *mcpkeep.Supervisor, server string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	version, transitions := sup.ToolsVersion(), sup.Transitions(ctx)
	if _, err := sup.CallRemote(ctx, server, "change", arguments{V: ""}); err != nil {
		return err
	}
	for range transitions {
		if sup.ToolsVersion() != version {
			return nil
		}
	}
	return ctx.Err()
}
