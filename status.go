package mcpkeep

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os/exec"
	"slices"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/dial"
	"github.com/mcpkeep/mcpkeep/internal/server"
	"github.com/mcpkeep/mcpkeep/states"
)

// Status is one instance's state, since when, why, and what happens next. It holds no secret.
type Status struct {
	Server string `json:"server"`
	// Instance names a running copy that is one caller's own. It is empty for the server's main one.
	Instance string       `json:"instance,omitempty"`
	State    states.State `json:"state"`
	Since    time.Time    `json:"since"`
	// Cause is a stable code, listed in docs/reference/errors.md, for why the server is not serving or,
	// while a call and a keepalive both go unanswered, is not proven.
	// A stopped entry's tells "disabled" from "invalid_config". Error is the message, if something failed.
	Cause string `json:"cause,omitempty"`
	Error string `json:"error,omitempty"`
	// Step is the step of the latest dial that is under way or that failed: config, spawn,
	// handshake, auth, set_up or list.
	Step string `json:"step,omitempty"`
	// NextAttempt is when the next retry or probe is due.
	NextAttempt time.Time `json:"next_attempt,omitzero"`
	// ThrottledUntil is the end of the server's Retry-After.
	ThrottledUntil time.Time `json:"throttled_until,omitzero"`
	// BreakerOpenUntil is when an open breaker allows its trial call.
	BreakerOpenUntil time.Time `json:"breaker_open_until,omitzero"`

	Transport config.Transport `json:"transport"`
	// Protocol is the version that was last agreed, and Instructions what the server said of its use.
	Protocol     string `json:"protocol,omitempty"`
	Instructions string `json:"instructions,omitempty"`
	// Identity is the SHA-256 of the inputs that the latest dial connected with.
	Identity string `json:"identity,omitempty"`
	// Dials counts the dials since the entry was added.
	Dials int `json:"dials"`
	// Restarts counts the connections that replaced one that was lost or dropped. A wake from idleness is none.
	Restarts int `json:"restarts,omitempty"`
	// LastIncident is the latest failure of a dial or a connection, and stays after the server is back.
	LastIncident *Transition `json:"last_incident,omitempty"`
	// FailedBefore is set until a server connects, if its record says that it failed its last start in an earlier process.
	FailedBefore bool `json:"failed_before,omitempty"`
	// Tools counts the tools on offer. Dropped says which were left out as malformed, and why.
	Tools   int      `json:"tools"`
	Dropped []string `json:"dropped,omitempty"`
	// Withheld has the server's own names for the tools that tools.pin keeps from being offered or called.
	Withheld []string `json:"withheld,omitempty"`
	// Warnings says what in the entry seems not to fit the server, such as a filter that matches no tool.
	Warnings []string `json:"warnings,omitempty"`

	// PID is a running child's. ExitCode is set if a child's exit is the cause, and is -1 for a signal.
	PID      int  `json:"pid,omitempty"`
	ExitCode *int `json:"exit_code,omitempty"`
	// Stderr is the last 2 KiB of the latest child's.
	Stderr string `json:"stderr,omitempty"`
	// SkippedLines counts the output that was not JSON-RPC.
	SkippedLines int `json:"skipped_lines,omitempty"`
	// Tolerated describes the ways in which the server has departed from the protocol, and been put up with.
	Tolerated []string `json:"tolerated,omitempty"`

	Sampling SamplingCounts `json:"sampling,omitzero"`
}

// Label returns the server's name, followed by "@" and the instance's if there is one.
// [Supervisor.History], [Supervisor.Trace] and [Supervisor.Reconnect] take it.
func (s Status) Label() string { return server.Label(s.Server, s.Instance) }

// SamplingCounts counts a server's sampling requests, those that failed, and the tool uses in the answers.
type SamplingCounts struct {
	Requests int `json:"requests"`
	Errors   int `json:"errors"`
	ToolUses int `json:"tool_uses"`
}

