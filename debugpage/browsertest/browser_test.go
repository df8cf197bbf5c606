package browsertest

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	cdppage "github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/debugpage"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

// crashing is parked at once, and probed after 5 minutes.
func crashing(stderr string) config.Server {
	entry := mcptest.Child(mcptest.Script{ExitCode: 1, Stderr: stderr})
	entry.Retry = config.Retry{Delay: time.Millisecond, ProbeDelay: 5 * time.Minute, Jitter: new(0.0)}
	return entry
}

func remote(t *testing.T) config.Server {
	site := httptest.NewServer(mcptest.NewSDKHandler(true))
	t.Cleanup(site.Close)
	return config.Server{URL: site.URL}
}

// fleet is 200 servers, of which the three brokenInFleet are scattered among the rest.
func fleet(t *testing.T) map[string]config.Server {
	servers, healthy := map[string]config.Server{}, remote(t)
	for i := range 200 {
		servers[fmt.Sprintf("server-%03d", i)] = healthy
	}
	for _, name := range brokenInFleet {
		servers[name] = crashing("out of memory")
	}
	return servers
}

var brokenInFleet = []string{"server-041", "server-120", "server-198"}

func statusOf(t *testing.T, sup *mcpkeep.Supervisor, server string) mcpkeep.Status {
	all := sup.Status()
	i := slices.IndexFunc(all, func(s mcpkeep.Status) bool { return s.Server == server })
	if i < 0 {
		t.Fatalf("no server %q", server)
	}
	return all[i]
}

func killChild(t *testing.T, sup *mcpkeep.Supervisor, server string) {
	child, err := os.FindProcess(statusOf(t, sup, server).PID)
	must(t, err)
	must(t, child.Kill())
}

func TestThePageFollowsTheProgram(t *testing.T) {
	web := remote(t)
	sup, page := mount(t, map[string]config.Server{
		"files": mcptest.Child(mcptest.Script{}), "memory": mcptest.Child(mcptest.Script{}), "github": web,
		"slack": {URL: web.URL, Disabled: true}, "wiki": {URL: "wiki.internal/mcp"},
		"postgres": crashing("FATAL: the database system is starting up"),
	})
	b := newTab(t, page, desktop)
	b.open("#server=files")
	b.shows("#diagram .current", "connected")
	_, err := sup.Call(t.Context(), "mcp__files__echo", nil)
	must(t, err)
	b.shows("#diagram .current", "proven") // with no reload
	killChild(t, sup, "memory")
	b.shows(row("memory"), "1 restart")

	b.open("")
	b.shows("#name", "postgres") // the worst
	b.shows("#diagram .current", "parked")
	b.shows("#error", "the database system is starting up")
	b.shows("#history", "budget_exhausted")
	b.shows(row("postgres"), "child_exited · next attempt in ")
	b.shows("#stderr", "FATAL")
}

func TestTextStaysTextAndNothingComesFromElsewhere(t *testing.T) {
	const markup = `<img src=x onerror="document.title='markup'"> & #1+1=2`
	_, page := mount(t, map[string]config.Server{markup: crashing(markup)})
	b := newTab(t, page, desktop)
	b.open("")
	for _, selector := range []string{"#servers", "#name", "#error", "#stderr", "#history"} {
		b.shows(selector, markup)
	}
	images := run(b, chromedp.Evaluate[int](`document.images.length`))
	loaded := run(b, chromedp.Evaluate[[]string](`performance.getEntriesByType("resource").map((r) => r.name)`))
	for _, url := range loaded {
		if !strings.HasPrefix(url, b.site.URL+base) {
			t.Errorf("the page loaded %s", url)
		}
	}
	if images != 0 || len(loaded) == 0 {
		t.Errorf("%d images, %d resources", images, len(loaded))
	}
}

func TestAnyNameFitsAnyWidth(t *testing.T) {
	long := strings.Repeat("averylongname", 30)
	_, page := mount(t, map[string]config.Server{
		long: crashing(strings.Repeat("unbroken", 40)), "files": mcptest.Child(mcptest.Script{}), "github": remote(t),
	})
	const nothingSpills = `() => [document.documentElement, ...document.querySelectorAll("#list, #detail")]
		.every((pane) => pane.scrollWidth <= pane.clientWidth)`
	const eachIsOneLine = `(selector) => [...document.querySelectorAll(selector)]
		.every((node) => node.getBoundingClientRect().height < 25)`
	for _, s := range []screen{{"small", 320, 640}, phone, {"tablet", 960, 700}, desktop} {
		b := newTab(t, page, s)
		b.open("")
		b.shows(row("github"), "connected")
		b.until(nothingSpills)
		b.until(eachIsOneLine, row("files")+" > *, #servers .state, #servers .age")
		b.picture("long-list-" + s.name)
		b.choose(long)
		b.shows("#history", "unbroken")
		b.until(nothingSpills)
		b.until(eachIsOneLine, "#history :is(time, .event, .pill, .cause)")
		b.picture("long-detail-" + s.name)
	}
}

