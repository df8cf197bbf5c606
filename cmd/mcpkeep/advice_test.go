package main

import (
	"testing"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/advice"
	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
)

// Doctor's own tests cover the causes that a first dial can have.
func TestAdviceForWhatGoesWrongLater(t *testing.T) {
	forStatus := func(cause string) string { return advice.For(advice.Failure{Cause: cause}, &config.Server{}) }
	forCall := func(cause string) string { return new(app).callAdvice(&mcpkeep.Error{Cause: cause}) }
	for _, c := range []struct{ advice, want string }{
		{forStatus("set_up_failed"), "the set-up that follows"},
		{forStatus("stalled"), "keepalives but no calls"},
		{forStatus("a_later_cause"), "--verbose"},
		{forCall("stalled"), "keepalives but no calls"},
		{forCall("task_lost"), "before you call again"},
	} {
		assert.Contains(t, c.advice, c.want)
	}
}
