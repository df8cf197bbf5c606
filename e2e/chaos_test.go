//go:build chaos && linux

package e2e

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
	"github.com/mcpkeep/mcpkeep/states"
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
	proxy   *httptest.Server // for some of those
	entry   config.Server
	forks   bool

	starts, declaredSpawns atomic.Int64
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

func newVictim(t *testing.T, i int) *victim {
	const children = 12
	s := script{Modern: i%2 == 0, Grandchild: i%5 == 0 && i < children}
	if i == 7 {
		s.On = on{"server/discover": mcptest.Exit}
	}
	if i >= children {
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		must(t, err)
		// An address of its own, so that no outgoing socket can take the port during a restart.
		s.Listen = fmt.Sprintf("127.0.7.%d:%d", i, listener.Addr().(*net.TCPAddr).Port)
		must(t, listener.Close())
	}
	entry, journal := child(t, s)
	v := &victim{name: fmt.Sprintf("s%02d", i), journal: journal, forks: s.Grandchild}
	entry.ParallelCalls = i%3 == 0
	if s.Listen != "" {
		v.launch, entry = entry, config.Server{URL: "http://" + s.Listen + "/mcp"}
		switch i % 4 {
		case 1, 2:
			entry.URL = v.putBehindProxy(t, s.Listen)
		case 3:
			entry.URL = "http://" + s.Listen + "/sse"
		}
		v.start(t)
	}
	if i%6 == 0 {
		entry.MaxLifetime = 500 * time.Millisecond
	}
	entry.Timeout, entry.ConnectTimeout, entry.Breaker.Cooldown = time.Second, 10*time.Second, 200*time.Millisecond
	entry.Retry = config.Retry{
		Delay: 20 * time.Millisecond, ProbeDelay: 200 * time.Millisecond, MaxProbeDelay: 500 * time.Millisecond,
	}
	v.entry = entry
	return v
}

// putBehindProxy returns the URL of a proxy that adds input rounds, tasks and errors under 4xx statuses.
func (v *victim) putBehindProxy(t *testing.T, address string) string {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: address})
	proxy.Transport = &http.Transport{DisableKeepAlives: true}
	proxy.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	v.proxy = serve(t, mcptest.Elaborate(proxy))
	return v.proxy.URL + "/mcp"
}

func (v *victim) arguments(id string, r *rand.Rand) args {
	arguments := args{ID: id, Sleep: time.Duration(r.IntN(80)) * time.Millisecond, Then: "progress", Size: 1}
	if v.proxy != nil {
		arguments.Then = []string{"", mcptest.Asks, mcptest.RunsAsTask, mcptest.FailsUnder}[r.IntN(4)]
	}
	if arguments.Then == mcptest.FailsUnder {
		return mcptest.FailureAfterWork(id, r.IntN)
	}
	return arguments
}

func descriptors() int {
	open, _ := os.ReadDir("/proc/self/fd")
	return len(open)
}

// A chaos is a storm of calls and faults, on a host whose functions panic now and then.
type chaos struct {
	*fixture
	storm   context.Context
	victims []*victim
	// outcomes holds each write's error, by its id.
	outcomes                 sync.Map
	overruns, panics, drains atomic.Int64
}

func (c *chaos) mayPanic() {
	if c.storm.Err() == nil && rand.IntN(50) == 0 {
		c.panics.Add(1)
		panic("a bug of the host's")
	}
}

func (c *chaos) configure(o *mcpkeep.Options) {
	o.Logger = nil
	o.OnTransition = func(step mcpkeep.Transition) {
		c.count(step)
		c.mayPanic()
	}
	o.Approve = func(context.Context, mcpkeep.Approval) error {
		c.mayPanic()
		return nil
	}
	o.Elicit = func(context.Context, string, *mcp.ElicitParams) (*mcp.ElicitResult, error) {
		c.mayPanic()
		return &mcp.ElicitResult{Action: "accept"}, nil
	}
}

func (c *chaos) count(step mcpkeep.Transition) {
	v := c.victims[slices.IndexFunc(c.victims, func(v *victim) bool { return v.name == step.Server })]
	if step.Event == states.Drain {
		c.drains.Add(1)
	}
	if step.Event == states.Start {
		v.starts.Add(1)
	}
	dials := slices.Contains(step.Effects, states.Dial) || slices.Contains(step.Effects, states.DialAttended)
	if dials || step.Event == states.Respawned {
		v.declaredSpawns.Add(1)
	}
}

// The goroutine check is TestMain's.
func TestChaos(t *testing.T) {
	serve(t, nil).Close() // the poller's own descriptors come with the first socket
	before, cfg := descriptors(), &config.Config{Servers: servers{}}
	storm, calm := context.WithTimeout(t.Context(), 5*time.Minute)
	c := &chaos{storm: storm}
	for i := range chaosServers {
		v := newVictim(t, i)
		c.victims, cfg.Servers[v.name] = append(c.victims, v), v.entry
	}
	impatient := waits(func(w *timing.Waits) { w.Keepalive, w.LearnFate = time.Second, time.Second })
	c.fixture = startAll(t, cfg, impatient, c.configure)
	var actors sync.WaitGroup
	for caller := range chaosCallers {
		actors.Go(func() { c.makeCalls(caller) })
	}
	actors.Go(c.editPolicies)
	faults := c.wreak()
	calm()
	actors.Wait()
	for _, v := range c.victims {
		if v.process != nil {
			_ = v.process.Process.Signal(syscall.SIGCONT)
		}
		eventually(t, v.name+" serving again", func() bool {
			_, err := c.Call(t.Context(), "mcp__"+v.name+"__read", nil)
			return err == nil
		})
	}
	c.close()
	c.report()
	t.Logf("%d faults, %d panics of the host's, %d drains past a lifetime, %d overrun deadlines",
		faults, c.panics.Load(), c.drains.Load(), c.overruns.Load())
	equal(t, "faults", faults, chaosFaults)
	equal(t, "there were panics and drains", c.panics.Load() > 0 && c.drains.Load() > 0, true)
	equal(t, "overrun deadlines", c.overruns.Load(), 0)
	_, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil)
	equal(t, "no child of ours is left, watchdogs included", errors.Is(err, syscall.ECHILD), true)
	equal(t, "descriptors", descriptors(), before)
}

