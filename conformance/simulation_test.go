package conformance

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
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
	"github.com/mcpkeep/mcpkeep/states"
)

var (
	seeds     = flag.Int("seeds", 200, "how many seeds to simulate")
	firstSeed = flag.Int("first-seed", 0, "the first seed")
	idleTime  = flag.Duration("idle", 0, "simulated quiet time after each seed's faults")
)

const (
	simServers, simCallers = 4, 4
	stormTime              = 4 * time.Minute
	// recoveryTime covers a Retry-After, the longest probe delay, a keepalive and a dial.
	recoveryTime = 15 * time.Minute
)

type totals struct{ calls, unknown, notSent, dials, serverSeconds atomic.Int64 }

// A seed fixes the faults, the calls and their times. Scheduling and jitter still vary.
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
	if *seeds >= 10 && (sum.unknown.Load() == 0 || sum.notSent.Load() == 0) {
		t.Error("the faults broke no calls, so nothing was tested")
	}
	t.Logf("simulated %d seeds, %.2f server-years: %d dials, %d writes (%d not sent, %d of unknown outcome)", *seeds,
		float64(sum.serverSeconds.Load())/(365*24*3600), sum.dials.Load(), sum.calls.Load(), sum.notSent.Load(), sum.unknown.Load())
}

type simulation struct {
	t       *testing.T
	seed    uint64
	sum     *totals
	sup     *mcpkeep.Supervisor
	servers map[string]*simServer
	names   []string
	// unaided counts each server's dials since its last proof, probe or request of the host's.
	unaided map[string]int

	mu       sync.Mutex
	outcomes map[string]error // by write id
}

func (s *simulation) errorf(format string, args ...any) {
	s.t.Errorf("-first-seed=%d -seeds=1: %s", s.seed, fmt.Sprintf(format, args...))
}

func simulate(t *testing.T, seed uint64, sum *totals) {
	s := &simulation{t: t, seed: seed, sum: sum, servers: map[string]*simServer{}, unaided: map[string]int{}, outcomes: map[string]error{}}
	random := func(stream int) *rand.Rand { return rand.New(rand.NewPCG(seed, uint64(stream))) }
	cfg, start := &config.Config{Servers: map[string]config.Server{}}, time.Now()
	for i := range simServers {
		name := fmt.Sprint("s", i)
		server := newSimServer(random(i))
		defer server.close()
		s.servers[name], s.names, cfg.Servers[name] = server, append(s.names, name), server.entry
	}
	var err error
	s.sup, err = mcpkeep.New(cfg, &mcpkeep.Options{
		OnTransition: s.countDials,
		Transport:    func(_ context.Context, name string) (mcp.Transport, error) { return s.servers[name].dial() },
	})
	if err != nil {
		t.Fatal(err)
	}
	storm, calm := context.WithTimeout(t.Context(), stormTime)
	defer calm()
	var actors sync.WaitGroup
	for i := range simCallers {
		actors.Go(func() { s.makeCalls(storm, random(100+i), i) })
	}
	actors.Go(func() { s.causeFaults(storm, random(200)) })
	if r := random(300); r.IntN(5) == 0 { // close in the thick of it
		time.Sleep(upTo(r, stormTime))
	} else {
		actors.Wait()
		s.checkRecovery()
	}
	closing := time.Now()
	if err := s.sup.Close(t.Context()); err != nil || time.Since(closing) > 10*time.Second {
		s.errorf("Close took %s: %v", time.Since(closing), err)
	}
	sum.serverSeconds.Add(simServers * int64(time.Since(start).Seconds()))
	calm()
	actors.Wait()
	s.checkRecords()
}

func upTo(r *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(r.Int64N(int64(limit)))
}

