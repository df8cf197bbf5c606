package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

type callCase struct {
	transport, era string
	payload        payload
	callers        int
}

func (c callCase) String() string {
	name := fmt.Sprintf("%s, %s, %s", c.transport, c.era, c.payload.name)
	if c.callers > 1 {
		name += fmt.Sprintf(" ×%d", c.callers)
	}
	return name
}

// limit is the most that mcpkeep may take, as a share of the bare go-sdk's time.
func (c callCase) limit() float64 {
	limits := map[string][2]float64{ // on stdio, and over HTTP
		"32 B": {0.65, 0.9}, "1 MiB": {0.2, 0.3},
		"2 KiB escaped": {0.5, 0.9}, "1 MiB escaped": {0.35, 0.8},
		"2 KiB structured": {0.5, 0.9}, "1 MiB structured": {0.5, 0.7},
	}[c.payload.name]
	if c.transport == overHTTP {
		return limits[1]
	}
	return limits[0]
}

func callCases() (cases []callCase) {
	for _, transport := range []string{stdio, overHTTP} {
		for i, p := range payloads() {
			for _, era := range []string{legacy, modern} {
				if cases = append(cases, callCase{transport, era, p, 1}); i == 0 {
					cases = append(cases, callCase{transport, era, p, 16})
				}
			}
		}
	}
	return cases
}

func compareCalls(ctx context.Context, s settings) error {
	heading("Case", "floor", "go-sdk", "mcp-go", "mcpkeep", "mcpkeep ÷ go-sdk", "Target")
	for _, c := range callCases() {
		if s.cases.MatchString(c.String()) {
			if err := c.compare(ctx, s); err != nil {
				return fmt.Errorf("%s: %w", c, err)
			}
		}
	}
	return nil
}

// A series is one client's time and allocations for a call, round by round.
type series struct {
	client
	name   string
	times  []time.Duration
	allocs []float64
}

func (c callCase) compare(ctx context.Context, s settings) (err error) {
	t, err := newTarget(ctx, c.transport, c.era, 1)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, t.stop()) }()
	var all []*series
	for _, contender := range contenders() {
		if s.only != "" && s.only != contender.name {
			continue
		}
		connected, connectErr := contender.connect(ctx, t, c.payload)
		if connectErr != nil {
			return fmt.Errorf("%s: %w", contender.name, connectErr)
		}
		defer func() { err = errors.Join(err, connected.close()) }()
		all = append(all, &series{client: connected, name: contender.name})
	}
	for round := range s.rounds + 1 { // the first warms up, and each starts with another client
		for i := range all {
			next := all[(round+i)%len(all)]
			elapsed, allocs, err := next.measure(ctx, c.callers, s.round)
			if err != nil {
				return fmt.Errorf("%s: %w", next.name, err)
			} else if round > 0 {
				next.times, next.allocs = append(next.times, elapsed), append(next.allocs, allocs)
			}
		}
	}
	c.report(all)
	return nil
}

func (c callCase) report(all []*series) {
	cells := []string{c.String()}
	for _, each := range all {
		cells = append(cells, fmt.Sprintf("%s (%.0f)", brief(median(each.times)), median(each.allocs)))
	}
	if len(all) > 1 {
		sdk, keep := all[1], all[3]
		var ratios []float64
		for i := range keep.times {
			ratios = append(ratios, keep.times[i].Seconds()/sdk.times[i].Seconds())
		}
		met := median(ratios) <= c.limit()
		if c.transport == stdio && !c.payload.large {
			met = met && median(keep.allocs) < median(sdk.allocs)+0.5
		}
		slices.Sort(ratios)
		quartile := len(ratios) / 4
		cells = append(
			cells,
			fmt.Sprintf("%.2f (%.2f–%.2f)", median(ratios), ratios[quartile], ratios[len(ratios)-1-quartile]),
			fmt.Sprintf("%g, %s", c.limit(), verdict(met)),
		)
	}
	row(cells...)
}

// measure returns the wall time and the allocations of a call, over one round of at least 3 calls.
func (c client) measure(ctx context.Context, callers int, round time.Duration) (time.Duration, float64, error) {
	const fewest = 3
	var before, after runtime.MemStats
	var calls atomic.Int64
	var group sync.WaitGroup
	errs := make([]error, callers)
	runtime.GC()
	runtime.ReadMemStats(&before)
	start := time.Now()
	for i := range callers {
		group.Go(func() {
			for more := true; more && errs[i] == nil; more = calls.Add(1) < fewest || time.Since(start) < round {
				errs[i] = c.call(ctx)
			}
		})
	}
	group.Wait()
	elapsed := time.Since(start)
	runtime.ReadMemStats(&after)
	made := calls.Load()
	allocs := float64(after.Mallocs-before.Mallocs) / float64(made)
	return elapsed / time.Duration(made), allocs, errors.Join(errs...)
}
