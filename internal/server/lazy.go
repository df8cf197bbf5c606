package server

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/states"
	"github.com/mcpkeep/mcpkeep/states/calls"
)

// This file has a server's record stand in for it. For a lazy server, it also raises the events that check the record
// and stop the server.

const (
	// linger is how long a lazy server that nobody has called stays up.
	linger = 10 * time.Second
	// firstReview leaves a client's own start in peace, and reviewGap bounds what a record that is much used costs.
	firstReview, reviewGap = 2 * time.Second, 5 * time.Second
	// longestRest and shortestRest bound the time between two reviews of a record that nobody uses.
	shortestRest, longestRest = time.Hour, 24 * time.Hour
)

// openRecord runs off the loop. failedBefore is set if the server failed its last start, in any process.
func (in *Instance) openRecord(ctx context.Context) (stored *listing.Listing, failedBefore bool, release func()) {
	if in.cfg.Records == nil {
		stored = in.cfg.World.Cached(ctx)
	} else {
		stored, release = in.cfg.Records.Open(ctx)
	}
	if stored != nil && stored.Record != nil && stored.Record.Failed {
		return nil, true, release
	}
	return stored, false, release
}

// stepInTurn runs step on the loop, and keeps the turn at the record through any dial that follows.
func (in *Instance) stepInTurn(step, release func()) {
	stepped := make(chan struct{})
	in.mailbox.Push(func() {
		defer close(stepped)
		step()
	})
	if release != nil {
		defer release()
		<-stepped
		in.awaitUntil(context.Background(), nil, func(s *Snapshot) bool { return s.State != states.Connecting })
	}
}

// wanted is the guard of that name.
func (in *Instance) wanted() bool {
	return in.cfg.Records != nil && (in.called.Load() || in.cfg.World.Subscribed() || in.cfg.Records.Speaks())
}

func (in *Instance) armUnused(conn *connection) {
	if in.cfg.Records == nil {
		return
	}
	in.after(states.Unused, linger, func() {
		conn.mu.Lock()
		wanted := in.wanted()
		quiet := !wanted && conn.shutIfQuiet()
		conn.mu.Unlock()
		in.step(event{name: states.Unused, facts: slices.Concat(fact(states.Wanted, wanted), fact(states.Quiet, quiet))})
	})
}

// armReview also forgets the calls to a server that has been recycled.
func (in *Instance) armReview(ev event) {
	if in.cfg.Records == nil {
		return
	}
	if ev.name == states.Expire {
		in.called.Store(false)
	}
	in.reviewedAt.Store(new(time.Now()))
	wait := firstReview
	if ev.name != states.Start {
		wait = shortestRest
		if record := in.latestTools.Record; record != nil {
			wait = min(max(wait, time.Until(record.Due)), longestRest)
		}
	}
	in.after(states.Reviewed, wait, in.review)
}

func (in *Instance) review() {
	e := in.epoch
	e.disarm(states.Reviewed)
	in.reviewedAt.Store(nil)
	in.workers.Go(func() {
		current, release := in.cfg.Records.Review(e.ctx)
		in.stepInTurn(func() {
			if e != in.epoch {
				return
			}
			if current != nil {
				in.latestTools = current
			}
			in.step(event{name: states.Reviewed, facts: fact(states.Outdated, current == nil)})
		}, release)
	})
}

// recordUsed brings the next review forward, since the files or another process may have changed the record.
func (in *Instance) recordUsed() {
	at := in.reviewedAt.Load()
	if at == nil || time.Since(*at) < reviewGap || !in.reviewedAt.CompareAndSwap(at, nil) {
		return
	}
	in.mailbox.Push(func() {
		if in.epoch.timers[states.Reviewed] != nil {
			in.review()
		}
	})
}

// checkRecordAgainst wakes a lazy main instance if a caller's own has listed other tools than its record has, or with nil
// has failed to start. No call ever wakes it, so it would go on showing the record to every new caller.
func (d *Definition) checkRecordAgainst(tools *listing.Listing) {
	d.registry.mu.RLock()
	main := d.Main.Instance
	d.registry.mu.RUnlock()
	s := main.Snapshot()
	if main.cfg.Records == nil || s.State != states.Dormant || s.Listing == nil {
		return
	}
	if tools == nil || !tools.HasSameTools(s.Listing) {
		main.demand()
	}
}

