// Command bench compares mcpkeep with the bare go-sdk client, mark3labs/mcp-go and the floor, against
// one cheap server, and prints Markdown tables. docs/performance.md gives the method and the figures.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"time"
)

type settings struct {
	rounds int
	round  time.Duration
	pause  time.Duration
	cases  *regexp.Regexp
	only   string
	// These two are for the section lazy.
	windows     int
	nodeModules string
}

func main() {
	if err := play(context.Background(), os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// play runs the benchmark, or one of the processes that it starts.
func play(ctx context.Context, args []string) error {
	if len(args) == 0 {
		return run(ctx)
	}
	switch args[0] {
	case serveCommand:
		return serve(args[1:])
	case serveSDKCommand:
		return serveSDK(ctx)
	case fleetCommand:
		return liveAsFleet(ctx, args[1:])
	}
	return run(ctx)
}

func run(ctx context.Context) error {
	var s settings
	flag.IntVar(&s.rounds, "rounds", 11, "interleaved rounds for each figure")
	flag.DurationVar(&s.round, "round", 150*time.Millisecond, "length of one client's round of calls")
	flag.DurationVar(&s.pause, "pause", 5*time.Millisecond, "idle time before each call, which is not counted")
	flag.StringVar(&s.only, "client", "", "call with only this client, for a profile")
	flag.IntVar(&s.windows, "windows", 20, "idle windows of 10 servers, in the section lazy")
	flag.StringVar(&s.nodeModules, "node-modules", "../interop/node_modules", "the `folder` that has the reference Node servers")
	cases := flag.String("cases", "", "run only the call cases that match this `regexp`")
	profile := flag.String("cpuprofile", "", "write a CPU profile to this `file`")
	sections := flag.String("sections", "calls,gateway,lazy,recovery,idle,scaling,modules", "the `list` of sections to run")
	flag.Parse()
	var err error
	if s.cases, err = regexp.Compile(*cases); err != nil {
		return err
	} else if s.rounds < 1 || s.windows < 1 {
		return errors.New("-rounds and -windows must be at least 1")
	}
	if *profile != "" {
		file, err := os.Create(*profile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	fmt.Printf(
		"%s, %s/%s, %d cores; medians of %d rounds; %s before each call\n",
		runtime.Version(),
		runtime.GOOS,
		runtime.GOARCH,
		runtime.NumCPU(),
		s.rounds,
		s.pause,
	)
	known := map[string]func(context.Context, settings) error{
		"calls": compareCalls, "recovery": measureRecovery, "idle": measureIdle, "scaling": measureScaling, "modules": countModules,
		"gateway": measureGateway, "lazy": measureLazy,
	}
	for name := range strings.SplitSeq(*sections, ",") {
		section := known[name]
		if section == nil {
			return fmt.Errorf("no section %q", name)
		}
		fmt.Printf("\n## %s\n\n", name)
		if err := section(ctx, s); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func heading(columns ...string) {
	row(columns...)
	fmt.Println(strings.Repeat("|---", len(columns)) + "|")
}

func row(cells ...string) { fmt.Println("| " + strings.Join(cells, " | ") + " |") }

func median[T time.Duration | float64](samples []T) T {
	return slices.Sorted(slices.Values(samples))[len(samples)/2]
}

func brief(d time.Duration) string {
	switch {
	case d < time.Millisecond:
		return fmt.Sprintf("%.0f µs", d.Seconds()*1e6)
	case d < 100*time.Millisecond:
		return fmt.Sprintf("%.1f ms", d.Seconds()*1e3)
	}
	return fmt.Sprintf("%d ms", d.Milliseconds())
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "**missed**"
}
