//go:build chaos && linux

package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/gateway"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/testing/crowd"
)

const gossipCommand = "gossip"

// With that command, an era and a ledger's path, the test binary is a child that serves the crowd.
func init() {
	if len(os.Args) == 4 && os.Args[1] == gossipCommand {
		(&crowd.Server{Modern: os.Args[2] == "modern", Ran: writeTo(os.Args[3])}).Serve(os.Stdin, os.Stdout)
		os.Exit(0)
	}
}

func writeTo(ledger string) func(mark string) {
	return func(mark string) {
		file, err := os.OpenFile(ledger, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
		if err == nil {
			_, err = fmt.Fprintln(file, mark)
		}
		if errors.Join(err, file.Close()) != nil {
			panic("the ledger cannot be written")
		}
	}
}

func TestChaosBehindAGateway(t *testing.T) {
	for _, instance := range []string{"shared", "conversation"} {
		t.Run(instance, func(t *testing.T) { crowdAGateway(t, instance) })
	}
}

func crowdAGateway(t *testing.T, instance string) {
	ledger := filepath.Join(t.TempDir(), "ledger")
	cfg := &config.Config{Servers: servers{
		"web":    {URL: serve(t, &crowd.Server{Ran: writeTo(ledger)}).URL},
		"legacy": {Command: os.Args[0], Args: []string{gossipCommand, "legacy", ledger}},
		"modern": {Command: os.Args[0], Args: []string{gossipCommand, "modern", ledger}},
	}}
	for name, entry := range cfg.Servers {
		entry.Instance = config.Instance(instance)
		entry.ParallelCalls = true
		entry.Retry = config.Retry{Delay: 20 * time.Millisecond, ProbeDelay: 200 * time.Millisecond, MaxProbeDelay: time.Second / 2}
		cfg.Servers[name] = entry
	}
	opts := &gateway.Options{}
	quick(&opts.Supervisor)
	g, err := gateway.New(cfg, opts)
	must(t, err)
	site := serve(t, g.Handler(""))

	storm, calm := context.WithTimeout(t.Context(), 30*time.Second)
	defer calm()
	var killer sync.WaitGroup
	killer.Go(func() {
		for r := rand.New(rand.NewPCG(4, 0)); timing.Sleep(storm, 300*time.Millisecond); {
			statuses := g.Supervisor().Status()
			if pid := statuses[r.IntN(len(statuses))].PID; pid > 1 {
				_ = syscall.Kill(pid, syscall.SIGKILL) // it may have died by itself
			}
		}
	})
	clients := &crowd.Crowd{HTTP: site.Client(), URL: site.URL, Servers: []string{"legacy", "modern", "web"}, Pace: 60 * time.Millisecond}
	clients.Run(storm)
	killer.Wait()
	must(t, g.Close(context.Background()))

	ran, err := os.ReadFile(ledger)
	must(t, err)
	tally, faults := clients.Judge(strings.Fields(string(ran)))
	t.Log(tally)
	if faults != nil {
		t.Errorf("%d faults:\n%.20000s", len(faults), strings.Join(faults, "\n"))
	}
	equal(t, "there were results, and questions", tally["results"] > 0 && tally["notices and questions"] > 0, true)
	_, err = syscall.Wait4(-1, nil, syscall.WNOHANG, nil)
	equal(t, "no child of ours is left", errors.Is(err, syscall.ECHILD), true)
}
