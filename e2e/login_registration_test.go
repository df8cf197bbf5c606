package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

func TestAnUnreadableRegistrationShowsNoneOfItsSecrets(t *testing.T) {
	for reply, want := range map[string]string{
		`{"client_id":"c","client_secret":"s3cr3t","client_id_issued_at":"today"}`: "the client_id_issued_at in its reply",
		`{"client_id":7,"client_secret":["s3cr3t"]}`:                               "the client_id in its reply",
		`<client><id>c</id><secret>s3cr3t</secret></client>`:                       "its reply is not the JSON",
	} {
		authority := mcptest.NewAuthority(script{})
		server := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/oauth/register" {
				sendJSON(w, http.StatusCreated, reply)
				return
			}
			authority.ServeHTTP(w, r)
		}))
		f := start(t, config.Server{URL: server.URL + "/mcp", OAuth: &config.OAuth{}}, func(o *mcpkeep.Options) {
			o.Login = func(context.Context, string, string) (string, error) { return "", errors.New("not reached") }
		})
		err := f.Login(t.Context(), "s")
		shown := fmt.Sprintf("%v %+v %s", err, f.status(), f.log)
		if !strings.Contains(fmt.Sprint(err), want) || strings.Contains(shown, "s3cr3t") {
			t.Errorf("for %s: %v", reply, err)
		}
		f.close()
	}
}
