package conformance_test

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

var (
	seeds     = flag.Int("seeds", 200, "how many seeds to simulate")
	firstSeed = flag.Int("first-seed", 0, "the first seed")
	idleTime  = flag.Duration("idle", 0, "simulated quiet time after each seed's faults")
)

const (
	simServers, simCallers = 4, 4
	stormTime, simLifetime = 4 * time.Minute, time.Minute
	// recoveryTime covers a Retry-After, the longest probe delay, a keepalive and a dial.
	recoveryTime = 15 * time.Minute
)

type totals struct {
	writes, unknown, notSent, spawns, serverSeconds  atomic.Int64
	rounds, tasks, failedAfterWork, panics, recycles atomic.Int64
}

// A seed fixes the faults, the calls and their times. Scheduling, jitter and the host's panics still vary.
// synctest fails a seed that leaves any goroutine behind.
func TestSimulation(t *testing.T) {
	t.Parallel()
	var sum totals
	t.Run("seeds", func(t *testing.T) {
		const shards = 4
		for shard := range shards {
			t.Run(fmt.Sprint(shard), func(t *testing.T) {
				t.Parallel()
				for seed := *firstSeed + shard; seed < *firstSeed+*seeds && !t.Failed(); seed += shards {
					synctest.Test(t, func(t *testing.T) { simulate(t, uint64(seed), &sum) })
				}
			})
		}
	})
	const year = 365 * 24 * 3600
	t.Logf("simulated %d seeds, %.2f server-years: %d spawns, %d writes",
		*seeds, float64(sum.serverSeconds.Load())/year, sum.spawns.Load(), sum.writes.Load())
	for kind, count := range map[string]*atomic.Int64{
		"writes not sent": &sum.notSent, "writes of unknown outcome": &sum.unknown,
		"writes finished after a round of input": &sum.rounds, "writes finished as a task": &sum.tasks,
		"errors after the work was done": &sum.failedAfterWork, "panics of the host's": &sum.panics,
		"drains past a lifetime": &sum.recycles,
	} {
		t.Logf("%d %s", count.Load(), kind)
		if *seeds >= 20 && count.Load() == 0 {
			t.Errorf("there were no %s, so that was not tested", kind)
		}
	}
}

// A simulation is one seed's storm. Its actors run side by side, and simchecks_test.go judges what they saw.
type simulation struct {
	t       *testing.T
	seed    uint64
	sum     *totals
	sup     *mcpkeep.Supervisor
	servers map[string]*simServer
	names   []string
	storm   context.Context
	actors  sync.WaitGroup

	// These belong to OnTransition. unaided counts a server's spawns since its last proof, probe or request.
	unaided   map[string]int
	connected map[string]time.Time

	mu     sync.Mutex
	writes []write
}

// A write is a call that must not run twice, as its caller saw it.
type write struct {
	server string
	args   mcptest.Args
	err    error
}

func (s *simulation) errorf(format string, args ...any) {
	s.t.Errorf("-first-seed=%d -seeds=1: %s", s.seed, fmt.Sprintf(format, args...))
}

func (s *simulation) random(stream int) *rand.Rand {
	return rand.New(rand.NewPCG(s.seed, uint64(stream)))
}

func upTo(r *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(r.Int64N(int64(limit)))
}

func simulate(t *testing.T, seed uint64, sum *totals) {
	s := &simulation{
		t: t, seed: seed, sum: sum,
		servers: map[string]*simServer{}, unaided: map[string]int{}, connected: map[string]time.Time{},
	}
	var calm context.CancelFunc
	s.storm, calm = context.WithTimeout(t.Context(), stormTime)
	defer calm()
	cfg, start := &config.Config{Servers: map[string]config.Server{}}, time.Now()
	for i := range simServers {
		name := fmt.Sprint("s", i)
		server := newSimServer(s.random(i))
		defer server.close()
		s.servers[name], s.names, cfg.Servers[name] = server, append(s.names, name), server.entry
	}
	var err error
	if s.sup, err = mcpkeep.New(cfg, s.options()); err != nil {
		t.Fatal(err)
	}
	s.startActors(cfg)
	if r := s.random(300); r.IntN(5) == 0 { // close in the thick of it
		time.Sleep(upTo(r, stormTime))
	} else {
		s.actors.Wait()
		s.checkRecovery()
	}
	closing := time.Now()
	if err := s.sup.Close(t.Context()); err != nil || time.Since(closing) > 10*time.Second {
		s.errorf("Close took %s: %v", time.Since(closing), err)
	}
	sum.serverSeconds.Add(simServers * int64(time.Since(start).Seconds()))
	calm()
	s.actors.Wait()
	s.checkWrites()
	s.checkServers()
}

