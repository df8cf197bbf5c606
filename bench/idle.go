package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
)

const (
	idleServers = 1000
	// idleTime outlasts the 30 s for which an unused HTTP socket is kept.
	idleTime    = 32 * time.Second
	watchedTime = 10 * time.Second
)

func fleet(t target, count int) *config.Config {
	cfg := &config.Config{Servers: map[string]config.Server{}}
	for i := range count {
		cfg.Servers["s"+strconv.Itoa(i)] = t.entry()
	}
	return cfg
}

func measureIdle(ctx context.Context, _ settings) error {
	heading("1,000 idle servers, each", "Goroutines", "Heap", "Stacks", "CPU of all, in 10 s", "Target")
	for _, transport := range []string{stdio, overHTTP} {
		if err := idleOver(ctx, transport); err != nil {
			return fmt.Errorf("%s: %w", transport, err)
		}
	}
	return nil
}

type footprint struct{ goroutines, heap, stacks float64 }

func footprintNow() footprint {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the sync.Pools
	runtime.ReadMemStats(&stats)
	return footprint{float64(runtime.NumGoroutine()), float64(stats.HeapAlloc), float64(stats.StackInuse)}
}

func cpuTime() (time.Duration, error) {
	var usage syscall.Rusage
	err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), err
}

func idleOver(ctx context.Context, transport string) (err error) {
	t, err := newTarget(ctx, transport, legacy, 10)
	if err != nil {
		return err
	}
	large := largeText()
	base := footprintNow()
	sup, err := mcpkeep.New(fleet(t, idleServers), nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sup.Close(ctx), t.stop()) }()
	for _, status := range sup.Status() {
		if err := large.checkSDK(sup.CallRemote(ctx, status.Server, "echo", large.arguments)); err != nil {
			return err
		}
	}
	time.Sleep(idleTime)
	before, beforeErr := cpuTime()
	time.Sleep(watchedTime)
	after, afterErr := cpuTime()
	now := footprintNow()
	runtime.KeepAlive(large) // the base counted it
	goroutines, heap := (now.goroutines-base.goroutines)/idleServers, (now.heap-base.heap)/idleServers/1024
	row(
		transport,
		fmt.Sprintf("%.1f", goroutines),
		fmt.Sprintf("%.1f KiB", heap),
		fmt.Sprintf("%.1f KiB", (now.stacks-base.stacks)/idleServers/1024),
		brief(after-before),
		"4 and 50 KiB, "+verdict(goroutines < 4.05 && heap < 50),
	)
	return errors.Join(beforeErr, afterErr)
}
