package gateway

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/mcpkeep/mcpkeep/fsm/check"
	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
	"github.com/mcpkeep/mcpkeep/internal/tracetest"
	"github.com/mcpkeep/mcpkeep/states/sessions"
)

type sessionTrace = check.Trace[sessions.State, sessions.Event, sessions.Guard, sessions.Effect]

var sessionMessages = map[sessions.Event]string{
	sessions.Initialize:    `"id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{}}`,
	sessions.Initialized:   `"method":"notifications/initialized"`,
	sessions.Ping:          `"id":1,"method":"ping"`,
	sessions.LegacyRequest: `"id":1,"method":"tools/list"`,
	sessions.ModernRequest: `"id":1,"method":"tools/list","params":{"_meta":{` +
		`"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}}`,
}

// Each trace is one client. The test stands where its transport would, since no one transport can bring every
// message in every state.
func TestTheSessionsTracesThroughAClient(t *testing.T) {
	tracetest.Each(t, sessions.Table, "../states/sessions/testdata/generated", func(t *testing.T, trace *sessionTrace) {
		synctest.Test(t, func(t *testing.T) { playSession(t, trace) })
	})
}

func playSession(t *testing.T, trace *sessionTrace) {
	run := tracetest.Watch(t, &sessions.Table, trace)
	g, err := New(nil, nil)
	assert.NoError(t, err)
	defer func() { assert.NoError(t, g.Close(context.Background())) }()
	var seen []sessions.Effect
	join := func(c *client, as introduction) (*conversation, error) {
		seen = append(seen, map[bool]sessions.Effect{false: sessions.JoinLegacy, true: sessions.JoinModern}[as.modern])
		return g.joinOnStdio(c, as)
	}
	c := newClient(g, join, func([]byte) {})
	defer c.close()
	s, table := &session{client: c}, &sessionTable{}
	for _, step := range trace.Steps {
		seen = nil
		wasOpen, wasLive := c.isOpen(), c.life.Err() == nil
		switch step.Event {
		case sessions.Evict, sessions.Expire:
			s.openRequests = map[bool]int{false: 1}[slices.Contains(step.Facts, sessions.Unused)]
			table.offerToEnd(s, step.Event)
		case sessions.Close:
			table.remove(s)
		default:
			response := sendTo(t, c, step.Event)
			seen = append(seen, response...)
		}
		if c.isOpen() && !wasOpen {
			seen = append(seen, sessions.Open)
		}
		if c.life.Err() != nil && wasLive {
			seen = append(seen, sessions.End)
		}
		if !slices.Equal(seen, step.Effects) {
			t.Errorf("line %d: %v: carried out %v", step.Line, step, seen)
		}
	}
	run.Check(t)
}

// sendTo returns the effect that the response shows, if the message has one.
func sendTo(t *testing.T, c *client, event sessions.Event) []sessions.Effect {
	m, refusal := readMessage(fmt.Appendf(nil, `{"jsonrpc":"2.0",%s}`, sessionMessages[event]))
	if refusal != nil {
		t.Fatalf("%s: %v", event, refusal)
	}
	if !m.isRequest() {
		c.receive(m)
		return nil
	}
	x, refusal := c.begin(m, func([]byte) {}, func([]byte) {})
	switch {
	case refusal == nil:
		response := x.run()
		response.written()
		assert.Contains(t, string(response.line), `"result"`)
		return []sessions.Effect{sessions.Serve}
	case strings.Contains(refusal.Message, "send initialize first"):
		return []sessions.Effect{sessions.DemandInitialize}
	}
	assert.Contains(t, refusal.Message, "the session has ended")
	return []sessions.Effect{sessions.Refuse}
}
