package server

import (
	"testing"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/states"
)

func TestAnOutageOutlastsProbesAndFlapsButNotALastingConnection(t *testing.T) {
	const never = -1
	var c outageCounter
	var r Record
	r.Outcome.State = states.Dormant
	at := func(second int) time.Time { return time.Unix(int64(second), 0) }
	for _, step := range []struct {
		second              int
		to                  states.State
		fails               bool
		downSince, restarts int
	}{
		{1, states.Connecting, false, never, 0}, {2, states.Parked, true, 2, 0}, {60, states.Connecting, false, 2, 0},
		{61, states.Connected, false, 2, 0}, {62, states.Degraded, true, 2, 0}, {63, states.Connecting, false, 2, 0},
		{64, states.Connected, false, 2, 1}, {200, states.Degraded, true, 200, 1}, {201, states.Connecting, false, 200, 1},
		{202, states.Connected, false, 200, 2}, {203, states.Proven, false, never, 2}, {300, states.Dormant, false, never, 2},
		{400, states.Connecting, false, never, 2}, {401, states.Connected, false, never, 2},
	} {
		r.At, r.Before.State, r.Outcome.State, r.Failure = at(step.second), r.Outcome.State, step.to, nil
		if step.fails {
			r.Failure = fault.New(fault.Lost, fault.ChildExited, "it exited")
		}
		c.note(&r)
		want := Outages{Restarts: step.restarts}
		if step.downSince != never {
			want.DownSince = at(step.downSince)
		}
		if c.outages != want {
			t.Errorf("at %d s: got %+v, want %+v", step.second, c.outages, want)
		}
	}
}
