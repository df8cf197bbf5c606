package control

import (
	"slices"
	"sync"
	"time"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/internal/control/calllog"
	"github.com/mcpkeep/mcpkeep/internal/control/fleet"
)

const (
	// maxNameLength bounds the names in a record, which a client chooses.
	maxNameLength   = 200
	maxContentBytes = 4 << 10
	// keptCalls of each kind, good and failed, are in memory, and shownCalls of each are shown for one server.
	keptCalls, shownCalls = 256, 20
)

// note runs on the caller's goroutine, and does no I/O.
func (h *Host) note(r mcpkeep.CallRecord) {
	name := func(text string) string { return redact.Clip(text, maxNameLength) }
	call := calllog.Call{
		At: r.Start, Gateway: h.pid, Folder: h.folder, Client: name(h.clientOf(r)),
		Server: name(r.Server), Instance: r.Instance, Method: name(r.Method), Tool: name(r.Tool),
		Seconds: r.Duration.Round(time.Microsecond).Seconds(), ParamsBytes: r.ParamsBytes, ResultBytes: r.ResultBytes,
		Outcome: r.Outcome, Cause: r.Cause, Code: r.Code,
	}
	h.recent.add(call) // without its contents, since the page has no login
	if h.log == nil {
		return
	}
	if h.opts.Contents {
		call.Params, call.Result = r.Excerpts(maxContentBytes)
	}
	h.log.Add(call)
}

func (h *Host) clientOf(r mcpkeep.CallRecord) string {
	if r.Conversation != nil {
		return r.Conversation.Name
	}
	if sup := h.supervisor(); sup != nil {
		return sup.ClientName()
	}
	return ""
}

// recentCalls keeps the failures apart, so that a run of good calls does not push them out.
type recentCalls struct {
	mu           sync.Mutex
	good, failed ring
}

type ring struct {
	calls  []calllog.Call
	oldest int
}

func (r *ring) add(call calllog.Call) {
	if len(r.calls) < keptCalls {
		r.calls = append(r.calls, call)
		return
	}
	r.calls[r.oldest], r.oldest = call, (r.oldest+1)%keptCalls
}

// of returns the calls of an instance, or of all a server's instances, in the order in which they ended.
func (r *ring) of(label string) (calls []calllog.Call) {
	for i := range r.calls {
		if call := &r.calls[(r.oldest+i)%len(r.calls)]; call.Server == label || call.Label() == label {
			calls = append(calls, *call)
		}
	}
	return calls
}

func (r *recentCalls) add(call calllog.Call) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if call.Failed() {
		r.failed.add(call)
	} else {
		r.good.add(call)
	}
}

func (r *recentCalls) shown(label string) []calllog.Call {
	r.mu.Lock()
	defer r.mu.Unlock()
	shown := []calllog.Call{}
	for _, calls := range [][]calllog.Call{r.good.of(label), r.failed.of(label)} {
		shown = append(shown, calls[max(len(calls)-shownCalls, 0):]...)
	}
	slices.SortStableFunc(shown, func(a, b calllog.Call) int { return a.At.Compare(b.At) })
	return shown
}

// failures counts the calls that have failed recently, by their instance's label.
func (r *recentCalls) failures() map[string]int {
	r.mu.Lock()
	defer r.mu.Unlock()
	counts := map[string]int{}
	for _, call := range r.failed.calls {
		sinceEnd := time.Since(call.At).Seconds() - call.Seconds
		if sinceEnd < fleet.Recent.Seconds() {
			counts[call.Label()]++
		}
	}
	return counts
}
