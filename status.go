package mcpkeep

import (
	"errors"
	"os/exec"
	"slices"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/dial"
	driver "github.com/mcpkeep/mcpkeep/internal/server"
	"github.com/mcpkeep/mcpkeep/states"
)

// Status is one server's state, since when, why, and what happens next. It holds no secret.
type Status struct {
	Server string       `json:"server"`
	State  states.State `json:"state"`
	Since  time.Time    `json:"since"`
	// Cause is a stable code, listed in docs/failures.md, for why the server is not serving or,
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
	// Restarts counts its connections after the first. With each, the server's state was lost.
	Restarts int `json:"restarts,omitempty"`
	// LastIncident is the latest failure of a dial or a connection, and stays after the server is back.
	LastIncident *Transition `json:"last_incident,omitempty"`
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

// SamplingCounts counts a server's sampling requests, those that failed, and the tool uses in the answers.
type SamplingCounts struct {
	Requests int `json:"requests"`
	Errors   int `json:"errors"`
	ToolUses int `json:"tool_uses"`
}

// Status returns every entry's status, by name.
func (s *Supervisor) Status() []Status {
	entries := s.sortedEntries()
	all := make([]Status, len(entries))
	for i, e := range entries {
		all[i] = e.status()
	}
	return all
}

func (e *entry) status() Status {
	transport := dial.TransportOf(*e.config())
	status := Status{Server: e.name, State: states.Stopped, Since: e.since, Transport: transport}
	if e.problem != nil {
		status.Cause = e.problem.Cause
		if !e.config().Disabled {
			status.Error, status.Step = e.problem.Error(), dial.StepConfig
		}
		return status
	}
	snapshot := e.lease.Driver.Snapshot()
	if e.sup.isClosed() && snapshot.State != states.Stopped { // another supervisor may be keeping it alive
		status.Cause = fault.Closed
		return status
	}
	e.addLifecycle(&status, snapshot)
	addConnection(&status, e.lease.Connector)
	status.Tools = e.sup.catalog.Count(e.name)
	if snapshot.Listing != nil {
		status.Dropped = slices.Clone(snapshot.Listing.Dropped)
		status.Warnings = e.sup.catalog.Warnings(e.name)
		status.Withheld = e.sup.catalog.Withheld(e.name)
	}
	return status
}

func (e *entry) addLifecycle(status *Status, snapshot *driver.Snapshot) {
	d := e.lease.Driver
	status.State, status.Since, status.Cause = snapshot.State, snapshot.Since, snapshot.Cause
	status.NextAttempt = snapshot.NextAttempt
	status.ThrottledUntil, status.BreakerOpenUntil = d.ThrottledUntil(), d.BreakerOpenUntil()
	status.Dials, status.Restarts = snapshot.Dials, max(snapshot.Connections-1, 0)
	if snapshot.Incident != nil {
		status.LastIncident = new(transitionOf(e.name, *snapshot.Incident))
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