// changedLists returns the notifications for the prompts and resources that differ from those which a record has shown.
func changedLists(before, now *listing.Listing) (notifications []string) {
	if before == nil || now == nil || now.Record == nil {
		return nil
	}
	differs := func(method string) bool {
		if before.Record == nil {
			return now.Record.Lists[method].Refusal == ""
		}
		return before.Record.Lists[method] != now.Record.Lists[method]
	}
	if differs(jsonrpc.ListPrompts) {
		notifications = append(notifications, jsonrpc.PromptsChanged)
	}
	if differs(jsonrpc.ListResources) || differs(jsonrpc.ListTemplates) {
		notifications = append(notifications, jsonrpc.ResourcesChanged)
	}
	return notifications
}

// expectRecordedTools takes a tool that the record has, and a new connection lacks, for one that has just been announced.
// Some servers add tools a moment after their handshake, and the call that woke this one would not find them.
func (in *Instance) expectRecordedTools(live *listing.Listing) {
	isMissing := func(t listing.Tool) bool { return live.Find(t.Name) == nil }
	if known := in.latestTools; known != nil && (known.Cached || in.cfg.Records != nil) && slices.ContainsFunc(known.Tools, isMissing) {
		in.announcedAt.Store(new(time.Now()))
	}
}

// leavesNoTrace reports whether a request leaves nothing in a server that its stopping would lose.
func leavesNoTrace(method string) bool {
	return jsonrpc.Lookup(method).Impersonal || method == jsonrpc.SetLogLevel || method == jsonrpc.ListTasks
}

// noteCall has a lazy server stay up, and keeps what a call may change out of any record. A rehearsal has no request.
func (c *call) noteCall() {
	if in := c.instance; !in.called.Load() && c.request != nil && !leavesNoTrace(c.request.Method) {
		in.called.Store(true)
	}
}

// awaitRecord returns the first snapshot after a lazy server's record has been looked for.
func (in *Instance) awaitRecord(ctx context.Context, interrupt <-chan struct{}) *Snapshot {
	return in.awaitUntil(ctx, interrupt, func(s *Snapshot) bool {
		return in.cfg.Records == nil || s.State != states.Dormant || s.Listing != nil
	})
}

// answerFromRecord spares a lazy server a request that leaves no trace, while it is dormant or is being woken.
func (c *call) answerFromRecord() (_ ending, answered bool) {
	s := c.instance.awaitRecord(c.ctx, c.interrupt)
	isAsleep := s.State == states.Dormant
	if s.Listing == nil || !isAsleep && (s.State != states.Connecting || s.Failure != nil) {
		return ending{}, false
	}
	record := cmp.Or(s.Listing.Record, &listing.Record{})
	c.protocol = record.Protocol
	c.instance.recordUsed()
	r, reply := c.request, emptyReply
	switch answer, isRecorded := record.Lists[r.Method]; {
	case isRecorded && rawjson.Absent(rawjson.Get(r.Params.Rest, "cursor")):
		reply = client.Reply{Result: json.RawMessage(answer.Result)}
		if answer.Refusal != "" {
			refusal := &jsonrpc.Error{Code: jsonrpc.CodeMethodNotFound, Message: answer.Refusal}
			reply = client.Reply{Error: refusal, Failure: client.ServerFailure(refusal)}
		}
	case !isAsleep:
		return ending{}, false
	case jsonrpc.IsNotification(r.Method): // the server will start knowing no better
		reply = client.Reply{}
	case r.Method == jsonrpc.ListTasks && c.instance.cfg.Server.Transport == config.Stdio && record.Protocol != jsonrpc.ModernVersion &&
		rawjson.IsSet(rawjson.Get([]byte(record.Handshake), "capabilities", "tasks", "list")):
		reply = client.Reply{Result: json.RawMessage(`{"tasks":[]}`)}
	case r.Method == jsonrpc.SetLogLevel:
		return ending{emptyReply, calls.Answered}, c.keepLogLevel()
	case r.Method != jsonrpc.Ping && r.Method != jsonrpc.Unsubscribe:
		return ending{}, false
	}
	return ending{reply, calls.Answered}, true
}

// keepLogLevel reports whether the next dial will ask for the level.
func (c *call) keepLogLevel() bool {
	r, l := c.request, c.lease
	level := rawjson.TextAt(r.Params.Rest, "level")
	if !slices.Contains(jsonrpc.LogLevels, level) {
		return false
	}
	if sharesIt := r.Proxy != nil && r.Conversation != l.owner.conversation; !sharesIt || !l.state.bringsLogs(level) {
		l.state.setLogLevel(level)
	}
	return c.instance.Snapshot().State == states.Dormant
}
