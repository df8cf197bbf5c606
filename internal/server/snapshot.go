package server

import (
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/internal/client/inbound"
	"github.com/mcpkeep/mcpkeep/states"
)

// Snapshot is a server's state after one step. It is immutable.
type Snapshot struct {
	State states.State
	Since time.Time
	// Cause and Failure say why the server is not serving, or not proven. Failure is nil if nothing failed.
	Cause   string
	Failure *fault.Error
	// NextAttempt is when the next dial is due, if one is.
	NextAttempt time.Time
	// Listing is nil while no tools are published.
	Listing *listing.Listing
	// Withdrawn is set from when the server parks or stops until it has connected again, and so during a probe too.
	Withdrawn bool
	// Dials counts those begun, and Connections those that succeeded.
	Dials, Connections int
	// Incident is the latest step in which a dial or a connection failed, however long ago, or nil.
	Incident *Record
	// FailedBefore is set if the server's record said, at the start, that its last start had failed.
	FailedBefore bool
	// changed is closed when there is a newer snapshot.
	changed chan struct{}

	// connection is nil unless the server is serving.
	connection *connection
	// waitIsFree is set while calls wait for something of our own doing, which is bounded: the end of a
	// predecessor, or a drain. That wait does not use up their patience.
	waitIsFree bool
}

// client returns the live connection, or nil.
func (s *Snapshot) client() *client.Client {
	if s.connection == nil {
		return nil
	}
	return s.connection.client
}

// ready reports whether the server is serving, or has its tools listed and will connect on a call.
func (s *Snapshot) ready() bool {
	awaitsACall := s.State == states.Dormant && s.Listing != nil
	return s.State.Serving() || awaitsACall
}

// awaitsTools reports whether the server's own list is still to come. A record that stands in meanwhile may lack some tools.
func (s *Snapshot) awaitsTools() bool {
	return s.Listing == nil || s.Listing.Cached && s.State != states.Dormant
}

// Refusing reports whether calls fail at once.
func (s *Snapshot) Refusing() bool { return s.State == states.Parked || s.State == states.Stopped }

// why returns the last failure as the end of a sentence, or "".
func (s *Snapshot) why() string {
	if s.Failure == nil {
		return ""
	}
	return "; the last failure was: " + s.Failure.Error()
}

// refusal says why a parked or stopped server takes no calls.
func (s *Snapshot) refusal() *fault.Error {
	if s.Failure != nil {
		return s.Failure
	}
	return fault.New(fault.Request, s.Cause, "the server is stopped (%s)", s.Cause)
}

// describe updates the state, its start and its cause, after a row has fired.
func (s *Snapshot) describe(r *Record) {
	state, event, cause := r.Outcome.State, r.Input.Event, r.Input.Cause
	entered := state != s.State
	if entered {
		s.State, s.Since = state, r.At
	}
	switch {
	case r.Outcome.Guard == states.Unheard, event == states.Preceded:
		s.Cause, s.Failure = cause, r.Failure
	case event == states.Crowded && s.Failure == nil:
		s.Cause = cause
	case event == states.SlotFree && s.Failure == nil:
		s.Cause = ""
	case !entered:
	case state.Serving():
		s.Cause, s.Failure = "", nil
	case cause != "":
		s.Cause, s.Failure = cause, r.Failure
	case event == states.Expire:
		s.Cause = fault.Recycled
	case event == states.Reconnect && s.Failure == nil:
		s.Cause = fault.Requested
	}
	if entered && !state.Serving() && r.Failure != nil {
		s.Incident = new(*r)
	}
}

// publishSnapshot comes before the listeners hear of a step, so that what they then ask agrees with it.
func (in *Instance) publishSnapshot() {
	snapshot := in.next
	snapshot.changed = make(chan struct{})
	previous := in.snapshot.Swap(&snapshot)
	in.announceSteps()
	if previous != nil {
		close(previous.changed)
	}
}

func (in *Instance) announceSteps() {
	in.listenersMu.Lock()
	defer in.listenersMu.Unlock()
	for _, record := range in.unannounced {
		for _, l := range in.listeners {
			l.stepped(record)
		}
	}
	for _, method := range in.unannouncedLists {
		for _, l := range in.listeners {
			l.hear(inbound.Notification{Method: method})
		}
	}
	in.unannounced, in.unannouncedLists = nil, nil
}
