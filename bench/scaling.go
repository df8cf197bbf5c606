package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/mcpkeep/mcpkeep"
)

const toolsEach = 100

type operation struct {
	name string
	run  func() error
	// cold runs it with no spare memory, which the smaller fleet would otherwise have more of.
	cold bool
}

func measureScaling(ctx context.Context, s settings) (err error) {
	t, err := newTarget(ctx, overHTTP, legacy, toolsEach)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, t.stop()) }()
	const few, many = 100, 1000
	times := map[int]map[string][]time.Duration{few: {}, many: {}}
	allocated := map[int]map[string][]float64{few: {}, many: {}}
	for range s.rounds {
		for _, count := range []int{few, many} {
			for _, op := range lifeOfFleet(ctx, t, count) {
				var before, after runtime.MemStats
				runtime.GC()
				if op.cold {
					debug.FreeOSMemory()
				}
				runtime.ReadMemStats(&before)
				start := time.Now()
				if err := op.run(); err != nil {
					return fmt.Errorf("%s: %w", op.name, err)
				}
				times[count][op.name] = append(times[count][op.name], time.Since(start))
				runtime.ReadMemStats(&after)
				allocated[count][op.name] = append(allocated[count][op.name], float64(after.TotalAlloc-before.TotalAlloc))
			}
		}
	}
	heading("Servers of 100 tools", "100", "1,000", "Growth of time", "Growth of bytes allocated")
	for _, op := range lifeOfFleet(ctx, t, few) {
		small, large := median(times[few][op.name]), median(times[many][op.name])
		growth := large.Seconds() / small.Seconds()
		row(
			op.name,
			brief(small),
			brief(large),
			fmt.Sprintf("%.1f×", growth),
			fmt.Sprintf("%.1f×", median(allocated[many][op.name])/median(allocated[few][op.name])),
		)
	}
	return nil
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
		{name: "`Tools()` into fresh memory", run: listTools, cold: true},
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
