package systems

import (
	"errors"
	"slices"

	"github.com/mcpkeep/mcpkeep/fsm/check"
	"github.com/mcpkeep/mcpkeep/states/calls"
	"github.com/mcpkeep/mcpkeep/states/internal/table"
)

// requestSpec is one request's way to the server and back. Its events are what really happens, and its effects
// are what the transport reports of that. It is a model of transport/delivery.go and internal/server/attempt.go.
func requestSpec() spec {
	const always = table.Always
	line := table.Row[string, string, string, string]
	out := names{"sent", "running"}
	s := spec{Initial: "idle", States: names{"idle", "waiting", "sent", "running"}, Rows: []row{
		line(names{"idle"}, names{"submit"}, always, "waiting", nil),
		line(names{"waiting"}, names{"write"}, always, "sent", nil),
		line(names{"waiting"}, names{"give_up"}, always, "idle", names{"unrun"}),

		// The server turns it away at the door.
		line(names{"sent"}, names{"throttle"}, always, "idle", names{"unrun"}),
		line(names{"sent"}, names{"forget_session"}, always, "idle", names{"unrun", "may_pass", "lost"}),
		line(names{"sent"}, names{"refuse_headers"}, always, "idle", names{"stale_headers"}),

		// Or it runs it, and then says anything at all: even that the session is lost, with the request's id.
		line(names{"sent"}, names{"run"}, always, "running", nil),
		line(names{"running"}, names{"reply"}, always, "idle", names{"answer", "call_served"}),
		line(names{"running"}, names{"want_input"}, always, "idle", names{"needs_input"}),
		line(names{"running"}, names{"defer"}, always, "idle", names{"deferred"}),
		line(names{"running"}, names{"start_task"}, always, "idle", names{"task_started"}),
		line(names{"running"}, names{"disown"}, always, "idle", names{"broken", "may_pass", "lost"}),

		// From outside, a request that was sent cannot be told from one that is running.
		line(out, names{"die"}, always, "idle", names{"broken", "may_pass", "lost"}),
		line(out, names{"dropped"}, always, "idle", names{"broken", "may_pass"}),
		line(out, names{"time_out"}, always, "idle", names{"broken"}),
	}}
	for _, r := range s.Rows {
		s.Events = append(s.Events, r.On...)
	}
	s.Effects = slices.Concat(replies, reports, names{"may_pass"})
	return s
}

// Each of these effects of a request is the event of that name: of its call, and of the lifecycle.
var (
	replies = names{"answer", "unrun", "broken", "stale_headers", "needs_input", "deferred", "task_started"}
	reports = names{"lost", "call_served"}
)

func requestLinks(i int, hasLifecycle bool) []check.Link {
	links := []check.Link{
		{From: callers[i], Effect: string(calls.Resend), To: requests[i], Event: "submit"},
		{From: callers[i], Effect: string(calls.SendInput), To: requests[i], Event: "submit"},
	}
	for _, reply := range replies {
		links = append(links, check.Link{From: requests[i], Effect: reply, To: callers[i], Event: reply})
	}
	for _, report := range reports {
		if hasLifecycle {
			links = append(links, check.Link{From: requests[i], Effect: report, To: lifecycle, Event: report})
		}
	}
	return links
}

type callKind struct {
	// safe is set for a tool that may run twice, and elaborate for one that has headers, rounds and tasks.
	safe, elaborate bool
}

// work is what a call's last effect has left to be done.
type work uint8

const (
	nothing work = iota
	relisting
	asking
	polling
)

// A call is the world of one caller's.
type call struct {
	// The server's ledger: how often the latest round has run, and whether any has.
	runs int8
	ran  bool

	begun, cancelled bool
	work             work
	hadRound         bool // the model allows one, where the real limit is higher
	// The latest request: it is with the server, its connection has been dropped, its failure may pass.
	out, cut, mayPass bool
	// refused is set if the request before it did not run.
	refused bool
	// asked is set while a question waits for the gateway's client.
	asked bool
	// ranHere is set once the connection has run a request of this caller's, and known while we remember
	// having sent it one.
	ranHere, known bool
}