func TestTroubleComesFirstAndAServerIsFoundByTyping(t *testing.T) {
	_, page := mount(t, fleet(t))
	b := newTab(t, page, desktop)
	b.open("")
	b.shows("#summary .failing", "3 failing")
	b.shows("#summary .serving", "197 serving")
	if listed := b.listed(); len(listed) != 200 || !slices.Equal(listed[:3], brokenInFleet) {
		t.Errorf("the list is %q", listed)
	}
	b.picture("fleet")

	b.do(chromedp.SendKeys(chromedp.CSS("#filter"), "EXITED"))
	b.shows("#matches", "3 of 200")
	b.do(chromedp.KeyEvent(" 12"))
	b.shows("#matches", "1 of 200")
	if listed := b.listed(); !slices.Equal(listed, []string{"server-120"}) {
		t.Errorf("the list is %q", listed)
	}
	b.do(chromedp.KeyEvent(kb.Enter))
	b.shows("#name", "server-120")
}

func TestDetailsComeIntoViewAndHaveAnAddress(t *testing.T) {
	_, page := mount(t, fleet(t))
	for _, s := range []screen{desktop, phone} {
		b := newTab(t, page, s)
		b.open("")
		b.shows("#summary", "3 failing")
		b.picture("fleet-" + s.name)
		b.choose("server-150")
		b.inView("#name")
		if s == phone {
			b.hasFocus("#name")
			b.do(chromedp.Click(chromedp.CSS("#back")))
		}
		b.inView(row("server-150"))
		b.hasFocus(row("server-150"))

		b.do(chromedp.KeyEvent(kb.Tab + kb.Enter))
		b.shows("#name", "server-151")
		b.inView("#name")
		b.do(chromedp.KeyEvent(kb.Enter))
		b.hasFocus("#name")

		_, fragment, _ := strings.Cut(run(b, chromedp.Location()), "#")
		b.open("#" + fragment)
		b.shows("#name", "server-151")
		b.inView("#name")
		if s == desktop {
			b.inView(row("server-151"))
		}
	}
}

func TestTheChoiceAndTheFocusStayWithTheirServer(t *testing.T) {
	web := remote(t)
	sup, page := mount(t, map[string]config.Server{"a": web, "b": web, "c": web})
	b := newTab(t, page, desktop)
	b.open("")
	b.choose("b")
	must(t, sup.Add(t.Context(), "b", crashing("now it is broken")))
	b.shows("#servers li:first-child", "parked")
	b.hasFocus(row("b"))

	must(t, sup.Remove(t.Context(), "b"))
	b.shows("#gone", "is gone")
	b.shows("#name", "b")
	b.hides("#report")
	b.until(`() => !document.querySelector("#servers a:is(:focus, [aria-current])")`)
	b.picture("gone")

	must(t, sup.Add(t.Context(), "b", web))
	b.shows("#state", "connected")
	b.hides("#gone")
}

func TestAnIncidentIsThereAfterTheRecovery(t *testing.T) {
	talkative := mcptest.Child(mcptest.Script{Stderr: "indexing 12 folders"})
	sup, page := mount(t, map[string]config.Server{"files": talkative})
	b := newTab(t, page, desktop)
	b.open("")
	b.shows("#stderr", "indexing 12 folders")
	b.hides("#incident")
	killChild(t, sup, "files")
	b.shows("#facts", "1, with state lost")
	b.shows("#state", "connected")
	b.shows("#incident", "child_exited")
	b.shows("#incident", "signal: killed")
	b.shows("#stderr", "indexing 12 folders")
	b.shows("#facts", "Process id"+strconv.Itoa(statusOf(t, sup, "files").PID))
	b.shows("#summary", "1 to check")
	b.picture("recovered")
}

