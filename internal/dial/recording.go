package dial

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/transport"
)

const (
	// settling is how long after its dial a server may still log and change its lists as part of starting.
	settling = 3 * time.Second
	// shortStart is how long a start must have lasted, with or without its handshake, for its end to say something.
	shortStart = 8 * time.Second
	// maxRecordedList keeps a record quick to read, and small in each idle process. A longer list is always the server's own.
	maxRecordedList = 4 << 20
	// wakingWait bounds the lists that are fetched while a call waits for the connection.
	wakingWait = time.Second
)

// recordedLists are those that a record has besides the tools.
var recordedLists = []string{jsonrpc.ListPrompts, jsonrpc.ListResources, jsonrpc.ListTemplates}

// A recording follows one connection, and writes down what a fresh copy of the server offers.
type recording struct {
	*Recorder
	client.DialHooks
	entry  config.Server
	called func() bool
	// dialLogin is the login under which the dial began.
	dialLogin string
	// files is as in a record. It is set by the dial's listing.
	files string
	// served is set once the dial is over.
	served atomic.Pointer[served]
	// listsChanged is set from a notice about prompts or resources until they are fetched.
	listsChanged, asksRoots atomic.Bool
	// tap is that of the handshake's latest transport.
	tap     *tap
	spokeAt atomic.Pointer[time.Time]
}

type served struct {
	client *client.Client
	events client.Events
	since  time.Time
}

// Dialer has the recording hear what the connection does.
func (r *recording) Dialer(ctx context.Context, overSSE bool) (transport.Dialer, *fault.Error) {
	dialer, failure := r.DialHooks.Dialer(ctx, overSSE)
	if failure != nil {
		return nil, failure
	}
	return tappedDialer{dialer, r}, nil
}

type tappedDialer struct {
	transport.Dialer
	recording *recording
}

func (d tappedDialer) Open(ctx context.Context, env transport.Env) (transport.Transport, *fault.Error) {
	d.recording.tap = &tap{Sink: env.Sink, recording: d.recording}
	env.Sink = d.recording.tap
	return d.Dialer.Open(ctx, env)
}

// A tap shows a recording what arrives on one transport, and passes it on.
type tap struct {
	transport.Sink
	recording *recording
	ended     atomic.Bool
}

func (t *tap) Receive(m jsonrpc.Message, during int64) {
	if !m.IsResponse() {
		t.recording.hear(m.Method)
	}
	t.Sink.Receive(m, during)
}

func (t *tap) Ended(failure *fault.Error) {
	t.ended.Store(true)
	t.Sink.Ended(failure)
}

// hear notes what a message of the server's own says about it. After a call, anything may be that call's doing.
func (r *recording) hear(method string) {
	s := r.served.Load()
	isStarting := s == nil || time.Since(s.since) < settling
	switch {
	case method == jsonrpc.ListRoots:
		if !r.asksRoots.Swap(true) {
			r.noteHabits()
		}
	case r.called(), method == jsonrpc.Ping, method == jsonrpc.Acknowledged, method == jsonrpc.Cancelled, method == jsonrpc.Progress:
	case method == jsonrpc.LogMessage:
		if !isStarting {
			r.spoke.Store(true)
		}
	case method == jsonrpc.PromptsChanged, method == jsonrpc.ResourcesChanged:
		if r.listsChanged.Store(true); s != nil {
			s.events.ToolsChanged() // which has everything listed again
		}
		fallthrough
	case method == jsonrpc.ToolsChanged:
		if isStarting {
			return
		}
		fallthrough
	default:
		if r.spoke.Store(true); r.spokeAt.CompareAndSwap(nil, new(time.Now())) {
			r.noteHabits()
		}
	}
}

// noteHabits stores, in the background, that the server asks for roots or speaks unasked. What it does during the
// dial is stored at the dial's end.
func (r *recording) noteHabits() {
	if s := r.served.Load(); s != nil {
		s.client.Background(func(context.Context) { r.amend(r.entry, r.addHabits) })
	}
}

func (r *recording) addHabits(record *listing.Record) {
	record.AsksRoots = record.AsksRoots || r.asksRoots.Load()
	if at := r.spokeAt.Load(); at != nil {
		record.Spoke = at.UTC()
	}
}

func (r *recording) serve(live *client.Client, events client.Events) {
	r.served.Store(&served{live, events, time.Now()})
	if r.asksRoots.Load() || r.spokeAt.Load() != nil {
		r.noteHabits()
	}
	if r.listsChanged.Load() {
		events.ToolsChanged()
	}
}

// failedToStart reports whether the connection has ended by itself, at once and uncalled.
func (r *recording) failedToStart() bool {
	s := r.served.Load()
	return s != nil && r.tap.ended.Load() && !r.called() && time.Since(s.since) < shortStart
}

