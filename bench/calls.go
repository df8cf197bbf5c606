package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"
)

type callCase struct {
	transport, era string
	payload        payload
	// limit is the most that mcpkeep may take, as a share of the bare go-sdk's time, or 0 if there is no target.
	limit float64
}

func (c callCase) String() string {
	return fmt.Sprintf("%s, %s, %s", c.payload.name, c.transport, c.era)
}

func callCases() []callCase {
	small, plain, code := smallText(), largeText(), largeSource()
	return []callCase{
		{stdio, legacy, small, 0.85},
		{stdio, modern, small, 0.85},
		{overHTTP, legacy, small, 0.95},
		{overHTTP, modern, small, 0.95},
		{stdio, legacy, plain, 0.15},
		{stdio, modern, plain, 0.15},
		{stdio, legacy, code, 0.25},
		{stdio, modern, code, 0.25},
		{stdio, legacy, denseSource(), 0.25},
		{overHTTP, legacy, code, 0},
		{stdio, legacy, source("2 KiB of source code", 2*kib), 0},
		{stdio, legacy, records("1 MiB of structured content", mib), 0},
	}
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
	if err := takeTurns(ctx, s, all); err != nil {
		return err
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
		ratios := roundByRound(keep, sdk, func(ours, theirs float64) float64 { return ours / theirs })
		cells = append(cells, withQuartiles(ratios), against(c.limit, median(ratios)))
	}
	row(cells...)
}

// roundByRound compares two clients' times, in milliseconds, within each round, which cancels the machine's drift.
func roundByRound(a, b *series, compare func(a, b float64) float64) (figures []float64) {
	for i := range a.times {
		figures = append(figures, compare(a.times[i].Seconds()*1e3, b.times[i].Seconds()*1e3))
	}
	return figures
}

func withQuartiles(figures []float64) string {
	sorted, quartile := slices.Sorted(slices.Values(figures)), len(figures)/4
	return fmt.Sprintf("%.2f (%.2f–%.2f)", median(sorted), sorted[quartile], sorted[len(sorted)-1-quartile])
}

func against(limit, figure float64) string {
	if limit == 0 {
		return "none"
	}
	return fmt.Sprintf("%g, %s", limit, verdict(figure <= limit))
}

// takeTurns fills in each series. The first round only warms up, and each starts with another client.
func takeTurns(ctx context.Context, s settings, all []*series) error {
	for round := range s.rounds + 1 {
		for i := range all {
			next := all[(round+i)%len(all)]
			elapsed, allocs, err := next.measure(ctx, s)
			if err != nil {
				return fmt.Errorf("%s: %w", next.name, err)
			} else if round > 0 {
				next.times, next.allocs = append(next.times, elapsed), append(next.allocs, allocs)
			}
		}
	}
	return nil
}

// measure returns the median time and the mean allocations of a call, over one round of at least 3 calls.
// It calls as an agent does: after a pause, in which every thread on both sides has gone to sleep.
func (c client) measure(ctx context.Context, s settings) (time.Duration, float64, error) {
	const fewest = 3
	var before, after runtime.MemStats
	times := make([]time.Duration, 0, 256)
	runtime.GC()
	runtime.ReadMemStats(&before)
	for began := time.Now(); len(times) < fewest || time.Since(began) < s.round; {
		time.Sleep(s.pause)
		start := time.Now()
		if err := c.call(ctx); err != nil {
			return 0, 0, err
		}
		times = append(times, time.Since(start))
	}
	runtime.ReadMemStats(&after)
	return median(times), float64(after.Mallocs-before.Mallocs) / float64(len(times)), nil
}
