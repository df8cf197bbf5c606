//go:build browser

package debugpage_test

import (
	"context"
	"flag"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

var screenshot = flag.String("screenshot", "", "save a picture of the page in this `file`")

func browse(t *testing.T) context.Context {
	const patience = 2 * time.Minute
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:], chromedp.WindowSize(1280, 900), chromedp.DisableGPU,
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	return ctx
}

func run[T any](ctx context.Context, t *testing.T, action chromedp.Action[T]) T {
	t.Helper()
	value, err := chromedp.Run(ctx, action)
	if err != nil {
		t.Fatal(err)
	}
	return value
}

func TestThePageInABrowser(t *testing.T) {
	remote := httptest.NewServer(mcptest.NewSDKHandler(true))
	t.Cleanup(remote.Close)
	crashing := func(stderr string) config.Server {
		entry := mcptest.Child(mcptest.Script{ExitCode: 1, Stderr: stderr})
		entry.Retry = config.Retry{Delay: time.Millisecond, ProbeDelay: 5 * time.Minute}
		return entry
	}
	sup, page := mount(t, map[string]config.Server{
		"files": mcptest.Child(mcptest.Script{}), "github": {URL: remote.URL}, "slack": {URL: remote.URL, Disabled: true},
		"postgres": crashing("FATAL: the database system is starting up"),
	})
	site := httptest.NewServer(page)
	t.Cleanup(site.Close)
	ctx := browse(t)
	shows := func(selector, text string) {
		t.Helper()
		run(ctx, t, chromedp.PollFunction[bool](`(s, text) => document.querySelector(s)?.textContent.includes(text)`,
			chromedp.WithPollingArgs(selector, text), chromedp.WithPollingInterval(50*time.Millisecond)))
	}

	run(ctx, t, chromedp.Navigate(site.URL+"/debug/mcpkeep/"))
	shows("#diagram .current", "connected")
	if _, err := sup.Call(t.Context(), "mcp__files__echo", nil); err != nil {
		t.Fatal(err)
	}
	shows("#diagram .current", "proven") // with no reload
	run(ctx, t, chromedp.Click(chromedp.CSS("#servers tr:nth-child(3)")))
	shows("#diagram .current", "parked")
	shows("#error", "the database system is starting up")
	shows("#history", "budget_exhausted")
	shows("#servers tr:nth-child(3)", "child_exitedin ")
	if *screenshot != "" {
		if err := os.WriteFile(*screenshot, run(ctx, t, chromedp.FullScreenshot(100)), 0o644); err != nil {
			t.Fatal(err)
		}
	}

	const markup = `<img src=x onerror="document.title='owned'">`
	if err := sup.Add(t.Context(), markup, crashing(markup)); err != nil {
		t.Fatal(err)
	}
	shows("#servers tr", markup)
	run(ctx, t, chromedp.Click(chromedp.CSS("#servers tr")))
	shows("#error", markup)
	images := run(ctx, t, chromedp.Evaluate[int](`document.images.length`))
	loaded := run(ctx, t, chromedp.Evaluate[[]string](`performance.getEntriesByType("resource").map((r) => r.name)`))
	for _, url := range loaded {
		if !strings.HasPrefix(url, site.URL+"/debug/mcpkeep/") {
			t.Errorf("the page loaded %s", url)
		}
	}
	if images != 0 || len(loaded) == 0 {
		t.Errorf("%d images, %d resources", images, len(loaded))
	}
	site.Close()
	shows("#summary", "Not updating")
}