// record returns the tools with their record. What a server offers once it has been called may be that session's alone,
// so a change then is not stored, and only has the record checked.
func (r *recording) record(ctx context.Context, live *client.Client, tools *listing.Listing) *listing.Listing {
	isDial := r.served.Load() == nil
	if !isDial && r.called() {
		latest := r.latest.Load()
		if tools = tools.WithRecord(*latest.Record); !tools.OffersTheSame(latest) {
			r.amend(r.entry, func(record *listing.Record) { record.Due = time.Time{} })
		}
		return tools
	}
	if isDial && r.c.server.Lazy { // no other record is reviewed
		r.files = filesOf(r.entry) // only now, since a server may write to one as it starts
	}
	info := live.ServerInfo()
	record := listing.Record{Handshake: string(info.Raw), Protocol: info.Version, Files: r.files}
	tools.Private = tools.Private || isPrivate(info.Raw)
	r.listsChanged.Store(false)
	if r.c.server.Lazy { // any other record stands in only during a start, which more lists would lengthen
		life := r.fetchLists(ctx, live, &record, tools)
		record.Due = time.Now().Add(max(life, shortestLife)).UTC()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if latest := r.latest.Load(); latest != nil {
		record.AsksRoots, record.Spoke = latest.Record.AsksRoots, latest.Record.Spoke
	}
	r.addHabits(&record)
	tools.Record = &record
	if r.remember(tools, r.dialLogin); r.hasSameLogin() { // or else part of it was said to another
		r.store(r.entry, tools)
	}
	return tools
}

func isPrivate(result json.RawMessage) bool { return rawjson.TextAt(result, "cacheScope") == "private" }

// fetchLists fills in the record's lists, and returns how long they and the tools may be believed.
func (r *recording) fetchLists(ctx context.Context, live *client.Client, record *listing.Record, tools *listing.Listing) time.Duration {
	known, wait := r.latest.Load(), r.c.Waits.Optional
	mayKeepKnown := r.called() && isCurrent(known, r.entry)
	if r.called() {
		wait = min(wait, wakingWait)
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	life := longestLife
	if tools.TTL > 0 {
		life = min(life, tools.TTL)
	}
	notePage := func(page json.RawMessage) {
		tools.Private = tools.Private || isPrivate(page)
		if ms, err := strconv.ParseFloat(string(rawjson.Get(page, "ttlMs")), 64); err == nil && ms > 0 && ms < float64(life.Milliseconds()) {
			life = time.Duration(ms) * time.Millisecond
		}
	}
	notePage(live.ServerInfo().Raw)
	record.Lists = map[string]listing.Answer{}
	for _, method := range recordedLists {
		var answer listing.Answer
		if mayKeepKnown {
			if answer = known.Record.Lists[method]; answer == (listing.Answer{}) {
				continue // it was too slow or too long before
			}
		}
		if _, isDeadly := r.deadly.Load(method); isDeadly || r.tap.ended.Load() {
			continue
		}
		switch fetched, ok := r.fetchList(ctx, live, method, notePage); {
		case ok:
			answer = fetched
		case r.tap.ended.Load():
			r.deadly.Store(method, true)
		case mayKeepKnown: // the list that stays has not been checked
			life = min(life, time.Until(known.Record.Due))
		}
		if answer != (listing.Answer{}) && !r.mayComeOfClientsRoots(answer) {
			record.Lists[method] = answer
			notePage([]byte(answer.Result))
		}
	}
	return life
}

// mayComeOfClientsRoots reports whether a list names files, and the server has asked a relay's client for its roots.
// Those are no part of a record's key, so the next client may have others.
func (r *recording) mayComeOfClientsRoots(answer listing.Answer) bool {
	return r.asksRoots.Load() && r.c.Inbound.Hosts()[0].Roots() == nil && strings.Contains(answer.Result, `"file:`)
}

// fetchList puts all the pages on the first, since a cursor need not outlive its server.
func (r *recording) fetchList(
	ctx context.Context, live *client.Client, method string, notePage func(json.RawMessage),
) (_ listing.Answer, ok bool) {
	const noSuchMethod = "Method not found"
	about := jsonrpc.Lookup(method)
	if !live.ServerInfo().Offers(about.Capability) { // some die of a method that they do not know
		return listing.Answer{Refusal: noSuchMethod}, true
	}
	fetch := func(params json.RawMessage) (json.RawMessage, error) {
		reply := live.Send(ctx, client.Request{Method: method, Params: params})
		return reply.Result, reply.Err()
	}
	var first json.RawMessage
	var items []json.RawMessage
	for page, err := range jsonrpc.Pages(r.entry.MaxMessageBytes, fetch) {
		if refusal, _ := errors.AsType[*jsonrpc.Error](err); refusal != nil && refusal.Code == jsonrpc.CodeMethodNotFound && first == nil {
			return listing.Answer{Refusal: cmp.Or(r.c.Secrets.Text(refusal.Message), noSuchMethod)}, true
		}
		if err != nil || !json.Valid(page) || !rawjson.IsObject(page) {
			return listing.Answer{}, false
		}
		if notePage(page); first == nil {
			first = page
		}
		items = append(items, rawjson.ElementsOf(rawjson.Get(page, about.Items))...)
	}
	if rawjson.Get(first, "nextCursor") != nil {
		first = rawjson.With(rawjson.Without(first, "nextCursor"), about.Items, rawjson.Array(items...))
	}
	return listing.Answer{Result: string(first)}, len(first) <= maxRecordedList
}
