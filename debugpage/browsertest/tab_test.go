package browsertest

import (
	"context"
	"flag"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
)

var (
	screenshot = flag.String("screenshot", "", "save the manual's picture of the page in this `file`")
	gallery    = flag.String("gallery", "", "save a picture of each test's page in this `folder`")
)

type screen struct {
	name          string
	width, height int64
}

var (
	desktop = screen{"desktop", 1280, 800}
	phone   = screen{"phone", 390, 800}
)

// A tab is a browser of its own, and the site that it is looking at.
type tab struct {
	t    *testing.T
	ctx  context.Context
	site *httptest.Server
}

func newTab(t *testing.T, page http.Handler, s screen) tab {
	const patience = 2 * time.Minute
	site := httptest.NewServer(page)
	t.Cleanup(site.Close)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.DisableGPU, chromedp.NoFirstRun,
		chromedp.Flag("disable-background-networking", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("disable-sync", true), chromedp.Flag("disable-quic", true),
		chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	b := tab{t, ctx, site}
	b.do(chromedp.EmulateViewport(s.width, s.height))
	return b
}

func run[T any](b tab, action chromedp.Action[T]) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, action)
	if err != nil {
		b.t.Fatal(err)
	}
	return value
}

func (b tab) do(action chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	run(b, action)
}

// open loads the page afresh, at an address that ends in fragment.
func (b tab) open(fragment string) {
	b.t.Helper()
	b.do(chromedp.Navigate("about:blank"))
	b.do(chromedp.Navigate(b.site.URL + base + fragment))
}

func (b tab) prefer(colorScheme string) {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: colorScheme}},
	})
	must(b.t, err)
}

// until waits for a JavaScript function of args to return true.
func (b tab) until(function string, args ...any) {
	b.t.Helper()
	_, err := chromedp.Run(b.ctx, chromedp.PollFunction[bool](function,
		chromedp.WithPollingArgs(args...), chromedp.WithPollingInterval(50*time.Millisecond)))
	if err != nil {
		b.t.Fatalf("%s %q: %v; the page has:\n%s", function, args, err, b.text("body"))
	}
}

// shows waits for an element to be displayed, with text in it.
func (b tab) shows(selector, text string) {
	b.t.Helper()
	b.until(`(selector, text) => {
		const node = document.querySelector(selector);
		return Boolean(node?.checkVisibility() && node.textContent.includes(text));
	}`, selector, text)
}

func (b tab) hides(selector string) {
	b.t.Helper()
	b.until(`(selector) => !document.querySelector(selector).checkVisibility()`, selector)
}

// inView waits for the top of an element to be on the screen, with nothing over it.
func (b tab) inView(selector string) {
	b.t.Helper()
	b.until(`(selector) => {
		const node = document.querySelector(selector);
		const box = node?.getBoundingClientRect();
		return Boolean(box && node.contains(document.elementFromPoint(box.left + 5, box.top + 5)));
	}`, selector)
}

func (b tab) hasFocus(selector string) {
	b.t.Helper()
	b.until(`(selector) => document.activeElement.matches(selector)`, selector)
}

func (b tab) text(selector string) string {
	b.t.Helper()
	return run(b, chromedp.Evaluate[string]("document.querySelector(`"+selector+"`).innerText"))
}

// listed returns the names that the list displays, from the top.
func (b tab) listed() []string {
	b.t.Helper()
	return run(b, chromedp.Evaluate[[]string](`[...document.querySelectorAll("#servers .name")]
		.filter((name) => name.checkVisibility()).map((name) => name.textContent)`))
}

func row(server string) string { return `#servers a[title="` + server + `"]` }

func (b tab) choose(server string) {
	b.t.Helper()
	b.do(chromedp.Click(chromedp.CSS(row(server))))
	b.shows("#name", server)
}

func (b tab) save(path string) {
	b.t.Helper()
	must(b.t, os.WriteFile(path, run(b, chromedp.CaptureScreenshot()), 0o644))
}

func (b tab) picture(name string) {
	b.t.Helper()
	if *gallery != "" {
		b.save(filepath.Join(*gallery, name+".png"))
	}
}
