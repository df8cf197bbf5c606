package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/mcpkeep/mcpkeep"
)

// settle outlasts the second that must pass between the start of a dial and a free redial.
const settle = 1100 * time.Millisecond

func measureRecovery(ctx context.Context, s settings) (err error) {
	t, err := newTarget(ctx, stdio, legacy, 1)
	if err != nil {
		return err
	}
	sup, err := superviseOne(t)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sup.Close(ctx)) }()
	p := smallText()
	if err := p.checkSDK(sup.Call(ctx, "mcp__s__echo", p.arguments)); err != nil {
		return err
	}
	ways := []func() (time.Duration, error){
		func() (time.Duration, error) { return coldCall(ctx, connectSDK, t, p) },
		func() (time.Duration, error) { return coldCall(ctx, connectKeep, t, p) },
		func() (time.Duration, error) { return killAndCall(ctx, sup, p) },
	}
	times := make([][]time.Duration, len(ways))
	for range s.rounds {
		for i, way := range ways {
			time.Sleep(settle / time.Duration(len(ways))) // each starts on an idle machine
			elapsed, err := way()
			if err != nil {
				return err
			}
			times[i] = append(times[i], elapsed)
		}
	}
	bare, cold, recovered := median(times[0]), median(times[1]), median(times[2])
	heading("Cold connect and call", "Time", "From SIGKILL to the next answer", "Ratio", "Target")
	for i, base := range []time.Duration{bare, cold} {
		ratio := recovered.Seconds() / base.Seconds()
		row(
			[]string{"go-sdk", "mcpkeep"}[i],
			brief(base),
			brief(recovered),
			fmt.Sprintf("%.2f", ratio),
			"1.5, "+verdict(ratio <= 1.5),
		)
	}
	return nil
}

func coldCall(
	ctx context.Context,
	connect func(context.Context, target, payload) (client, error),
	t target,
	p payload,
) (time.Duration, error) {
	start := time.Now()
	c, err := connect(ctx, t, p)
	if err != nil {
		return 0, err
	}
	err = c.call(ctx)
	elapsed := time.Since(start)
	return elapsed, errors.Join(err, c.close())
}

func killAndCall(ctx context.Context, sup *mcpkeep.Supervisor, p payload) (time.Duration, error) {
	status := sup.Status()[0]
	if status.PID <= 0 {
		return 0, fmt.Errorf("no child to kill in state %s", status.State)
	}
	child, err := os.FindProcess(status.PID)
	if err != nil {
		return 0, err
	}
	start := time.Now()
	if err := child.Kill(); err != nil {
		return 0, err
	}
	// A call may reach the pipe before the child is gone. Then its caller is told so, and calls again.
	if err = p.checkSDK(sup.Call(ctx, "mcp__s__echo", p.arguments)); errors.Is(err, mcpkeep.ErrOutcomeUnknown) {
		err = p.checkSDK(sup.Call(ctx, "mcp__s__echo", p.arguments))
	}
	return time.Since(start), errors.Join(err, child.Release())
}
