package check_test

import (
	"os"
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/fsm/check"
)

func manual() string {
	return strings.ReplaceAll(string(must(os.ReadFile("../../docs/reference/fsm.md"))), "\r\n", "\n")
}

// arrivals is a world in which clients may come at any time.
type arrivals struct{}

func (arrivals) Next(state string) []input {
	if state == "up" {
		return nil
	}
	return []input{{Event: "step"}, {Event: "arrival", Outside: true}}
}

func (w arrivals) After(step) (arrivals, error) { return w, nil }

func TestTheManualShowsTheLasso(t *testing.T) {
	starving := must(fsm.Build(spec{
		Initial: "cold", States: names{"cold", "warming", "up"}, Events: names{"step", "arrival"},
		Rows: []row{
			{From: names{"cold"}, On: names{"step"}, To: "warming"},
			{From: names{"warming"}, On: names{"step"}, To: "up"},
			{From: names{"cold", "warming"}, On: names{"arrival"}, To: "cold"},
		},
	}))
	isUp := func(state string, _ arrivals) bool { return state == "up" }
	_, err := check.Explore(starving, arrivals{}, check.Ends("left alone", isUp), check.Eventually("it starts", isUp))
	if err == nil || !strings.Contains(manual(), "```text\n"+err.Error()+"```") {
		t.Error(err)
	}
}
