package check

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/mcpkeep/mcpkeep/fsm"
)

const maxQueue = 64

// System is several machines that run at once, and send each other events. Their tables may have different
// types, so in a system every name is a plain string.
type System struct {
	Machines []Machine
	Links    []Link
	// Queue is how many events can wait for one machine, which takes them in the order in which they were
	// sent. A step that would overfill a queue waits until there is room. Zero means 1, and the most is 64.
	Queue int
}

// Machine is one of a system's machines. [Named] makes one.
type Machine struct {
	name  string
	table *fsm.Table[string, string, string, string]
}

// Named gives a table a name in a system. Several machines may have one table.
func Named[S, E, G, F ~string](name string, table *fsm.Table[S, E, G, F]) Machine {
	typed := table.Spec()
	spec := fsm.Spec[string, string, string, string]{
		Initial: string(typed.Initial), States: plain(typed.States), Events: plain(typed.Events),
		Guards: plain(typed.Guards), Effects: plain(typed.Effects),
	}
	for _, r := range typed.Rows {
		spec.Rows = append(spec.Rows, fsm.Row[string, string, string, string]{
			From: plain(r.From), On: plain(r.On), Guard: string(r.Guard), To: string(r.To), Do: plain(r.Do),
		})
	}
	for _, n := range typed.NoOps {
		spec.NoOps = append(spec.NoOps, fsm.NoOp[string, string]{From: plain(n.From), On: plain(n.On)})
	}
	built, _ := fsm.Build(spec) // it was valid under its own types
	return Machine{name, built}
}

func plain[N ~string](names []N) (all []string) {
	for _, name := range names {
		all = append(all, string(name))
	}
	return all
}

// Link makes what one machine does into an event of another, by way of that one's queue.
type Link struct {
	// The event is sent when the machine From asks for Effect, or when it Enters a state from another one.
	// A link has exactly one of the two.
	From, Effect, Enters string
	To, Event            string
	// Fresh puts the machine To back in its initial state as it takes the event. It stands for a program
	// that starts a new machine each time.
	Fresh bool
}

// States is where each of a system's machines is.
type States struct {
	network *systemNetwork
	at      control
}

type (
	systemNetwork = network[string, string, string, string]
	systemTrace   = Trace[string, string, string, string]
	systemStep    = Step[string, string, string, string]
)

// Of returns a machine's state. It panics if the system has no such machine.
func (s States) Of(machine string) string {
	i := s.mustFind(machine)
	return s.network.members[i].spec.States[s.at[i]]
}

// Waiting returns how many events are in a machine's queue. It panics if the system has no such machine.
func (s States) Waiting(machine string) int {
	queue := s.network.queueOf(s.at, s.mustFind(machine))
	if free := slices.Index(queue, 0); free >= 0 {
		return free
	}
	return len(queue)
}

func (s States) mustFind(machine string) int {
	i, err := s.network.find(machine)
	if err != nil {
		panic("check: " + err.Error())
	}
	return i
}

// ExploreSystem is [Explore] for a system. It tries every order in which the machines can take the world's
// inputs and their queues' events. The world is a [World] whose Next is given the [States], and says which
// Machine each input is for. Its After sees the steps of all the machines.
func ExploreSystem[W interface {
	comparable
	Next(States) []Input[string, string]
	After(Step[string, string, string, string]) (W, error)
}](system System, start W, properties ...Property[States, W]) (Report[string, string, string, string], error) {
	n, err := system.network()
	if err != nil {
		return Report[string, string, string, string]{}, err
	}
	return explore(n, func(at control) States { return States{n, at} }, start, properties)
}

func (s System) network() (*systemNetwork, error) {
	n := &systemNetwork{capacity: cmp.Or(s.Queue, 1)}
	switch {
	case len(s.Machines) == 0:
		return nil, errors.New("the system has no machines")
	case s.Queue < 0 || s.Queue > maxQueue:
		return nil, fmt.Errorf("a system's Queue is from 1 to %d, and not %d", maxQueue, s.Queue)
	case len(s.Links) >= math.MaxUint16:
		return nil, fmt.Errorf("%w: it has %d links or more", ErrTooLarge, math.MaxUint16)
	}
	for i, m := range s.Machines {
		if m.name == "" {
			return nil, fmt.Errorf("machine %d has no name", i+1)
		}
		if _, err := n.find(m.name); err == nil {
			return nil, fmt.Errorf("two machines are named %q", m.name)
		}
		if err := n.add(m.name, m.table); err != nil {
			return nil, err
		}
	}
	for i, l := range s.Links {
		if err := l.addTo(n); err != nil {
			return nil, fmt.Errorf("link %d: %w", i+1, err)
		}
	}
	return n, nil
}

func (l Link) addTo(n *systemNetwork) error {
	from, fromErr := n.find(l.From)
	to, toErr := n.find(l.To)
	if err := cmp.Or(fromErr, toErr); err != nil {
		return err
	}
	sender, receiver, twin := n.members[from], n.members[to], n.linkFor(l.From, to, l.Event)
	switch {
	case (l.Effect == "") == (l.Enters == ""):
		return errors.New("it needs either Effect or Enters")
	case l.Effect != "" && !slices.Contains(sender.spec.Effects, l.Effect):
		return fmt.Errorf("%s has no effect %q", l.From, l.Effect)
	case l.Enters != "" && !slices.Contains(sender.spec.States, l.Enters):
		return fmt.Errorf("%s has no state %q", l.From, l.Enters)
	case !slices.Contains(receiver.spec.Events, l.Event):
		return fmt.Errorf("%s has no event %q", l.To, l.Event)
	case twin != nil && twin.fresh != l.Fresh:
		return fmt.Errorf("an earlier link brings %s from %s too, and only one of them is Fresh", l.Event, l.From)
	}
	if receiver.queue < 0 {
		receiver.queue = n.queues
		n.queues++
	}
	n.links = append(n.links, link[string, string, string]{from, to, l.Effect, l.Enters, l.Event, l.Fresh})
	return nil
}