func (s *simulation) countDials(tr mcpkeep.Transition) {
	if slices.Contains(tr.Effects, states.Refill) || slices.Contains([]states.Event{states.Start, states.Demand, states.Reconnect, states.SelfProbe}, tr.Event) {
		s.unaided[tr.Server] = 0
	}
	if slices.Contains(tr.Effects, states.Dial) || slices.Contains(tr.Effects, states.DialAttended) {
		s.sum.dials.Add(1)
		s.servers[tr.Server].allowed.Add(2) // an old server may cost one more connection
		if s.unaided[tr.Server]++; s.unaided[tr.Server] > maxUnaidedDials {
			s.errorf("%s dialled past its budget\n%s", tr.Server, s.sup.Trace(tr.Server))
		}
	}
}

func (s *simulation) makeCalls(storm context.Context, r *rand.Rand, caller int) {
	for n := 0; timing.Sleep(storm, upTo(r, 15*time.Second)); n++ {
		args := mcptest.Args{ID: fmt.Sprintf("%d.%d;", caller, n), Sleep: upTo(r, 3*time.Second),
			Then: []string{"", "", "", "", "", "die", "hang", "is_error", "rpc_error", "add_tool"}[r.IntN(10)], Text: "extra"}
		server, tool, limit := s.names[r.IntN(simServers)], []string{"write", "write", "read"}[r.IntN(3)], 1+upTo(r, 40*time.Second)
		ctx, cancel := context.WithTimeout(s.t.Context(), limit)
		start := time.Now()
		_, err := s.sup.Call(ctx, "mcp__"+server+"__"+tool, args)
		if cancel(); time.Since(start) > limit {
			s.errorf("a call with a deadline of %s took %s: %v", limit, time.Since(start), err)
		}
		if tool == "write" {
			s.mu.Lock()
			s.outcomes[server+" "+args.ID] = err
			s.mu.Unlock()
		}
	}
}

func (s *simulation) causeFaults(storm context.Context, r *rand.Rand) {
	for timing.Sleep(storm, upTo(r, 12*time.Second)) {
		name := s.names[r.IntN(simServers)]
		server := s.servers[name]
		// These fail only on a server that is removed, or a supervisor that is closed.
		switch r.IntN(12) {
		case 0:
			_ = s.sup.Reconnect(name)
		case 1:
			_ = s.sup.Remove(storm, name)
		case 2:
			server.entry.Timeout += time.Second
			_ = s.sup.Add(storm, name, server.entry)
		default:
			server.misbehave(r)
		}
	}
}

func (s *simulation) checkRecovery() {
	for name, server := range s.servers {
		server.set(healthy)
		if err := s.sup.Add(s.t.Context(), name, server.entry); err != nil {
			s.errorf("adding %s: %v", name, err)
		}
	}
	time.Sleep(recoveryTime + *idleTime)
	for _, name := range s.names {
		if _, err := s.sup.Call(s.t.Context(), "mcp__"+name+"__read", nil); err != nil {
			s.errorf("%s did not recover: %v\n%s", name, err, s.sup.Trace(name))
		}
	}
}

func (s *simulation) checkRecords() {
	for key, err := range s.outcomes {
		name, id, _ := strings.Cut(key, " ")
		runs, notSent, unknown := s.servers[name].Count("write "+id), errors.Is(err, mcpkeep.ErrNotSent), errors.Is(err, mcpkeep.ErrOutcomeUnknown)
		if runs > 1 || notSent && (runs > 0 || unknown) || !notSent && !unknown && runs == 0 {
			s.errorf("write %s ran %d times, and returned: %v", key, runs, err)
		}
		if s.sum.calls.Add(1); notSent {
			s.sum.notSent.Add(1)
		} else if unknown {
			s.sum.unknown.Add(1)
		}
	}
	if tools := s.sup.Tools(); len(tools) > 0 {
		s.errorf("%d tools are listed after Close", len(tools))
	}
	for name, server := range s.servers {
		if server.allowed.Load() < 0 {
			s.errorf("%s was connected to outside the table's dials", name)
		}
		if text := s.sup.Trace(name); text != "" {
			recorded, err := Parse(strings.NewReader(text))
			if err == nil {
				err = Replay(recorded, Reference())
			}
			if err != nil {
				s.errorf("the trace of %s: %v\n%s", name, err, text)
			}
		}
	}
}
