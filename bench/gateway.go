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

type gatewayCase struct {
	era     string
	payload payload
	// limit is the most that `run` may add to a call, in milliseconds, or 0 if there is no target.
	limit float64
}

func (c gatewayCase) String() string { return fmt.Sprintf("%s, %s, %s", c.payload.name, stdio, c.era) }

// buildCommand builds mcpkeep into a folder, without cgo, as a release is built.
func buildCommand(ctx context.Context, dir string) (binary string, _ error) {
	binary = filepath.Join(dir, "mcpkeep")
	build := exec.CommandContext(ctx, "go", "build", "-C", "..", "-o", binary, "./cmd/mcpkeep")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: %s", err, output)
	}
	return binary, nil
}

// measureGateway compares the go-sdk client's calls through `mcpkeep run` on stdio with its direct ones.
func measureGateway(ctx context.Context, s settings) error {
	dir, err := os.MkdirTemp("", "bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	binary, err := buildCommand(ctx, dir)
	if err != nil {
		return err
	}
	behind := func(t target) target {
		t.command = slices.Concat([]string{binary, "run", "--state-dir", dir, "--"}, t.command)
		return t
	}
	heading("Server", "Case", "direct", "through `run`", "two `cat`s add, ms", "`run` adds, ms", "Target")
	const limit = 0.15 // ms
	for _, c := range []gatewayCase{
		{legacy, smallText(), limit}, {modern, smallText(), limit}, {modern, largeSource(), 0},
	} {
		if !s.cases.MatchString(c.String()) {
			continue
		}
		t, err := newTarget(ctx, stdio, c.era, 1)
		if err != nil {
			return err
		}
		for _, p := range c.pairings(t) {
			if err := c.compare(ctx, s, p.name, p.target, behind(p.target)); err != nil {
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

func (c gatewayCase) pairings(cheap target) []pairing {
	if c.era == legacy {
		// Left to itself, the client finds that the gateway has the modern era, and the gateway then translates.
		sameEra := cheap
		sameEra.version = "2025-11-25"
		return []pairing{{"cheap", sameEra}, {"cheap, translated", cheap}}
	}
	if c.limit == 0 {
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

// compare also times a relay that only copies bytes, which is the least that any gateway can cost.
func (c gatewayCase) compare(ctx context.Context, s settings, server string, direct, through target) (err error) {
	copied := direct
	copied.command = slices.Concat([]string{"sh", "-c", `cat | "$@" | cat`, "sh"}, direct.command)
	var all []*series
	for _, t := range []target{direct, copied, through} {
		connected, connectErr := connectSDK(ctx, t, c.payload)
		if connectErr != nil {
			return connectErr
		}
		defer func() { err = errors.Join(err, connected.close()) }()
		all = append(all, &series{client: connected, name: t.command[0]})
	}
	if err := takeTurns(ctx, s, all); err != nil {
		return err
	}
	minus := func(a, b float64) float64 { return a - b }
	floor, added := roundByRound(all[1], all[0], minus), roundByRound(all[2], all[0], minus)
	row(server, c.String(), brief(median(all[0].times)), brief(median(all[2].times)),
		fmt.Sprintf("%.2f", median(floor)), withQuartiles(added), against(c.limit, median(added)))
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
	for _, p := range []payload{smallText(), largeText()} {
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
