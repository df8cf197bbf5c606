package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/conformance"
	"github.com/mcpkeep/mcpkeep/states"
)

// A notebook is a server of which each dial starts a new copy. A copy remembers the notes that it is given,
// and lists a tool and a resource for each.
type notebook struct {
	*fixture
	dials, running atomic.Int32
	broken         atomic.Bool
}

func withNotebook(t *testing.T, entry config.Server, test func(*testing.T, *notebook)) {
	synctest.Test(t, func(t *testing.T) {
		n := &notebook{}
		entry.Transport = config.Custom
		n.fixture = startAll(t, &config.Config{Servers: servers{"s": entry}}, func(o *mcpkeep.Options) { o.Transport = n.dial })
		n.ready()
		test(t, n)
	})
}

var perConversation = config.Server{Instance: config.PerConversation}

func (n *notebook) dial(ctx context.Context, _ string) (mcp.Transport, error) {
	if n.dials.Add(1); n.broken.Load() {
		return nil, errors.New("the port is taken")
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "notebook"}, &mcp.ServerOptions{
		SubscribeHandler:   func(context.Context, *mcp.SubscribeRequest) error { return nil },
		UnsubscribeHandler: func(context.Context, *mcp.UnsubscribeRequest) error { return nil },
	})
	server.AddResource(&mcp.Resource{Name: "cover", URI: "note:cover"}, nil)
	var notes []string
	mcp.AddTool(server, &mcp.Tool{Name: "note"},
		func(ctx context.Context, _ *mcp.CallToolRequest, in struct{ Text string }) (*mcp.CallToolResult, any, error) {
			if in.Text == "hang" {
				<-ctx.Done()
			}
			notes = append(notes, in.Text)
			server.AddTool(&mcp.Tool{Name: "erase_" + in.Text, InputSchema: json.RawMessage(`{"type":"object"}`)}, nil)
			server.AddResource(&mcp.Resource{Name: in.Text, URI: "note:" + in.Text}, nil)
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: strings.Join(notes, " ")}}}, nil, nil
		})
	ours, theirs := mcp.NewInMemoryTransports()
	session, err := server.Connect(context.WithoutCancel(ctx), theirs, nil)
	if err != nil {
		return nil, err
	}
	n.running.Add(1)
	go func() {
		defer n.running.Add(-1)
		_ = session.Wait()
	}()
	return ours, nil
}

func (n *notebook) tryNote(c *mcpkeep.Conversation, text string) (*mcp.CallToolResult, error) {
	return n.Call(n.t.Context(), "mcp__s__note", map[string]string{"Text": text}, mcpkeep.WithConversation(c))
}

// note returns all the notes of the copy that took this one, after "lost: " if its state was.
func (n *notebook) note(c *mcpkeep.Conversation, text string) string {
	n.t.Helper()
	result, err := n.tryNote(c, text)
	must(n.t, err)
	notes := result.Content[0].(*mcp.TextContent).Text
	if mcpkeep.StateLost(result) {
		return "lost: " + notes
	}
	return notes
}

func (n *notebook) copies() int32 {
	synctest.Wait()
	return n.running.Load()
}

func TestWhomAnInstanceServes(t *testing.T) {
	for kind, want := range map[config.Instance][3]string{
		"":                     {"a", "a b", "a b c"},
		config.PerUser:         {"a", "a b", "c"},
		config.PerConversation: {"a", "b", "c"},
	} {
		withNotebook(t, config.Server{Instance: kind}, func(t *testing.T, n *notebook) {
			var got [3]string
			for i, user := range []string{"ada", "ada", "bob"} {
				got[i] = n.note(&mcpkeep.Conversation{Name: "one name", User: user}, string(rune('a'+i)))
			}
			equal(t, "instance: "+string(kind), got, want)
		})
	}
}

