package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/states"
)

// This file holds the waits that give a client whole answers while servers are still starting.

const (
	// firstListWait is how long after their start the servers may hold up a list, so that it is complete.
	firstListWait = 30 * time.Second
	// These two clients ask their models within 2 s, with or without our tools. Only Claude Code lists them again when
	// told of a change. No other is answered early: many never list again, and would lose each server that is merely slow.
	claudeCode, codex = "claude-code", "codex-mcp-client"
	// hastyWait is within the second for which Codex waits, once it has something to ask.
	hastyWait = 800 * time.Millisecond
)

// awaitStart waits for the servers' first dials, until this long after they began. A server that is late,
// or down, is then left out of the answer.
func (u *upstream) awaitStart(ctx context.Context, limit time.Duration) {
	for _, server := range u.serverNames() {
		u.awaitServer(ctx, server, limit)
	}
}

// answersEarly reports whether any client may be answered without the servers that are still starting.
func (g *Gateway) answersEarly() bool { return !g.standsIn() && g.opts.StartWait >= 0 }

// awaitStart waits as upstream.awaitStart does. But once there are tools to offer, it skips the servers that may be late.
func (x *exchange) awaitStart(limit time.Duration) {
	u, wait := x.conversation.up, cmp.Or(x.client.g.opts.StartWait, hastyWait)
	if !u.g.answersEarly() || u.haveAllBeenReady() {
		u.awaitStart(x.ctx, limit)
		return
	}
	if x.clientName() == codex {
		limit = min(limit, handshakeWait) // by default it gives up on the whole gateway after 10 s
	}
	await := func(ctx context.Context, server string) { u.awaitServer(ctx, server, limit) }
	u.askAll(x.ctx, await, time.Until(u.started.Add(wait)), func(pending []string, isOver bool) bool {
		return isOver && x.mayBeLate(pending) && u.hasAnythingToOffer()
	})
}

func (u *upstream) hasAnythingToOffer() bool {
	return slices.ContainsFunc(u.serverNames(), u.hasBeenReady) || len(u.sup.Tools()) > 0
}

// mayBeLate reports whether the client is better off without these servers than waiting for them.
func (x *exchange) mayBeLate(servers []string) bool {
	u, name := x.conversation.up, x.clientName()
	if u.g.opts.StartWait > 0 || name == claudeCode {
		return true
	}
	var awaited []string
	for _, status := range u.sup.Status() {
		isPending := status.Instance == "" && isComing(status.State) && slices.Contains(servers, status.Server)
		recordWillDo := name == codex && status.Tools > 0
		if isPending && !status.FailedBefore && !recordWillDo {
			awaited = append(awaited, status.Server)
		}
	}
	if name == codex && u.g.opts.Supervisor.StateDir != "" {
		return u.isStraggler(awaited) || len(awaited) == 0
	}
	return len(awaited) == 0
}

// isStraggler reports whether Codex should do without the new servers that are still starting. It would have them only in
// its next session, from their records. One alone may well hang, but several are more likely just slow. So this is
// decided once, when Codex stops waiting, and the last of several is not left out for being last.
func (u *upstream) isStraggler(servers []string) bool {
	hasOthers := u.hasAnythingToOffer()
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.straggler == nil {
		if u.straggler = new(""); len(servers) == 1 && hasOthers {
			*u.straggler = servers[0]
		}
	}
	return len(servers) == 1 && servers[0] == *u.straggler
}

// isStarting reports whether a request would have to wait for the server's first connection. Its record has the
// handshake and the tools, but only a lazy server's has more. The answer is as of the last awaitStart.
func (u *upstream) isStarting(server string) bool {
	return !u.hasBeenReady(server) && !u.entry(server).Lazy
}

func (x *exchange) clientName() string {
	if x.modern {
		return rawjson.TextAt(x.meta[mcp.MetaKeyClientInfo], "name")
	}
	x.client.mu.Lock()
	defer x.client.mu.Unlock()
	return x.client.name
}

