package browsertest

import (
	"context"
	"net/http"
	"os"
	"testing"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/debugpage"
	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

const base = "/debug/mcpkeep/"

func TestMain(m *testing.M) {
	mcptest.RunIfChild()
	os.Exit(m.Run())
}

var must = assert.NoError

// mount returns once each server is ready or parked.
func mount(t *testing.T, servers map[string]config.Server) (*mcpkeep.Supervisor, http.Handler) {
	sup, err := mcpkeep.New(&config.Config{Servers: servers}, nil)
	must(t, err)
	t.Cleanup(func() {
		if err := sup.Close(context.Background()); err != nil {
			t.Error(err)
		}
	})
	_ = sup.WaitReady(t.Context()) // some are meant to fail
	mux := http.NewServeMux()
	mux.Handle(base, debugpage.Handler(sup))
	return sup, mux
}