func TestListingStartsNoInstanceAndShowsNobodyElses(t *testing.T) {
	withNotebook(t, perConversation, func(t *testing.T, n *notebook) {
		ada, bob := &mcpkeep.Conversation{}, &mcpkeep.Conversation{}
		seenBy := func(c *mcpkeep.Conversation) string {
			resources, err := n.Resources(t.Context(), "s", mcpkeep.WithConversation(c))
			must(t, err)
			listed, err := json.Marshal([]any{n.ToolsFor(c), resources})
			must(t, err)
			return string(listed)
		}
		contains(t, seenBy(ada), "mcp__s__note", "note:cover")
		equal(t, "copies after listing", n.copies(), 1)

		changed := n.ToolsChanged()
		equal(t, "the first call after a list", n.note(ada, "secret"), "secret")
		n.note(nil, "unnamed")
		<-changed
		time.Sleep(5 * time.Second)
		contains(t, seenBy(ada), "erase_secret", "note:secret")
		if seen := seenBy(bob); strings.Contains(seen, "secret") || strings.Contains(seen, "unnamed") {
			t.Errorf("another conversation sees %s", seen)
		}
		_, err := n.Call(t.Context(), "mcp__s__erase_secret", nil, mcpkeep.WithConversation(bob))
		fails(t, err, mcpkeep.ErrNotSent, "unknown_tool")
	})
}

func TestEachInstanceHasItsOwnLifeAndName(t *testing.T) {
	withNotebook(t, perConversation, func(t *testing.T, n *notebook) {
		ada, bob := &mcpkeep.Conversation{Name: "Ada's\neditor"}, &mcpkeep.Conversation{Name: "bob"}
		n.note(ada, "a")
		n.note(bob, "b")
		statuses := n.Status()
		equal(t, "rows", len(statuses), 3)
		label := statuses[1].Label()
		equal(t, "the label", label, "s@"+ada.ID())
		contains(t, label, "s@Ada-s-editor-")

		must(t, n.Reconnect(label))
		equal(t, "the one that restarted", n.note(ada, "c"), "lost: c")
		equal(t, "the other", n.note(bob, "d"), "b d")
		equal(t, "its transitions", n.History(label)[0].Instance, ada.ID())
		contains(t, n.Trace(label), "# instance "+ada.ID(), "reconnect")
		trace, err := conformance.Parse(strings.NewReader(n.Trace(label)))
		must(t, err)
		must(t, conformance.Replay(trace, conformance.Reference()))
	})
}

func TestEndingAConversationStopsItsInstancesAlone(t *testing.T) {
	withNotebook(t, perConversation, func(t *testing.T, n *notebook) {
		ada, bob := &mcpkeep.Conversation{}, &mcpkeep.Conversation{}
		n.note(bob, "b")
		updates, err := n.Subscribe(t.Context(), "s", "note:cover", mcpkeep.WithConversation(ada))
		must(t, err)
		hung := make(chan error)
		go func() {
			_, err := n.tryNote(ada, "hang")
			hung <- err
		}()
		equal(t, "copies", n.copies(), 3)

		start := time.Now()
		must(t, n.EndConversation(t.Context(), ada))
		fails(t, <-hung, mcpkeep.ErrOutcomeUnknown, "conversation_ended")
		equal(t, "the wait", time.Since(start), 0)
		_, isOpen := <-updates
		equal(t, "its subscription is open", isOpen, false)
		_, err = n.tryNote(ada, "late")
		fails(t, err, mcpkeep.ErrNotSent, "conversation_ended")
		equal(t, "rows", len(n.Status()), 2)
		equal(t, "the other", n.note(bob, "c"), "b c")
	})
}

func TestAnIdleInstanceGoesAndItsCallerIsTold(t *testing.T) {
	withNotebook(t, perConversation, func(t *testing.T, n *notebook) {
		idle, busy, subscribed := &mcpkeep.Conversation{}, &mcpkeep.Conversation{}, &mcpkeep.Conversation{}
		n.note(idle, "a")
		n.note(busy, "a")
		n.note(subscribed, "a")
		_, err := n.Subscribe(t.Context(), "s", "note:cover", mcpkeep.WithConversation(subscribed))
		must(t, err)
		time.Sleep(29 * time.Minute)
		n.note(busy, "b")
		equal(t, "copies before the limit", n.copies(), 4)
		time.Sleep(2 * time.Minute)
		equal(t, "copies after it", n.copies(), 3)
		equal(t, "rows", len(n.Status()), 3)
		equal(t, "idle", n.note(idle, "c"), "lost: c")
		equal(t, "busy", n.note(busy, "c"), "a b c")
		equal(t, "subscribed", n.note(subscribed, "c"), "a c")
	})
}