func TestSelectedTextOutlastsAChange(t *testing.T) {
	sup, page := mount(t, map[string]config.Server{"db": crashing("the first message")})
	b := newTab(t, page, desktop)
	b.open("")
	b.shows("#error", "the first message")
	b.shows("#history", "lost")
	corner := run(b, chromedp.Evaluate[[]float64](
		`((box) => [box.left, box.top])(document.getElementById("error").getBoundingClientRect())`))
	b.do(chromedp.MouseClickXY(corner[0]+20, corner[1]+15, chromedp.ClickCount(3)))
	b.shows("#paused", "paused")

	must(t, sup.Add(t.Context(), "db", mcptest.Child(mcptest.Script{})))
	b.shows(row("db"), "connected")
	selected := run(b, chromedp.Evaluate[string](`getSelection().toString()`))
	if !strings.Contains(selected, "the first message") {
		t.Errorf("the selection is %q", selected)
	}
	b.picture("selected")

	b.do(chromedp.Click(chromedp.CSS("h1")))
	b.shows("#state", "connected")
	b.hides("#error")
	b.hides("#paused")
}

func TestThePageIsPlainlyStaleWhileTheProgramDoesNotAnswer(t *testing.T) {
	_, page := mount(t, map[string]config.Server{"github": remote(t), "db": crashing("no database")})
	var frozen atomic.Bool
	b := newTab(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if frozen.Load() {
			<-r.Context().Done()
			return
		}
		page.ServeHTTP(w, r)
	}), desktop)
	const isGreyed = `(want) => getComputedStyle(document.querySelector("main")).filter.includes("grayscale") === want`
	b.open("")
	b.shows("#history", "lost")

	frozen.Store(true)
	b.shows("#stale", "Not updating")
	frozen.Store(false)
	b.hides("#stale")
	b.until(isGreyed, false)

	b.site.Close()
	b.shows("#stale", "how things stood at")
	b.inView("#stale")
	b.until(isGreyed, true)
	b.picture("stale")
	b.choose("github") // what was last known can still be read
}

// withARefusedEdit returns a page that shows one until mended is set.
func withARefusedEdit(sup *mcpkeep.Supervisor) (_ debugpage.Page, mended *atomic.Bool) {
	mended = &atomic.Bool{}
	return debugpage.Page{Supervisor: sup, ConfigError: func() error {
		if mended.Load() {
			return nil
		}
		return errors.New("mcpkeep.yaml:3: found a tab character")
	}}, mended
}

func TestAnInvalidEntryAndARefusedEditAreProblems(t *testing.T) {
	sup, _ := mount(t, map[string]config.Server{"a": {Command: "x", Disabled: true}, "b": {URL: "localhost:80"}})
	page, mended := withARefusedEdit(sup)
	b := newTab(t, page, desktop)
	b.open("")
	b.shows("#summary .failing", "1 failing")
	b.shows("#summary .off", "1 off")
	b.shows("#servers li:first-child .state", "invalid")
	b.shows("#error", statusOf(t, sup, "b").Error)
	b.shows("#refusal", "mcpkeep.yaml:3: found a tab character")
	b.picture("invalid")
	mended.Store(true)
	b.hides("#refusal")
}

func TestTimesFollowTheProgramsClock(t *testing.T) {
	_, page := mount(t, map[string]config.Server{"db": crashing("no database")})
	b := newTab(t, page, desktop)
	_, err := chromedp.Call(b.ctx, cdppage.AddScriptToEvaluateOnNewDocument,
		cdppage.AddScriptToEvaluateOnNewDocumentParams{Source: `
			const RealDate = Date;
			Date = class extends RealDate {
				static now() { return RealDate.now() + 3 * 3600 * 1000; }
				constructor(...args) { super(...(args.length > 0 ? args : [Date.now()])); }
			};`})
	must(t, err)
	b.open("")
	b.until(`(now) => new Date() - now > 2 * 3600 * 1000`, time.Now().UnixMilli())
	b.shows(row("db")+" .outline", " min") // by the browser's clock, the next attempt is overdue
	b.shows(row("db")+" .age", " s")
	b.shows("#facts", " s ago")
}