func (w *world) offerRequest(o *offers, i int) {
	c, request := &w.calls[i], requests[i]
	state := o.Of(request)
	o.may(!c.begun, request, "submit")
	o.will(state == "waiting" && w.admits() && !c.cancelled, request, "write")
	o.will(state == "waiting", request, "give_up")
	o.will(c.cut, request, "dropped")
	if !c.out || c.cut {
		return
	}
	o.will(true, request, "time_out")
	o.may(true, request, "die")
	sent, elaborate := state == "sent", w.setup.calls[i].elaborate
	o.may(sent, request, "throttle")
	o.may(sent, request, "forget_session")
	o.may(sent && elaborate, request, "refuse_headers")
	o.may(sent, request, "run")
	o.may(!sent, request, "reply")
	o.may(!sent, request, "disown")
	o.may(!sent && elaborate, request, "want_input")
	o.may(!sent && elaborate && !c.hadRound, request, "defer")
	o.may(!sent && elaborate, request, "start_task")
}

func (w *world) afterRequest(i int, s *step) error {
	c := &w.calls[i]
	c.begun, c.out, c.cut = true, s.To == "sent" || s.To == "running", false
	c.mayPass = slices.Contains(s.Effects, "may_pass")
	for _, effect := range s.Effects {
		if w.setup.hasLifecycle && slices.Contains(reports, effect) {
			w.instance.queued++
			w.instance.failed = w.instance.failed || effect == "lost"
		}
	}
	if w.setup.asksMidCall {
		c.known = s.Event == "write" || c.known && !slices.Contains(w.setup.forgetsCallerAt, s.Event)
		c.ranHere = c.ranHere || s.Event == "run"
	}
	if s.Event != "run" {
		return nil
	}
	c.runs, c.ran = c.runs+1, true
	if c.runs > 2 || c.runs > 1 && !w.setup.calls[i].safe {
		return errors.New("no write runs twice, and nothing three times")
	}
	return nil
}

func (w *world) offerCall(o *offers, i int) {
	c, caller := &w.calls[i], callers[i]
	roundsLeft := fact("rounds_left", !c.hadRound)
	o.sent(requests[i], caller, names{"needs_input"}, roundsLeft)
	if c.mayPass {
		o.sent(requests[i], caller, names{"unrun", "broken"}, append(fact("repeatable", w.setup.calls[i].safe), "passing"))
	}
	switch c.work {
	case relisting:
		o.will(true, caller, "relisted")
		o.may(true, caller, "relisted", "new_headers")
	case asking:
		o.may(!c.asked && !c.cancelled, caller, "input_ready")
		o.will(true, caller, "input_failed")
	case polling:
		o.will(true, caller, "gave_up")
		for _, event := range (names{"answer", "task_working", "task_unreachable", "task_lost"}) {
			o.may(!c.cancelled, caller, event)
		}
		o.may(!c.cancelled, caller, "needs_input", roundsLeft...)
	case nothing:
	}
}

func (w *world) afterCall(i int, s *step) error {
	c, state := &w.calls[i], calls.State(s.To)
	wasRefused := s.Event == "unrun" || s.Event == "stale_headers"
	isOwedAResend := s.Event == "unrun" && c.mayPass && !c.refused && !c.hadRound
	switch {
	case state == calls.NotSent && c.ran:
		return errors.New("nothing that ran is called not sent")
	case isOwedAResend && state.Final():
		return errors.New("a refusal that proves that nothing ran spends no resend")
	case state.Final():
		*c = call{begun: true, cancelled: c.cancelled, ranHere: c.ranHere, known: c.known}
		return nil
	}
	c.work, c.mayPass, c.refused = nothing, false, wasRefused || c.refused && s.Event == "relisted"
	for _, effect := range s.Effects {
		switch calls.Effect(effect) {
		case calls.Relist:
			c.work = relisting
		case calls.Ask:
			c.work, c.hadRound, c.asked = asking, true, w.setup.hasHeld && i == 0
		case calls.Pause:
			c.work, c.hadRound = asking, true
		case calls.Poll:
			c.work = polling
		case calls.AnswerTask:
			c.work, c.hadRound = polling, true
		case calls.SendInput:
			c.runs = 0
		default: // a link carries it, or it leaves nothing to wait for
		}
	}
	return nil
}

func callEnds(i int) check.Property[check.States, world] {
	return check.Eventually("every call ends", func(s check.States, w world) bool {
		return !w.calls[i].begun || calls.State(s.Of(callers[i])).Final()
	})
}
