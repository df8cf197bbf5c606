package oauth

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
)

func TestDevicePolling(t *testing.T) {
	const offer = `"verification_uri":"https://public.test/enter"`
	for _, c := range []struct{ offer, answers, polls, failure string }{
		{offer, "authorization_pending slow_down authorization_pending ok", "[5s 10s 20s 30s]", ""},
		{offer + `,"interval":2`, "outage ok", "[2s 9s]", ""},
		{offer + `,"interval":-1`, "authorization_pending access_denied", "[5s 10s]", "access_denied"},
		{offer + `,"expires_in":7`, "authorization_pending", "[5s]", "the code expired"},
		{offer + `,"interval":200`, "authorization_pending", "[3m20s]", "oauth.timeout"},
		{`"verification_url":"https://public.test/enter"`, "ok", "[5s]", ""}, // Google's spelling
		{`"verification_uri":"javascript:alert(1)"`, "", "[]", "not a web address"},
	} {
		synctest.Test(t, func(t *testing.T) {
			w, answers, began := newWorld(t, hosts()), strings.Fields(c.answers), time.Now()
			var polls []time.Duration
			mux := http.NewServeMux()
			mux.Handle("/", w.Authority)
			mux.HandleFunc("/oauth/device", func(w http.ResponseWriter, _ *http.Request) {
				fmt.Fprintf(w, `{"device_code":"device","user_code":"AB\u001b[2JCD",%s}`, c.offer)
			})
			mux.HandleFunc("/oauth/token", func(w http.ResponseWriter, _ *http.Request) {
				answer := answers[len(polls)]
				polls = append(polls, time.Since(began))
				w.Header().Set("Content-Type", "application/json")
				switch answer {
				case "ok":
					fmt.Fprint(w, `{"access_token":"access"}`)
				case "outage":
					w.WriteHeader(http.StatusBadGateway)
				default:
					w.WriteHeader(http.StatusPreconditionRequired) // as Google does
					fmt.Fprintf(w, `{"error":%q}`, answer)
				}
			})
			w.handler = mux
			person := Person{ShowCode: func(ctx context.Context, code DeviceCode) error {
				if strings.Contains(code.Code, "\x1b") || code.URL != "https://public.test/enter" {
					t.Errorf("shown %+v", code)
				}
				<-ctx.Done() // a dialog that stays open must not hold up the polls
				return ctx.Err()
			}}
			client := w.client("https://public.test/mcp", config.OAuth{}, &MemoryStore{})
			expect(t, client.Login(t.Context(), person), c.failure)
			if fmt.Sprint(polls) != c.polls {
				t.Errorf("for %s, polled at %v, want %s", c.answers, polls, c.polls)
			}
		})
	}
}
