package mcpkeep

import (
	"errors"
	"os/exec"
	"slices"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/server/connector"
	"github.com/mcpkeep/mcpkeep/states"
)

// Status is one server's state, since when, why, and what happens next. It holds no secret.
type Status struct {
	Server string       `json:"server"`
	State  states.State `json:"state"`
	Since  time.Time    `json:"since"`
	// Cause is a stable code, listed in docs/failures.md, for why the server is not serving.
	// A stopped entry's tells "disabled" from "invalid_config". Error is the message, if something failed.
	Cause string `json:"cause,omitempty"`
	Error string `json:"error,omitempty"`
	// Step is the step of the latest dial that is under way or that failed: config, spawn,
	// handshake, auth or list.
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
	status := Status{Server: e.name, State: states.Stopped, Since: e.since, Transport: connector.TransportOf(e.server)}
	if e.problem != nil {
		if status.Cause = e.problem.Cause; !e.server.Disabled {
			status.Error, status.Step = e.problem.Error(), connector.StepConfig
		}
		return status
	}
	d, c := e.lease.Driver, e.lease.Connector
	snapshot, info := d.Snapshot(), c.Info()
	if e.sup.isClosed() && snapshot.State != states.Stopped { // another supervisor may be keeping it alive
		status.Cause = fault.Closed
		return status
	}
	status.State, status.Since, status.Cause, status.Step = snapshot.State, snapshot.Since, snapshot.Cause, info.Step
	status.NextAttempt, status.ThrottledUntil, status.BreakerOpenUntil = snapshot.NextAttempt, d.HeldUntil(), d.BreakerOpenUntil()
	status.Transport, status.Protocol, status.Instructions, status.Identity = info.Transport, info.Protocol, info.Instructions, info.Identity
	status.Dials, status.Tools, status.PID = snapshot.Dials, e.sup.catalog.Count(e.name), info.PID
	status.Stderr, status.SkippedLines = c.Stderr.Tail(), int(c.Skipped.Load())
	status.Sampling = SamplingCounts{int(c.Inbound.Requests.Load()), int(c.Inbound.Errors.Load()), int(c.Inbound.ToolUses.Load())}
	if snapshot.Listing != nil {
		status.Dropped, status.Warnings = slices.Clone(snapshot.Listing.Dropped), e.sup.catalog.Warnings(e.name)
		status.Withheld = e.sup.catalog.Withheld(e.name)
	}
	if snapshot.Failure != nil {
		status.Error = snapshot.Failure.Error()
		if exit, ok := errors.AsType[*exec.ExitError](snapshot.Failure); ok {
			status.ExitCode = new(exit.ExitCode())
		}
	}
	return status
}