// awaitServer does not wait for a restart, through which the supervisor keeps what it knows.
func (u *upstream) awaitServer(ctx context.Context, server string, limit time.Duration) {
	if u.hasBeenReady(server) {
		return
	}
	ctx, cancel := context.WithDeadline(ctx, u.started.Add(limit))
	defer cancel()
	if u.sup.WaitReady(ctx, server) == nil {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.hasStarted[server] = true
	}
}

func (u *upstream) hasBeenReady(server string) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.hasStarted[server]
}

func (u *upstream) haveAllBeenReady() bool {
	return !slices.ContainsFunc(u.serverNames(), func(server string) bool { return !u.hasBeenReady(server) })
}

// awaitAnyServer fails, and says why, if no server is up. One that stands alone has no other to hold up, and is waited for.
func (talk *conversation) awaitAnyServer(ctx context.Context) error {
	u := talk.up
	if !u.g.standsIn() {
		return talk.checkAnyIsUp()
	}
	if err := u.sup.WaitReadyFor(ctx, talk.core, u.g.opts.Server); err != nil {
		return fmt.Errorf("%w: %w", mcpkeep.ErrNotSent, err)
	}
	return nil
}

// checkAnyIsUp fails, and says why, if every enabled server is down. A config with no such server is no failure.
func (talk *conversation) checkAnyIsUp() error {
	if len(talk.descriptions()) > 0 {
		return nil
	}
	var reasons []string
	for _, status := range talk.up.sup.Status() {
		switch {
		case status.State == states.Dormant:
			return nil
		case status.Instance == "" && status.Cause != fault.Disabled:
			reason := fmt.Sprintf("server %q is %s: %s", status.Server, status.State, talk.whyDown(status))
			reasons = append(reasons, strings.TrimSuffix(reason, ": "))
		}
	}
	if reasons == nil {
		return nil
	}
	return errors.Join(fmt.Errorf("%w, since no server is up", mcpkeep.ErrNotSent), errors.New(strings.Join(reasons, "\n")))
}

// whyDown returns a server's error as this conversation may be told it. A status has the child's stderr, which may
// come of another client's call. The supervisor knows whether it does for a parked server. One that is being dialled
// may have been parked before, so a client on HTTP goes without.
func (talk *conversation) whyDown(status mcpkeep.Status) string {
	switch {
	case status.State == states.Parked:
	case status.State == states.Stopped, talk.core == nil:
		return status.Error
	default:
		message, _ := fault.CutStderr(status.Error)
		return message
	}
	ended, end := context.WithCancel(talk.up.life) // so as not to wait, should a probe have just begun
	end()
	if failure, ok := errors.AsType[*mcpkeep.Error](talk.up.sup.WaitReadyFor(ended, talk.core, status.Server)); ok {
		return failure.Err.Error()
	}
	return ""
}

// askAll runs ask for every server at once. It returns when all have ended, or when isEnough holds.
// That is checked after each one, and when grace is over.
func (u *upstream) askAll(
	ctx context.Context, ask func(ctx context.Context, server string), grace time.Duration,
	isEnough func(pending []string, graceIsOver bool) bool,
) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	pending := u.serverNames()
	ended := make(chan string, len(pending))
	for _, server := range pending {
		go func() {
			ask(ctx, server)
			ended <- server
		}()
	}
	graced, endGrace := context.WithTimeout(ctx, grace) // and not a timer, since it may be over already
	defer endGrace()
	graceEnd := graced.Done() // nil once it has passed
	for len(pending) > 0 {
		select {
		case server := <-ended:
			pending = slices.DeleteFunc(pending, func(other string) bool { return other == server })
		case <-graceEnd:
			graceEnd = nil
		}
		if ctx.Err() == nil && isEnough(pending, graceEnd == nil) {
			cancel()
		}
	}
}