// options give the supervisor a host whose every function panics now and then, while the storm lasts.
func (s *simulation) options() *mcpkeep.Options {
	return &mcpkeep.Options{
		Logger: slog.New(slog.NewTextHandler(simLog{s}, nil)),
		OnTransition: func(tr mcpkeep.Transition) {
			s.checkTransition(tr)
			s.mayPanic()
		},
		Transport: func(_ context.Context, name string) (mcp.Transport, error) {
			s.mayPanic()
			return s.servers[name].dial()
		},
		Resolve: func(_ context.Context, _ string, server config.Server) (config.Server, error) {
			s.mayPanic()
			return server, nil
		},
		Approve: func(context.Context, mcpkeep.Approval) error {
			s.mayPanic()
			return nil
		},
		Elicit: func(ctx context.Context, _ string, _ *mcp.ElicitParams) (*mcp.ElicitResult, error) {
			s.mayPanic()
			timing.Sleep(ctx, 2*time.Second)
			return &mcp.ElicitResult{Action: "accept"}, nil
		},
	}
}

func (s *simulation) mayPanic() {
	if s.storm.Err() == nil && rand.IntN(30) == 0 {
		s.sum.panics.Add(1)
		panic("a bug of the host's")
	}
}

func (s *simulation) startActors(cfg *config.Config) {
	for i := range simCallers {
		s.actors.Go(func() { s.makeCalls(s.random(100+i), i) })
	}
	for name, entry := range cfg.Servers {
		if entry.MaxLifetime > 0 {
			s.actors.Go(func() { s.overlapCalls(name) })
		}
	}
	s.actors.Go(func() { s.causeFaults(s.random(200)) })
}

func (s *simulation) makeCalls(r *rand.Rand, caller int) {
	endings := []string{
		"", "", "", "", "", "die", "hang", "is_error", "rpc_error", "add_tool", "progress",
		mcptest.Asks, mcptest.RunsAsTask, mcptest.FailsUnder,
	}
	for n := 0; timing.Sleep(s.storm, upTo(r, 15*time.Second)); n++ {
		args := mcptest.Args{
			ID: fmt.Sprintf("%d.%d;", caller, n), Sleep: upTo(r, 3*time.Second),
			Then: endings[r.IntN(len(endings))], Text: "extra", Size: 2,
		}
		switch args.Then {
		case mcptest.FailsUnder:
			args = mcptest.FailureAfterWork(args.ID, r.IntN)
		case mcptest.RunsAsTask:
			args.Sleep *= 5 // long enough to meet a fault
		}
		tool := []string{"write", "write", "read"}[r.IntN(3)]
		s.call(s.names[r.IntN(simServers)], tool, args, 1+upTo(r, 40*time.Second))
	}
}

// overlapCalls leaves a server no quiet moment in which to be recycled.
func (s *simulation) overlapCalls(server string) {
	const gap = 6 * time.Second
	for n := 0; timing.Sleep(s.storm, gap); n++ {
		args := mcptest.Args{ID: fmt.Sprintf("overlapping.%d;", n), Sleep: gap + time.Second}
		s.actors.Go(func() { s.call(server, "write", args, time.Minute) })
	}
}

func (s *simulation) call(server, tool string, args mcptest.Args, limit time.Duration) {
	ctx, cancel := context.WithTimeout(s.t.Context(), limit)
	defer cancel()
	start := time.Now()
	progress := mcpkeep.WithProgress(func(*mcp.ProgressNotificationParams) { s.mayPanic() })
	result, err := s.sup.Call(ctx, "mcp__"+server+"__"+tool, args, progress)
	if time.Since(start) > limit {
		s.errorf("a call with a deadline of %s took %s: %v", limit, time.Since(start), err)
	}
	if err == nil && len(result.Content) == 0 {
		s.errorf("%+v was an empty success", args)
	}
	if tool == "write" {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.writes = append(s.writes, write{server, args, err})
	}
}

func (s *simulation) causeFaults(r *rand.Rand) {
	for timing.Sleep(s.storm, upTo(r, 10*time.Second)) {
		name := s.names[r.IntN(simServers)]
		server := s.servers[name]
		// These fail only on a server that is removed, or a supervisor that is closed.
		switch r.IntN(14) {
		case 0:
			_ = s.sup.Reconnect(name)
		case 1:
			_ = s.sup.Remove(s.storm, name)
		case 2:
			server.entry.Timeout += time.Millisecond
			server.restartsDue.Add(1)
			_ = s.sup.Add(s.storm, name, server.entry)
		case 3:
			server.entry.Untrusted = !server.entry.Untrusted
			_ = s.sup.Add(s.storm, name, server.entry)
		case 4:
			server.entry.Tools.Exclude = [][]string{nil, {"echo"}, {"extra"}}[r.IntN(3)]
			_ = s.sup.Add(s.storm, name, server.entry)
		default:
			server.misbehave(r)
		}
	}
}
