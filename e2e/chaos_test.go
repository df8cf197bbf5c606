//go:build chaos && linux

package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

const (
	chaosServers, chaosCallers, chaosFaults = 20, 100, 500
	// slack is what a loaded machine's scheduler may add to a deadline.
	slack = time.Second
)

// A victim is a stdio child of the supervisor's, or an HTTP server that the test restarts.
type victim struct {
	name    string
	journal *mcptest.Server
	launch  config.Server // for an HTTP server
	process *exec.Cmd
}

func (v *victim) start(t *testing.T) {
	v.process = exec.CommandContext(t.Context(), v.launch.Command, v.launch.Args...)
	_, err := v.process.StdinPipe()
	must(t, errors.Join(err, v.process.Start()))
}

func (v *victim) kill() {
	_ = v.process.Process.Kill()
	_ = v.process.Wait()
}

func newVictim(t *testing.T, i int) (*victim, config.Server) {
	s := script{Modern: i%2 == 0, Grandchild: i%5 == 0 && i < 12}
	if i >= 12 {
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		must(t, err)
		// An address of its own, so that no outgoing socket can take the port during a restart.
		s.Listen = fmt.Sprintf("127.0.7.%d:%d", i, listener.Addr().(*net.TCPAddr).Port)
		must(t, listener.Close())
	}
	entry, journal := child(t, s)
	v := &victim{name: fmt.Sprintf("s%02d", i), journal: journal}
	if entry.ParallelCalls = i%3 == 0; s.Listen != "" {
		v.launch, entry = entry, config.Server{URL: "http://" + s.Listen + []string{"/mcp", "/mcp", "/mcp", "/sse"}[i%4]}
		v.start(t)
	}
	entry.Timeout, entry.ConnectTimeout, entry.Breaker.Cooldown = time.Second, 10*time.Second, 200*time.Millisecond
	entry.Retry = config.Retry{Delay: 20 * time.Millisecond, ProbeDelay: 200 * time.Millisecond, MaxProbeDelay: 500 * time.Millisecond}
	return v, entry
}

func descriptors() int {
	open, _ := os.ReadDir("/proc/self/fd")
	return len(open)
}

// The goroutine check is TestMain's.
func TestChaos(t *testing.T) {
	serve(t, nil).Close() // the poller's own descriptors come with the first socket
	before, cfg := descriptors(), &config.Config{Servers: servers{}}
	victims := make([]*victim, chaosServers)
	for i := range victims {
		var entry config.Server
		victims[i], entry = newVictim(t, i)
		cfg.Servers[victims[i].name] = entry
	}
	f := startAll(t, cfg, waits(func(w *timing.Waits) { w.Keepalive, w.LearnFate = time.Second, time.Second }), func(o *mcpkeep.Options) { o.Logger = nil })
	storm, calm := context.WithTimeout(t.Context(), 5*time.Minute)
	var outcomes sync.Map
	var overruns atomic.Int64
	var callers sync.WaitGroup
	for caller := range chaosCallers {
		callers.Go(func() {
			r := rand.New(rand.NewPCG(1, uint64(caller)))
			for n := 0; timing.Sleep(storm, time.Duration(r.IntN(400))*time.Millisecond); n++ {
				id, limit := fmt.Sprint(caller, ".", n), time.Duration(50+r.IntN(2000))*time.Millisecond
				ctx, cancel := context.WithTimeout(t.Context(), limit)
				begun := time.Now()
				_, err := f.Call(ctx, "mcp__"+victims[r.IntN(chaosServers)].name+"__write", args{ID: id, Sleep: time.Duration(r.IntN(80)) * time.Millisecond})
				if cancel(); time.Since(begun) > limit+slack {
					overruns.Add(1)
				}
				outcomes.Store(id, err)
			}
		})
	}
	faults := wreak(storm, t, f, victims)
	calm()
	callers.Wait()
	for _, v := range victims {
		if v.process != nil {
			_ = v.process.Process.Signal(syscall.SIGCONT)
		}
		eventually(t, v.name+" serving again", func() bool {
			_, err := f.Call(t.Context(), "mcp__"+v.name+"__read", nil)
			return err == nil
		})
	}
	f.close()
	report(t, victims, &outcomes)
	t.Logf("%d faults, %d overrun deadlines", faults, overruns.Load())
	equal(t, "faults", faults, chaosFaults)
	equal(t, "overrun deadlines", overruns.Load(), 0)
	_, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil)
	equal(t, "no child of ours is left, watchdogs included", errors.Is(err, syscall.ECHILD), true)
	equal(t, "descriptors", descriptors(), before)
}

func wreak(storm context.Context, t *testing.T, f *fixture, victims []*victim) (faults int) {
	for r := rand.New(rand.NewPCG(2, 0)); faults < chaosFaults && timing.Sleep(storm, 70*time.Millisecond); {
		i, signal := r.IntN(chaosServers), []syscall.Signal{syscall.SIGKILL, syscall.SIGKILL, syscall.SIGSTOP}[r.IntN(3)]
		switch v, pid := victims[i], f.Status()[i].PID; {
		case v.process != nil && signal == syscall.SIGKILL:
			v.kill()
			v.start(t)
		case v.process != nil:
			must(t, v.process.Process.Signal(signal))
		case pid <= 1 || syscall.Kill(pid, signal) != nil:
			continue
		}
		faults++
	}
	return faults
}

func report(t *testing.T, victims []*victim, outcomes *sync.Map) {
	runs, processes := map[string]int{}, 0
	for _, v := range victims {
		if v.process != nil {
			v.kill()
		}
		for _, id := range v.journal.Journal("write ") {
			runs[id]++
		}
		processes += v.journal.Count("spawn")
		equal(t, v.name+"'s processes are gone", allGone(v.journal.Journal("spawn ")), true)
	}
	var answered, notSent, unknown, twice int
	for id, outcome := range outcomes.Range {
		err, _ := outcome.(error)
		ran := runs[id.(string)]
		switch {
		case ran > 1:
			twice++
		case err == nil && ran == 1:
			answered++
		case errors.Is(err, mcpkeep.ErrNotSent) && ran == 0:
			notSent++
		case errors.Is(err, mcpkeep.ErrOutcomeUnknown):
			unknown++
		default:
			t.Errorf("write %s ran %d times, and returned: %v", id, ran, err)
		}
	}
	t.Logf("%d processes; writes: %d answered, %d not sent, %d of unknown outcome, %d run twice", processes, answered, notSent, unknown, twice)
	equal(t, "writes run twice", twice, 0)
	equal(t, "all three outcomes occurred", answered > 0 && notSent > 0 && unknown > 0, true)
}