// Status returns every entry's status, by name, each followed by those of its callers' own instances.
func (s *Supervisor) Status() []Status {
	definitions := s.servers.Definitions()
	all := make([]Status, 0, len(definitions))
	for _, d := range definitions {
		stopped := Status{Server: d.Name, State: states.Stopped, Since: d.Since, Transport: dial.TransportOf(*d.Entry())}
		if d.Problem != nil {
			stopped.Cause = d.Problem.Cause
			if !d.Entry().Disabled {
				stopped.Error, stopped.Step = d.Problem.Error(), dial.StepConfig
			}
			all = append(all, stopped)
		}
		for _, l := range d.Leases() {
			all = append(all, s.statusOf(l, stopped))
		}
	}
	return all
}

func (s *Supervisor) statusOf(l *server.Lease, status Status) Status {
	status.Instance = l.Name
	snapshot := l.Instance.Snapshot()
	if s.servers.IsClosed() && snapshot.State != states.Stopped { // another supervisor may be keeping it alive
		status.Cause = fault.Closed
		return status
	}
	addLifecycle(&status, l, snapshot)
	addConnection(&status, l.Connector)
	tools := s.servers.Catalog
	status.Tools = tools.Count(l.Key())
	if snapshot.Listing != nil {
		status.Dropped = slices.Clone(snapshot.Listing.Dropped)
		status.Warnings, status.Withheld = tools.Warnings(status.Server), tools.Withheld(l.Key())
	}
	return status
}

func addLifecycle(status *Status, l *server.Lease, snapshot *server.Snapshot) {
	status.State, status.Since, status.Cause = snapshot.State, snapshot.Since, snapshot.Cause
	status.NextAttempt = snapshot.NextAttempt
	status.ThrottledUntil, status.BreakerOpenUntil = l.Instance.ThrottledUntil(), l.Instance.BreakerOpenUntil()
	status.Dials, status.Restarts = snapshot.Dials, l.Instance.Outages().Restarts
	status.FailedBefore = snapshot.FailedBefore && snapshot.Connections == 0
	if snapshot.Incident != nil {
		status.LastIncident = new(transitionOf(l, *snapshot.Incident))
	}
	if snapshot.Failure == nil {
		return
	}
	status.Error = snapshot.Failure.Error()
	if exit, ok := errors.AsType[*exec.ExitError](snapshot.Failure); ok {
		status.ExitCode = new(exit.ExitCode())
	}
}

func addConnection(status *Status, c *dial.Connector) {
	info := c.Info()
	status.Step, status.Transport, status.Identity = info.Step, info.Transport, info.Identity
	status.Protocol, status.Instructions, status.PID = info.Protocol, info.Instructions, info.PID
	status.Stderr, status.SkippedLines = c.Stderr.Tail(), int(c.Skipped.Load())
	status.Tolerated = c.Tolerated.All().Describe()
	status.Sampling = SamplingCounts{
		Requests: int(c.Inbound.Requests.Load()),
		Errors:   int(c.Inbound.Errors.Load()),
		ToolUses: int(c.Inbound.ToolUses.Load()),
	}
}

// Describe returns what a server said of itself in its latest handshake, as it wrote it: the result of
// initialize, or on protocol 2026-07-28 that of server/discover. If there has been no handshake yet,
// and the server has no record of one, it waits for one as a call would.
func (s *Supervisor) Describe(ctx context.Context, server string) (json.RawMessage, error) {
	said, failure := s.servers.AwaitServerInfo(ctx, server)
	if failure != nil {
		return nil, errorOf(failure, "")
	}
	return bytes.Clone(said), nil
}

// Description is what one instance said of itself.
type Description struct {
	// Result is as [Supervisor.Describe] returns it. It is shared, and must not be changed.
	Result json.RawMessage
	// Instance is as in [Status]. Protocol is the version that was agreed, whatever Result seems to say.
	Instance, Protocol string
}

// Descriptions returns, by server, what a conversation's own instance has said, or else the main one. It leaves
// out the servers that have said nothing yet, and those that have parked or stopped and are not back. It waits for
// none. c may be nil.
func (s *Supervisor) Descriptions(c *Conversation) map[string]Description {
	all := map[string]Description{}
	for _, own := range s.servers.LeasesOf(c.inner()) {
		describer := own.Describer(c.inner())
		if describer == nil {
			continue
		}
		info := describer.Description()
		if info.ServerInfo != nil && !own.Instance.Snapshot().Withdrawn {
			all[own.Definition.Name] = Description{Result: info.ServerInfo, Instance: own.Name, Protocol: info.Protocol}
		}
	}
	return all
}