func (c *chaos) makeCalls(caller int) {
	r := rand.New(rand.NewPCG(1, uint64(caller)))
	progress := mcpkeep.WithProgress(func(*mcp.ProgressNotificationParams) { c.mayPanic() })
	for n := 0; timing.Sleep(c.storm, time.Duration(r.IntN(400))*time.Millisecond); n++ {
		v, id := c.victims[r.IntN(chaosServers)], fmt.Sprint(caller, ".", n)
		limit := time.Duration(50+r.IntN(2000)) * time.Millisecond
		ctx, cancel := context.WithTimeout(c.t.Context(), limit)
		begun := time.Now()
		_, err := c.Call(ctx, "mcp__"+v.name+"__write", v.arguments(id, r), progress)
		cancel()
		if took := time.Since(begun); took > limit+slack {
			c.t.Logf("at %s, a deadline of %s took %s: %v", time.Now().Format(time.StampMilli), limit, took, err)
			c.overruns.Add(1)
		}
		c.outcomes.Store(id, err)
	}
}

func (c *chaos) editPolicies() {
	r := rand.New(rand.NewPCG(3, 0))
	for timing.Sleep(c.storm, 100*time.Millisecond) {
		v := c.victims[r.IntN(chaosServers)]
		entry := v.entry
		entry.Untrusted, entry.Tools.Exclude = r.IntN(2) == 0, [][]string{nil, {"echo"}}[r.IntN(2)]
		equal(c.t, "an edit's error", c.Add(c.t.Context(), v.name, entry), nil)
	}
}

func (c *chaos) wreak() (faults int) {
	r := rand.New(rand.NewPCG(2, 0))
	for faults < chaosFaults && timing.Sleep(c.storm, 70*time.Millisecond) {
		i := r.IntN(chaosServers)
		signal := []syscall.Signal{syscall.SIGKILL, syscall.SIGKILL, syscall.SIGSTOP}[r.IntN(3)]
		switch v, pid := c.victims[i], c.Status()[i].PID; {
		case v.process != nil && signal == syscall.SIGKILL:
			v.kill()
			v.start(c.t)
		case v.process != nil:
			must(c.t, v.process.Process.Signal(signal))
		case pid <= 1 || syscall.Kill(pid, signal) != nil:
			continue
		}
		faults++
	}
	return faults
}

// end stops what the test itself runs, and checks the victim's processes against the table's steps.
func (v *victim) end(t *testing.T) (processes int) {
	if v.process != nil {
		v.kill()
	}
	if v.proxy != nil {
		v.proxy.Close()
	}
	processes = v.journal.Count("spawn")
	declared := int(v.declaredSpawns.Load())
	if v.forks {
		declared *= 2
	}
	if v.process == nil && processes > declared {
		t.Errorf("%s had %d processes, and the table knew of %d", v.name, processes, declared)
	}
	equal(t, v.name+"'s starts, whatever the edits of policy", v.starts.Load(), 1)
	equal(t, v.name+"'s processes are gone", allGone(v.journal.Journal("spawn ")), true)
	return processes
}

// report holds what each caller was told against the servers' own ledgers of what ran.
func (c *chaos) report() {
	t, runs, processes := c.t, map[string]int{}, 0
	for _, v := range c.victims {
		processes += v.end(t)
		for _, id := range v.journal.Journal("write ") {
			runs[id]++
		}
	}
	var answered, afterInput, ownErrors, notSent, unknown, twice int
	for key, outcome := range c.outcomes.Range {
		id := key.(string)
		err, _ := outcome.(error)
		ran, secondRounds := runs[id], runs[mcptest.SecondRound+id]
		afterInput += secondRounds
		isNotSent := errors.Is(err, mcpkeep.ErrNotSent)
		switch {
		case ran > 1 || secondRounds > 1:
			twice++
		case err == nil && ran == 1:
			answered++
		case isNotSent && ran == 0:
			notSent++
		case !isNotSent && errors.Is(err, mcpkeep.ErrOutcomeUnknown):
			unknown++
		case !isNotSent && ran == 1 && errors.As(err, new(*jsonrpc.Error)):
			ownErrors++
		default:
			t.Errorf("write %s ran %d times, and returned: %v", id, ran, err)
		}
	}
	t.Logf("%d processes; writes: %d answered, %d failed after the work, %d not sent, %d of unknown outcome, "+
		"%d run twice; %d rounds of input", processes, answered, ownErrors, notSent, unknown, twice, afterInput)
	equal(t, "writes run twice", twice, 0)
	equal(t, "every outcome occurred", min(answered, afterInput, ownErrors, notSent, unknown) > 0, true)
}