func TestInstancesHaveALimit(t *testing.T) {
	withNotebook(t, config.Server{Instance: config.PerConversation, MaxInstances: 3}, func(t *testing.T, n *notebook) {
		callers, errs := make([]mcpkeep.Conversation, 10), make([]error, 10)
		concurrently(10, func(i int) { _, errs[i] = n.tryNote(&callers[i], "a") })
		equal(t, "copies", n.copies(), 1+3)
		served := slices.Index(errs, nil)
		refused := slices.IndexFunc(errs, func(err error) bool { return err != nil })
		contains(t, failure(t, errs[refused], mcpkeep.ErrNotSent, "too_many_instances").Error(), "limit of 3", "max_instances")

		must(t, n.EndConversation(t.Context(), &callers[served]))
		equal(t, "once there is room", n.note(&callers[refused], "b"), "b")
	})
}

func TestAServerThatCannotStartIsNotTriedForEachCaller(t *testing.T) {
	withNotebook(t, perConversation, func(t *testing.T, n *notebook) {
		early := &mcpkeep.Conversation{}
		n.note(early, "a")
		n.broken.Store(true)
		n.dials.Store(0)
		start := time.Now()
		for range 1000 {
			passer := &mcpkeep.Conversation{}
			_, err := n.tryNote(passer, "b")
			fails(t, err, mcpkeep.ErrNotSent, "connection_broken")
			must(t, n.EndConversation(t.Context(), passer))
			time.Sleep(100 * time.Millisecond)
		}
		// Three callers' budgets, and then one trial for each probe_delay.
		if most := 3*4 + int32(time.Since(start)/(30*time.Second)); n.dials.Load() > most {
			t.Errorf("%d dials for 1,000 callers, and the limit is %d", n.dials.Load(), most)
		}
		equal(t, "one that was running", n.note(early, "b"), "a b")

		n.broken.Store(false)
		time.Sleep(30 * time.Second)
		equal(t, "once it is mended", n.note(&mcpkeep.Conversation{}, "c"), "c")
	})
}

func TestNoInstanceStartsWhileTheMainOneIsParked(t *testing.T) {
	withNotebook(t, perConversation, func(t *testing.T, n *notebook) {
		n.broken.Store(true)
		must(t, n.Reconnect("s"))
		time.Sleep(40 * time.Second)
		equal(t, "state", n.status().State, states.Parked)
		before := n.dials.Load()
		_, err := n.tryNote(&mcpkeep.Conversation{}, "a")
		contains(t, failure(t, err, mcpkeep.ErrNotSent, "connection_broken").Error(), "the port is taken")
		equal(t, "dials", n.dials.Load(), before)
	})
}

func TestAnEditRestartsEachInstanceWhenItIsNextWanted(t *testing.T) {
	withNotebook(t, perConversation, func(t *testing.T, n *notebook) {
		ada, subscribed := &mcpkeep.Conversation{}, &mcpkeep.Conversation{}
		n.note(ada, "a")
		updates, err := n.Subscribe(t.Context(), "s", "note:cover", mcpkeep.WithConversation(subscribed))
		must(t, err)
		edited := config.Server{Transport: config.Custom, Instance: config.PerConversation, Timeout: time.Minute}
		must(t, n.Add(t.Context(), "s", edited))
		equal(t, "word of the gap", (<-updates).Missed, true)
		equal(t, "copies", n.copies(), 2)
		equal(t, "after the edit", n.note(ada, "b"), "lost: b")

		edited.Instance = config.Shared
		must(t, n.Add(t.Context(), "s", edited))
		equal(t, "once it is shared", n.note(ada, "c"), "lost: c")
		equal(t, "copies", n.copies(), 1)
		must(t, n.Remove(t.Context(), "s"))
		equal(t, "copies of a removed server", n.copies(), 0)
	})
}

func TestEachConversationHasAChildOfItsOwn(t *testing.T) {
	entry, _ := child(t, script{})
	entry.Instance = config.PerConversation
	f := start(t, entry).ready()
	callers := make([]mcpkeep.Conversation, 3)
	concurrently(len(callers), func(i int) {
		_, err := f.Call(t.Context(), "mcp__s__echo", nil, mcpkeep.WithConversation(&callers[i]))
		equal(t, fmt.Sprint("call ", i), err, nil)
	})
	pids := map[int]bool{}
	for _, status := range f.Status() {
		pids[status.PID] = true
	}
	delete(pids, 0)
	equal(t, "children", len(pids), 1+len(callers))
}
