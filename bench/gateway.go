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
		t.command = slices.Concat([]string{binary, "run", "--state-dir", dir, "--"}, t.command)
		return t
	}
	heading("Server", "Case", "direct", "two `cat`s ÷ direct", "through `run`", "`run` ÷ direct", "Target")
	for _, c := range callCases() {
		isMiddling := !c.payload.large && c.payload.size != 32
		if c.transport != stdio || c.callers > 1 || isMiddling || !s.cases.MatchString(c.String()) {
			continue
		}
		t, err := newTarget(ctx, stdio, c.era, 1)
		if err != nil {
			return err
		}
		for _, p := range c.pairings(t) {
			if err := c.compareGateway(ctx, s, p.name, p.target, behind(p.target)); err != nil {
				return fmt.Errorf("%s: %w", c, err)
			}
		}
	}
	t, err := newTarget(ctx, stdio, legacy, 10)
	if err != nil {
		return err
	}
	fmt.Println()
	return measureGatewayMemory(ctx, behind(t))
}

// A pairing is a server, and how the client speaks to it.
type pairing struct {
	name string
	target
}

func (c callCase) pairings(cheap target) []pairing {
	if c.era == legacy {
		// Left to itself, the client finds that the gateway has the modern era, and the gateway then translates.
		sameEra := cheap
		sameEra.version = "2025-11-25"
		return []pairing{{"cheap", sameEra}, {"cheap, translated", cheap}}
	}
	if _, isText := c.payload.V.(string); !isText {
		return []pairing{{"cheap", cheap}}
	}
	return []pairing{{"cheap", cheap}, {"go-sdk", target{command: []string{cheap.command[0], serveSDKCommand}}}}
}

const serveSDKCommand = "serve-sdk"

// serveSDK has the cheap server's tool echo, at the cost of a server that people would write.
func serveSDK(ctx context.Context) error {
	server := mcp.NewServer(&mcp.Implementation{Name: "bench", Version: "1"}, nil)
	type input struct {
		V string `json:"v"`
		Z int    `json:"z"`
	}
	echo := func(_ context.Context, _ *mcp.CallToolRequest, in input) (*mcp.CallToolResult, any, error) {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: in.V}}}, nil, nil
	}
	mcp.AddTool(server, &mcp.Tool{Name: "echo"}, echo)
	return server.Run(ctx, &mcp.StdioTransport{})
}

// compareGateway also times a relay that only copies bytes, which is the least that any gateway can cost.
func (c callCase) compareGateway(
	ctx context.Context, s settings, server string, direct, through target,
) (err error) {
	copied := direct
	copied.command = slices.Concat([]string{"sh", "-c", `cat | "$@" | cat`, "sh"}, direct.command)
	var all []*series
	for _, t := range []target{direct, copied, through} {
		connected, connectErr := connectSDK(ctx, t, c.payload)
		if connectErr != nil {
			return connectErr
		}
		defer func() { err = errors.Join(err, connected.close()) }()
		all = append(all, &series{client: connected})
	}
	for round := range s.rounds + 1 { // the first warms up, and each starts with another client
		for i := range all {
			next := all[(round+i)%len(all)]
			elapsed, _, err := next.measure(ctx, 1, s.round)
			if err != nil {
				return err
			}
			if round > 0 {
				next.times = append(next.times, elapsed)
			}
		}
	}
	floor, ratios := sortedRatios(all[1], all[0]), sortedRatios(all[2], all[0])
	limit, quartile := 2.0, len(ratios)/4
	if c.payload.large {
		limit = 1.3
	}
	row(server, c.String(), brief(median(all[0].times)), fmt.Sprintf("%.2f", median(floor)),
		brief(median(all[2].times)),
		fmt.Sprintf("%.2f (%.2f–%.2f)", median(ratios), ratios[quartile], ratios[len(ratios)-1-quartile]),
		fmt.Sprintf("%.1f, %s", limit, verdict(median(ratios) <= limit)))
	return nil
}

func sortedRatios(of, to *series) (ratios []float64) {
	for i := range of.times {
		ratios = append(ratios, of.times[i].Seconds()/to.times[i].Seconds())
	}
	slices.Sort(ratios)
	return ratios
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
