package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// measureGateway compares the go-sdk client's calls through `mcpkeep run` on stdio with its direct ones.
func measureGateway(ctx context.Context, s settings) error {
	dir, err := os.MkdirTemp("", "bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	binary := filepath.Join(dir, "mcpkeep")
	build := exec.CommandContext(ctx, "go", "build", "-C", "..", "-o", binary, "./cmd/mcpkeep")
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	behind := func(t target) target {
		return target{command: slices.Concat([]string{binary, "run", "--state-dir", dir, "--"}, t.command)}
	}
	heading("Case", "direct", "through `run`", "`run` ÷ direct", "Target")
	for _, c := range callCases() {
		isMiddling := !c.payload.large && c.payload.size != 32
		if c.transport != stdio || c.callers > 1 || isMiddling || !s.cases.MatchString(c.String()) {
			continue
		}
		t, err := newTarget(ctx, stdio, c.era, 1)
		if err != nil {
			return err
		}
		if err := c.compareGateway(ctx, s, t, behind(t)); err != nil {
			return fmt.Errorf("%s: %w", c, err)
		}
	}
	t, err := newTarget(ctx, stdio, legacy, 10)
	if err != nil {
		return err
	}
	fmt.Println()
	return measureGatewayMemory(ctx, behind(t))
}

func (c callCase) compareGateway(ctx context.Context, s settings, targets ...target) (err error) {
	var both []*series
	for _, t := range targets {
		connected, connectErr := connectSDK(ctx, t, c.payload)
		if connectErr != nil {
			return connectErr
		}
		defer func() { err = errors.Join(err, connected.close()) }()
		both = append(both, &series{client: connected})
	}
	for round := range s.rounds + 1 { // the first warms up, and each starts with the other client
		for i := range both {
			next := both[(round+i)%len(both)]
			elapsed, _, err := next.measure(ctx, 1, s.round)
			if err != nil {
				return err
			}
			if round > 0 {
				next.times = append(next.times, elapsed)
			}
		}
	}
	direct, through := both[0].times, both[1].times
	var ratios []float64
	for i := range direct {
		ratios = append(ratios, through[i].Seconds()/direct[i].Seconds())
	}
	slices.Sort(ratios)
	limit, quartile := 2.0, len(ratios)/4
	if c.payload.large {
		limit = 1.3
	}
	row(c.String(), brief(median(direct)), brief(median(through)),
		fmt.Sprintf("%.2f (%.2f–%.2f)", median(ratios), ratios[quartile], ratios[len(ratios)-1-quartile]),
		fmt.Sprintf("%.1f, %s", limit, verdict(median(ratios) <= limit)))
	return nil
}

// measureGatewayMemory reads the resident size of a gateway that has been idle for a moment.
func measureGatewayMemory(ctx context.Context, t target) (err error) {
	const limitMiB, calls, rest = 25, 20, 5 * time.Second
	cmd := t.cmd(ctx)
	client := mcp.NewClient(&mcp.Implementation{Name: "bench", Version: "1"}, nil)
	session, err := client.Connect(ctx, &mcp.CommandTransport{Command: cmd}, nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, session.Close()) }()
	heading("`run`, idle after 20 calls of", "RSS", "Target")
	for _, p := range payloads()[:2] {
		for range calls {
			result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "echo", Arguments: &p.arguments})
			if err := p.checkSDK(result, err); err != nil {
				return err
			}
		}
		time.Sleep(rest)
		output, err := exec.CommandContext(ctx, "ps", "-o", "rss=", "-p", strconv.Itoa(cmd.Process.Pid)).Output()
		if err != nil {
			return err
		}
		kib, err := strconv.ParseFloat(strings.TrimSpace(string(output)), 64)
		if err != nil {
			return err
		}
		row(p.name, fmt.Sprintf("%.1f MiB", kib/1024), fmt.Sprintf("%d MiB, %s", limitMiB, verdict(kib/1024 < limitMiB)))
	}
	return nil
}
