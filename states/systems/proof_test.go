package systems

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/fsm/check"
	"github.com/mcpkeep/mcpkeep/states"
	"github.com/mcpkeep/mcpkeep/states/calls"
	"github.com/mcpkeep/mcpkeep/states/handshakes"
	"github.com/mcpkeep/mcpkeep/states/heldcalls"
)

var whole = flag.Bool("whole", false, "also explore all the machines as one system, which is slow")

var (
	write          = callKind{}
	read           = callKind{safe: true}
	elaborateWrite = callKind{elaborate: true}
	elaborateRead  = callKind{safe: true, elaborate: true}
)

// The systems. Each is given its design when it is explored.
var (
	twoCallers  = setup{hasLifecycle: true, calls: []callKind{write, read}, asksMidCall: true, faults: unlimited}
	longWrite   = setup{hasLifecycle: true, calls: []callKind{elaborateWrite}, faults: unlimited}
	longRead    = setup{hasLifecycle: true, calls: []callKind{elaborateRead}, faults: unlimited}
	heldWrite   = setup{hasHeld: true, calls: []callKind{elaborateWrite}, asksMidCall: true}
	heldWithBob = setup{hasHeld: true, calls: []callKind{elaborateWrite, write}, asksMidCall: true}
)

const (
	child, url = false, true
	// enoughFaults can leave any memory of another kind of server, and then drop the connection.
	enoughFaults = 4
)

func dialling(server serverKind, remote bool, faults int8) setup {
	return setup{hasLifecycle: true, hasHandshake: true, faults: faults, server: server, remote: remote}
}

func allSystems() map[string]setup {
	all := map[string]setup{
		"two callers": twoCallers, "a long write": longWrite, "a long read": longRead,
		"a held call": heldWrite, "a held call and another": heldWithBob,
		"a URL that " + string(sseOnly): dialling(sseOnly, url, enoughFaults),
	}
	for _, server := range []serverKind{modern, legacy, deaf, fragile, ancient} {
		all["a child that "+string(server)] = dialling(server, child, enoughFaults)
		all["a URL that "+string(server)] = dialling(server, url, enoughFaults)
	}
	return all
}

type report = check.Report[string, string, string, string]

// explore proves the promises that concern the setup's machines. Those about a step are in the world's After.
func (s setup) explore(d design) (report, error) {
	s.design = d
	var properties []check.Property[check.States, world]
	for i := range s.calls {
		properties = append(properties, callEnds(i))
	}
	if s.hasHeld {
		properties = append(properties, heldProperties...)
	}
	if s.hasLifecycle && len(s.calls) == 0 {
		properties = append(properties, isServed)
	}
	return check.ExploreSystem(s.system(), world{setup: &s}, properties...)
}

func TestThePromisesHold(t *testing.T) {
	t.Parallel()
	unused, total := map[string][]int{}, 0
	for name, s := range allSystems() {
		found, err := s.explore(ourDesign())
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		t.Logf("%s: %d configurations", name, found.Configurations)
		total += found.Configurations
		if found.Blocked > 0 {
			t.Errorf("%s: %d steps waited for room, so the queues are too short for a proof", name, found.Blocked)
		}
		for machine, has := range map[string]bool{
			callers[0]: len(s.calls) > 0, requests[0]: len(s.calls) > 0, held: s.hasHeld, inbound: s.asksMidCall,
		} {
			rows := found.UnusedRowsOf[machine]
			if before, seen := unused[machine]; seen {
				rows = slices.DeleteFunc(rows, func(row int) bool { return !slices.Contains(before, row) })
			}
			if has {
				unused[machine] = rows
			}
		}
	}
	for machine, rows := range unused {
		if len(rows) > 0 {
			t.Errorf("no system fires the rows of %s at %v, so the world lacks an event", machine, rows)
		}
	}
	t.Logf("in all: %d configurations", total)
}

func TestTheWholeAsOneSystem(t *testing.T) {
	if !*whole {
		t.Skip("it needs -whole")
	}
	s := dialling(fragile, child, 1)
	s.hasHeld, s.asksMidCall, s.calls = true, true, []callKind{write, write}
	found, err := s.explore(ourDesign())
	if err != nil || found.Blocked > 0 {
		t.Fatalf("%d steps waited for room: %v", found.Blocked, err)
	}
	t.Logf("%d configurations", found.Configurations)
}

