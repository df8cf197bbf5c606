package osv

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"
)

const malicious = `{"vulns":[{"id":"MAL-1"}]}`

var pkg = Package{"npm", "@a/b", "1.0.0"}

// mock returns a checker whose OSV, on loopback, gives these replies and then repeats the last. "" is a 503.
func mock(t *testing.T, replies ...string) (*Checker, *atomic.Int32) {
	var queries atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		reply := replies[min(int(queries.Add(1)), len(replies))-1]
		if reply == "" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprint(w, reply)
	}))
	t.Cleanup(server.Close)
	return &Checker{Endpoint: server.URL}, &queries
}

func TestOnlyAMalwareAdvisoryBlocks(t *testing.T) {
	for _, c := range []struct {
		name, reply, want string
		fails             bool
	}{
		{"clean", `{}`, "", false},
		{"malware", malicious, "MAL-1", false},
		{"malware as an alias", `{"vulns":[{"id":"GHSA-1","aliases":["MAL-2"]}]}`, "MAL-2", false},
		{"only vulnerable", `{"vulns":[{"id":"CVE-1","summary":"MAL-formed input"}]}`, "", false},
		{"withdrawn", `{"vulns":[{"id":"MAL-1","withdrawn":"2025-01-01T00:00:00Z"}]}`, "", false},
		{"outage", "", "", true},
		{"a proxy's page", "<html>", "", true},
		{"endless pages", `{"next_page_token":"more"}`, "", true},
	} {
		checker, _ := mock(t, c.reply)
		if got, err := checker.Check(t.Context(), pkg); got != c.want || (err != nil) != c.fails {
			t.Errorf("%s: %q, %v", c.name, got, err)
		}
	}
}

func TestTheQuerySaysOnlyThePackageAndEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.Method != http.MethodPost || string(body) != `{"package":{"name":"@a/b","ecosystem":"npm"},"version":"1.0.0"}` {
			t.Errorf("%s %s", r.Method, body)
		}
		cancel()
		<-r.Context().Done()
	}))
	defer server.Close()
	if got, err := (&Checker{Endpoint: server.URL}).Check(ctx, pkg); got != "" || !errors.Is(err, context.Canceled) {
		t.Errorf("%q, %v", got, err)
	}
}

func TestAnAnswerIsKeptForAnHourAndAFailureIsNot(t *testing.T) {
	checker, queries := mock(t, "", malicious, "", `{}`)
	for _, step := range []struct {
		name    string
		after   time.Duration
		want    string
		queries int32
	}{
		{"an outage fails open", 0, "", 1},
		{"and is not remembered", 0, "MAL-1", 2},
		{"an answer is", 50 * time.Minute, "MAL-1", 2},
		{"an outage clears nothing", 10 * time.Minute, "MAL-1", 3},
		{"a new answer does", 0, "", 4},
		{"and is remembered too", 0, "", 4},
	} {
		for p, v := range checker.known { // a fake clock cannot be used with real sockets
			checker.known[p] = verdict{v.advisory, v.at.Add(-step.after)}
		}
		if got, _ := checker.Check(t.Context(), pkg); got != step.want || queries.Load() != step.queries {
			t.Fatalf("%s: %q after %d queries", step.name, got, queries.Load())
		}
	}
	if _, err := checker.Check(t.Context(), Package{"npm", "@a/b", "1.0.1"}); err != nil || queries.Load() != 5 {
		t.Errorf("another version was not asked about: %v", err)
	}
}

func TestAnAdvisorySparesOnlyTheVersionsThatItRulesOut(t *testing.T) {
	const twoSpans = `{"ranges":[{"events":[{"introduced":"2.0.0"},{"last_affected":"2.1.0"},` +
		`{"introduced":"1.0.16"},{"fixed":"1.10.0"}]}]}`
	for _, c := range []struct {
		affected        string
		blocked, spared []string
	}{
		{`{"versions":["1.0.0","2.0.0rc1"]}`, []string{"", "1.0.0", "1.0", "2.0.0", "3.0.0-beta"}, []string{"1.0.1", "0.9"}},
		{twoSpans, []string{"", "1.0.16", "1.9.0", "2.0.0", "2.1.0"}, []string{"1.0.9", "1.10.0", "2.1.1"}},
		{`{"versions":["1.0.0"],"ranges":[{"events":[{"introduced":"0"}]}]}`, []string{"0.0.0", "9.0.0"}, nil},
		{`{"ranges":[{"events":[{"introduced":"5f3a9c"}]}]}`, []string{"1.0.0"}, nil},
		{`{"versions":["2.0.0"]},{}`, []string{"1.0.0"}, nil},
		{``, []string{"1.0.0"}, nil},
	} {
		checker, _ := mock(t, `{"vulns":[{"id":"MAL-1","affected":[`+c.affected+`]}]}`)
		for want, versions := range map[string][]string{"MAL-1": c.blocked, "": c.spared} {
			for _, version := range versions {
				if got, err := checker.Check(t.Context(), Package{"npm", "a", version}); got != want || err != nil {
					t.Errorf("version %q against %s: %q, %v", version, c.affected, got, err)
				}
			}
		}
	}
}