func TestAFlappingServerShowsAllItsHistoryAndAReadableDiagram(t *testing.T) {
	broken := filepath.Join(t.TempDir(), "broken")
	must(t, os.WriteFile(broken, nil, 0o600))
	flapping := mcptest.Child(mcptest.Script{FlapWhile: broken})
	flapping.Retry = config.Retry{Retries: new(30), Delay: time.Millisecond, MaxDelay: time.Millisecond}
	flapping.Retry.ProbeDelay = time.Hour
	sup, page := mount(t, map[string]config.Server{"flappy": flapping})
	for _, s := range []screen{desktop, phone} {
		b := newTab(t, page, s)
		b.open("#server=flappy")
		b.shows("#history li", "budget_exhausted")
		shown := run(b, chromedp.Evaluate[int](`document.querySelectorAll("#history li").length`))
		if kept := len(sup.History("flappy")); shown != kept || kept < 60 {
			t.Errorf("%s: %d transitions are shown, of %d", s.name, shown, kept)
		}
		smallest := run(b, chromedp.Evaluate[float64](`Math.min(...[...document.querySelectorAll("#diagram text")]
			.map((label) => label.getAttribute("font-size") * label.getScreenCTM().a))`))
		if smallest < 11 {
			t.Errorf("%s: a label is %.1f px high", s.name, smallest)
		}
		b.until(`() => {
			const marked = document.querySelector("#diagram .current").getBoundingClientRect();
			return marked.left >= 0 && marked.right <= innerWidth;
		}`)
		b.picture("flapping-" + s.name)
		b.do(chromedp.ScrollIntoView(chromedp.CSS("#history li:nth-child(30)")))
		b.picture("history-" + s.name)
		b.do(chromedp.ScrollIntoView(chromedp.CSS("#diagram .current")))
		b.picture("diagram-" + s.name)
		b.prefer("dark")
		b.picture("diagram-dark-" + s.name)
	}
}

func TestColoursFollowTheSystem(t *testing.T) {
	_, page := mount(t, map[string]config.Server{
		"db": crashing("no database"), "github": remote(t), "off": {Command: "x", Disabled: true},
	})
	b := newTab(t, page, desktop)
	b.open("")
	b.shows("#history", "lost")
	const isLightOnDark = `(want) => ["body", ".parked", ".connected", ".stopped", "#error"].every((selector) => {
		const { color, backgroundColor } = getComputedStyle(document.querySelector(selector));
		const isLight = (rgb) => Number(rgb.match(/\d+/g)[1]) > 128;
		return isLight(color) === want && isLight(backgroundColor) !== want;
	})`
	b.prefer("light")
	b.until(isLightOnDark, false)
	b.prefer("dark")
	b.until(isLightOnDark, true)
	b.picture("dark")
}

// The statuses here are made up, since a real server takes minutes to reach some of them.
func TestWhatIsWrongWithAConnectedServerShows(t *testing.T) {
	_, page := mount(t, nil)
	connected := func(s mcpkeep.Status) mcpkeep.Status {
		s.State, s.Since, s.Transport, s.Tools = "connected", time.Now(), config.Stdio, 3
		return s
	}
	statuses, err := json.Marshal([]mcpkeep.Status{
		connected(mcpkeep.Status{Server: "fine"}),
		connected(mcpkeep.Status{
			Server: "odd", FailedBefore: true,
			Withheld: []string{"delete_all"}, Tolerated: []string{"it refuses or ignores ping"},
			Dropped: []string{"tool 4: it has no name"}, Warnings: []string{"tools.include: x matches no tool"},
		}),
		connected(mcpkeep.Status{Server: "paused", BreakerOpenUntil: time.Now().Add(time.Hour)}),
		connected(mcpkeep.Status{Server: "silent", Cause: "unresponsive", Error: "no answer to a keepalive"}),
	})
	must(t, err)
	mux := http.NewServeMux()
	mux.Handle("/", page)
	mux.HandleFunc(base+"status.json", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(statuses) })
	b := newTab(t, mux, desktop)
	b.open("#server=odd")
	b.shows("#withheld", "delete_all")
	b.shows("#tolerated", "ignores ping")
	b.shows("#dropped", "it has no name")
	b.shows("#warnings", "matches no tool")
	b.shows(row("odd"), "failed its last start · 1 withheld")
	b.shows(row("paused"), "breaker_open · next attempt in ")
	b.shows(row("silent"), "unresponsive")
	if listed := b.listed(); !slices.Equal(listed, []string{"paused", "silent", "odd", "fine"}) {
		t.Errorf("the list is %q", listed)
	}
	b.picture("connected")
	b.choose("silent")
	b.shows("#error", "no answer to a keepalive")
	b.shows("#state.hindered", "connected")
	b.hides("#withheld")
}