// instead makes a table answer one event in one state with this row alone.
func instead[S, E, G, F ~string](s *fsm.Spec[S, E, G, F], from S, on E, to S, do ...F) {
	others := func(events []E, state S) []E {
		return slices.DeleteFunc(slices.Clone(events), func(event E) bool { return state == from && event == on })
	}
	rows := []fsm.Row[S, E, G, F]{{From: []S{from}, On: []E{on}, To: to, Do: do}}
	for _, r := range s.Rows {
		for _, state := range r.From {
			if events := others(r.On, state); len(events) > 0 {
				rows = append(rows, fsm.Row[S, E, G, F]{From: []S{state}, On: events, Guard: r.Guard, To: r.To, Do: r.Do})
			}
		}
	}
	var noOps []fsm.NoOp[S, E]
	for _, noOp := range s.NoOps {
		for _, state := range noOp.From {
			noOps = append(noOps, fsm.NoOp[S, E]{From: []S{state}, On: others(noOp.On, state)})
		}
	}
	s.Rows, s.NoOps = rows, noOps
}

// A mutant is a mistake, the system that shows it, and the promise that it breaks there.
type mutant struct {
	in     setup
	breaks string
	plant  func(*design)
}

var mutants = map[string]mutant{
	// mcpkeep once had each of these.
	"an error with the request's id is taken for a refusal": {heldWrite, "no write runs twice", func(d *design) {
		instead(&d.request, "running", "disown", "idle", "unrun", "may_pass", "lost")
	}},
	"a later round that is refused is called not sent": {heldWrite, "nothing that ran is called not sent", func(d *design) {
		instead(&d.call, calls.NextRound, calls.Unrun, calls.NotSent)
	}},
	"a lost session spends a safe call's resend": {twoCallers, "a refusal that proves that nothing ran", func(d *design) {
		instead(&d.call, calls.SafeRepeat, calls.Unrun, calls.Unknown)
	}},
	"a caller whose call has returned is forgotten": {twoCallers, "no question reaches another caller", func(d *design) {
		d.forgetsCallerAt = names{"reply"}
	}},
	"a caller whose call has timed out is forgotten": {heldWithBob, "no question reaches another caller", func(d *design) {
		d.forgetsCallerAt = names{"time_out"}
	}},

	// These show that the other promises can fail too.
	"a dropped connection is taken for proof that nothing ran": {twoCallers, "nothing that ran is called", func(d *design) {
		instead(&d.request, "running", "dropped", "idle", "unrun", "may_pass")
	}},
	"epochs are not checked": {twoCallers, "lifecycle: fsm: ", func(d *design) { d.ignoresEpochs = true }},
	"a task is polled past its deadline": {heldWrite, "every call ends", func(d *design) {
		instead(&d.call, calls.Following, calls.GaveUp, "", calls.Poll)
	}},
	"a client that leaves cancels nothing": {heldWrite, "no call runs on for nobody", func(d *design) {
		instead(&d.held, heldcalls.Running, heldcalls.Leave, heldcalls.Abandoned)
	}},
	"an outcome is kept for ever": {heldWrite, "every held call ends", func(d *design) {
		instead(&d.held, heldcalls.Finished, heldcalls.Expire, "")
	}},
	"each arrival begins the dial afresh": {dialling(legacy, child, 0), "an instance that is wanted", func(d *design) {
		instead(&d.lifecycle, states.Connecting, states.Demand, "", states.Drop, states.Dial)
	}},
	"a death on server/discover leaves no note for the next dial": {dialling(fragile, child, 1), "an instance that is wanted", func(d *design) {
		for i, r := range d.handshake.Rows {
			d.handshake.Rows[i].Do = slices.DeleteFunc(r.Do, func(f handshakes.Effect) bool { return f == handshakes.Suspect })
		}
	}},
	"what was remembered of another server is kept": {dialling(modern, url, enoughFaults), "an instance that is wanted", func(d *design) {
		for i, r := range d.handshake.Rows {
			d.handshake.Rows[i].Do = slices.DeleteFunc(r.Do, func(f handshakes.Effect) bool { return f == handshakes.Forget })
		}
	}},
}

func (m mutant) explore() (report, error) {
	d := ourDesign()
	m.plant(&d)
	return m.in.explore(d)
}

func TestEachMutantBreaksItsPromise(t *testing.T) {
	t.Parallel()
	for name, m := range mutants {
		_, err := m.explore()
		if !strings.HasPrefix(fmt.Sprint(err), m.breaks) {
			t.Errorf("%s: want %q, got %v", name, m.breaks, err)
			continue
		}
		t.Logf("%s: %v", name, err)
	}
}
