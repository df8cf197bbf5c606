package server

import (
	"context"
	"slices"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/states"
)

// keepalives is what the loop knows of one connection's keepalives.
type keepalives struct {
	// out is set while one awaits its answer.
	out bool
	// missed is set if the last one failed, and answersAtMiss counts the calls answered before it left.
	missed        bool
	answersAtMiss int
	lastDoubt     time.Time
}

// stillMissed reports whether the last keepalive failed, and no call has been answered since.
func (k *keepalives) stillMissed(answers int) bool { return k.missed && answers == k.answersAtMiss }

func (in *Instance) armTick(conn *connection) {
	interval := timing.KeepaliveInterval
	if configured := in.cfg.Server.KeepaliveInterval; configured > 0 {
		interval = max(configured, in.cfg.Waits.KeepaliveFloor)
	}
	conn.mu.Lock()
	due, busyUntil, answers := conn.lastAnswer.Add(interval), conn.busyUntil(), conn.callAnswers
	conn.mu.Unlock()
	now := time.Now()
	if !due.After(now) {
		due = now.Add(interval)
	}
	excuseEndsFirst := busyUntil.After(now) && busyUntil.Before(due)
	if conn.keepalives.stillMissed(answers) && excuseEndsFirst {
		due = busyUntil
	}
	in.after(states.Tick, max(due.Sub(now), in.throttledFor()), func() {
		facts := slices.Concat(fact(states.Pingless, in.pingless(conn)), fact(states.Active, conn.active(answers)))
		in.step(event{name: states.Tick, facts: facts})
	})
}

// pingless is the guard of that name.
func (in *Instance) pingless(conn *connection) bool {
	hasNoKeepalive := in.cfg.Server.Transport == config.Stdio && in.cfg.Server.KeepaliveInterval == 0
	return hasNoKeepalive && !conn.keepalives.stillMissed(conn.answers()) && !in.distrusted()
}

// awaitThrottle waits out any Retry-After, and reports false if the connection is dropped first.
func (conn *connection) awaitThrottle() bool {
	for conn.instance.throttledFor() > 0 {
		if !timing.Sleep(conn.epoch.ctx, conn.instance.throttledFor()) {
			return false
		}
	}
	return conn.epoch.ctx.Err() == nil
}

// keepalive takes a slot and sends a keepalive. A silent call may hold the last slot for minutes, so it waits for
// the slot no longer than it takes a call to count as silent.
func (in *Instance) keepalive(conn *connection, callIsSilent bool) {
	if conn.keepalives.out {
		return
	}
	conn.keepalives.out = true
	patience := in.cfg.Waits.Silence
	if callIsSilent {
		patience = 0
	}
	in.workers.Go(func() {
		if !conn.awaitThrottle() {
			return
		}
		turn, cancel := context.WithTimeout(conn.epoch.ctx, patience)
		defer cancel()
		if taken, _ := conn.takeSlot(turn); taken {
			defer conn.freeSlot()
		}
		if conn.epoch.ctx.Err() == nil {
			conn.sendKeepalive()
		}
	})
}

// A check is one keepalive, and what it found.
type check struct {
	sentAt      time.Time
	answersThen int
	failure     *fault.Error
	frozen      bool
}

func (conn *connection) sendKeepalive() {
	conn.mu.Lock()
	c := check{sentAt: time.Now(), answersThen: conn.callAnswers}
	sessionChecked := conn.sessionChecked
	conn.sessionChecked = nil
	conn.mu.Unlock()

	failure := conn.live.Keepalive(conn.epoch.ctx)
	if failure != nil && failure.Class != fault.Request {
		conn.Failed(failure)
		return
	}
	if sessionChecked != nil {
		close(sessionChecked)
	}
	if failure != nil && conn.epoch.ctx.Err() != nil {
		return
	}
	in := conn.instance
	if failure != nil && failure.Cause == fault.Timeout {
		c.frozen = conn.live.Frozen()
		failure = fault.New(fault.Lost, fault.Unresponsive,
			"the server did not answer a keepalive within %s", in.cfg.Waits.Keepalive)
	}
	if failure != nil {
		c.failure = in.cfg.World.Explain(failure)
	}
	in.mailbox.Push(func() { in.keepaliveEnded(conn, c) })
}

func (in *Instance) keepaliveEnded(conn *connection, c check) {
	conn.keepalives.out = false
	conn.keepalives.missed, conn.keepalives.answersAtMiss = c.failure != nil, c.answersThen
	conn.mu.Lock()
	if c.failure == nil {
		conn.noteAnswer(c.sentAt)
	}
	silence, _ := conn.silentFor()
	// A call that was refused after this keepalive had left needs the verdict of another.
	anotherIsAwaited := conn.sessionChecked != nil
	conn.mu.Unlock()

	ev := event{name: states.KeepaliveOK, epoch: conn.epoch, facts: fact(states.Distrusted, in.distrusted())}
	if c.failure != nil {
		isAnswer := c.failure.Cause == fault.RateLimited // with or without Retry-After
		active := isAnswer || !c.frozen && conn.active(c.answersThen)
		unheard := active && c.failure.Cause == fault.Unresponsive && silence >= in.cfg.Waits.Silence
		if unheard {
			conn.served.Store(false) // so that the next result is proof again
		}
		ev.name, ev.failure = states.KeepaliveFailed, c.failure
		ev.facts = slices.Concat(fact(states.Active, active), fact(states.Unheard, unheard))
	}
	in.step(ev)
	if anotherIsAwaited {
		conn.Doubt()
	}
}

// sessionProvesLost waits for the verdict of a keepalive that is sent after this moment.
func (conn *connection) sessionProvesLost(ctx context.Context) bool {
	conn.mu.Lock()
	if conn.sessionChecked == nil {
		conn.sessionChecked = make(chan struct{})
	}
	checked := conn.sessionChecked
	conn.mu.Unlock()
	conn.Doubt()
	ctx, cancel := context.WithTimeout(ctx, conn.instance.cfg.Waits.Connection)
	defer cancel()
	select {
	case <-checked:
	case <-ctx.Done():
	case <-conn.epoch.ctx.Done():
	}
	failure := conn.failure.Load()
	return failure != nil && failure.Cause == fault.SessionLost
}
