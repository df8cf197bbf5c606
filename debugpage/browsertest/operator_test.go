package browsertest

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/control"
	"github.com/mcpkeep/mcpkeep/debugpage"
	controlfleet "github.com/mcpkeep/mcpkeep/internal/control/fleet"
	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

// controlled is mount for a program that uses package control.
func controlled(t *testing.T, servers map[string]config.Server, opts mcpkeep.Options) *control.Supervisor {
	if opts.StateDir == "" {
		opts.StateDir = t.TempDir()
	}
	sup, err := control.New(t.Context(), &config.Config{Servers: servers}, &opts, control.Options{})
	must(t, err)
	t.Cleanup(func() { must(t, sup.Close(context.Background())) })
	_ = sup.WaitReady(t.Context()) // some are meant to fail
	return sup
}

// flaky is a remote server that answers each call with a 503 while down is set.
func flaky(t *testing.T) (entry config.Server, down *atomic.Bool) {
	handler, down := mcptest.NewHandler(mcptest.Script{}), new(atomic.Bool)
	handler.Intercept(func(w http.ResponseWriter, _ *http.Request, method string) bool {
		refuses := method == "tools/call" && down.Load()
		if refuses {
			http.Error(w, "try later", http.StatusServiceUnavailable)
		}
		return refuses
	})
	site := httptest.NewServer(handler)
	t.Cleanup(site.Close)
	return config.Server{URL: site.URL}, down
}

// crashingScript is crashing with a short command, in which stderr does not show.
func crashingScript(t *testing.T, stderr string) config.Server {
	entry := crashing("")
	entry.Command, entry.Args, entry.Cwd = "sh", []string{"start-db.sh"}, t.TempDir()
	must(t, os.WriteFile(filepath.Join(entry.Cwd, entry.Args[0]), []byte("echo '"+stderr+"' >&2; exit 1"), 0o600))
	return entry
}

func (b tab) selectAll(selector string) {
	b.t.Helper()
	b.until(`(selector) => { getSelection().selectAllChildren(document.querySelector(selector)); return true; }`, selector)
}

func TestFailedCallsShowWithTheirCauses(t *testing.T) {
	web, down := flaky(t)
	slow := mcptest.Child(mcptest.Script{})
	slow.Timeout = 200 * time.Millisecond
	sup := controlled(t, map[string]config.Server{"fine": remote(t), "slow": slow, "web": web}, mcpkeep.Options{})
	call := func(tool, then string) {
		_, _ = sup.Call(t.Context(), "mcp__"+tool, mcptest.Args{Then: then, Text: "no", Size: -32602})
	}
	call("web__echo", "")
	call("web__read", "is_error")
	call("web__echo", "rpc_error")
	call("slow__write", "hang")
	down.Store(true)
	call("web__write", "")

	for _, s := range []screen{desktop, phone} {
		b := newTab(t, sup.Host, s)
		b.open("")
		b.shows("#summary", "2 to check")
		b.shows(row("web"), "3 failed calls")
		b.choose("web")
		b.shows("#state.hindered", "proven")
		b.shows("#meaning", "calls have failed")
		for i, want := range []string{
			"writeoutcome unknownhttp_server_error · it may have run", "echoJSON-RPC errorcode -32602", "readtool's errorit ran", "echook",
		} {
			b.shows(fmt.Sprintf("#calls li:nth-child(%d)", i+1), want)
		}
		b.shows("#calls time", ":")
		b.picture("calls-" + s.name)
		b.open("#server=slow")
		b.shows("#calls li", "writeoutcome unknowntimeout · it may have run")
	}
}

func TestAParkedServerSaysWhatItRunsAndWhatToDo(t *testing.T) {
	const secret = "s3cr3t-0123456789"
	gone := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(gone.Close)
	sup := controlled(t, map[string]config.Server{
		"db":  {Command: "no-such-program", Args: []string{"--token", secret, "my file"}},
		"web": {URL: gone.URL + "/x?api_key=" + secret},
	}, mcpkeep.Options{})
	b := newTab(t, sup.Host, desktop)
	b.open("#server=db")
	b.shows("#fix", "Install the program")
	b.shows("#facts", "Commandno-such-program --token '[redacted]' 'my file'")
	b.shows("#retry", fmt.Sprintf("mcpkeep restart db --gateway %d --state-dir ", os.Getpid()))
	assert.Lacks(t, b.text("body"), secret)
	b.picture("parked")
	b.choose("web")
	b.shows("#facts", "URL"+gone.URL+"/x?api_key=[redacted]")
	b.shows("#fix", "MCP endpoint")
	assert.Lacks(t, b.text("body"), secret)

	plain := newTab(t, debugpage.Handler(sup.Supervisor), desktop)
	plain.open("#server=db")
	plain.shows("#fix", "Install the program")
	plain.shows("#retry", `Supervisor.Reconnect("db")`)
}

func TestABreakerThatHasCooledDownAwaitsATrial(t *testing.T) {
	web, down := flaky(t)
	web.Breaker = config.Breaker{Failures: 1, Cooldown: 100 * time.Millisecond}
	sup, page := mount(t, map[string]config.Server{"web": web})
	down.Store(true)
	_, _ = sup.Call(t.Context(), "mcp__web__write", nil)
	b := newTab(t, page, desktop)
	b.open("")
	b.shows(row("web"), "the next call is a trial")
	b.shows("#meaning", "the next call is a trial")
	b.shows("#summary", "1 to check")
	assert.Lacks(t, b.text("body"), "ext attempt", "failing")

	down.Store(false)
	_, err := sup.Call(t.Context(), "mcp__web__write", nil)
	must(t, err)
	b.shows("#summary", "1 serving")
}

func TestTheConfigsWarningsShow(t *testing.T) {
	cfg, err := config.Loader{}.Parse("mcpkeep.yaml",
		[]byte("mcp_servers:\n  web:\n    url: "+remote(t).URL+"\n    enabeld: false\n"))
	must(t, err)
	cfg.Warnings = append(cfg.Warnings, config.Problem{File: "mcpkeep.yaml", Message: "a second set of servers"})
	sup, page := mount(t, nil)
	must(t, sup.Apply(t.Context(), cfg))
	b := newTab(t, page, desktop)
	b.open("")
	b.shows("#summary", "1 to check")
	b.shows(row("web"), "1 warning")
	b.shows("#warnings", `mcpkeep.yaml:4: server "web": enabeld: unknown key`)
	b.shows("#notices", "mcpkeep.yaml: a second set of servers")
	b.picture("warnings")

	cfg, err = config.Loader{}.Parse("mcpkeep.yaml", []byte("mcp_servers:\n  web:\n    url: "+cfg.Servers["web"].URL))
	must(t, err)
	must(t, sup.Apply(t.Context(), cfg))
	b.hides("#warnings")
	b.hides("#notices")
}

func TestEnterOpensTheServerOfThatVeryName(t *testing.T) {
	_, page := mount(t, map[string]config.Server{"git": remote(t), "github": crashing("no token")})
	b := newTab(t, page, desktop)
	b.open("")
	b.shows("#name", "github")
	b.do(chromedp.SendKeys(chromedp.CSS("#filter"), "git"+kb.Enter))
	b.until(`() => document.getElementById("name").textContent === "git"`)
}

func TestThePageWaitsForAFirstClientAndOutlastsAFailedDownload(t *testing.T) {
	var started atomic.Pointer[mcpkeep.Supervisor]
	b := newTab(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		debugpage.Page{Supervisor: started.Load()}.ServeHTTP(w, r)
	}), desktop)
	downloads := t.TempDir()
	_, err := chromedp.Call(b.ctx, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{
		Behavior: "allow", DownloadPath: downloads,
	})
	must(t, err)
	b.open("")
	b.shows("#summary", "No client has connected yet")
	sup, _ := mount(t, map[string]config.Server{"web": remote(t)})
	started.Store(sup)
	b.shows("#history", "dial_ok")

	b.do(chromedp.Click(chromedp.CSS("#trace")))
	var saved []string
	for ; len(saved) == 0; time.Sleep(50 * time.Millisecond) {
		must(t, b.ctx.Err())
		saved, _ = filepath.Glob(filepath.Join(downloads, "web-*.trace"))
	}
	trace, err := os.ReadFile(saved[0])
	must(t, err)
	assert.Contains(t, string(trace), "dial_ok")

	b.site.Close()
	b.shows("#stale", "Not updating")
	b.do(chromedp.Click(chromedp.CSS("#trace")))
	b.shows("#trace-failure", "did not give the trace")
	b.shows("#name", "web")
}

func TestALongCrashLeavesTheFactsInView(t *testing.T) {
	var stack strings.Builder
	for i := range 59 {
		fmt.Fprintf(&stack, "  at frame%d (db.js)\n", i)
	}
	sup := controlled(t, map[string]config.Server{"db": crashingScript(t, stack.String()+"Error: no database\n\nNode.js v20")}, mcpkeep.Options{})
	for _, s := range []screen{phone, desktop} {
		b := newTab(t, sup.Host, s)
		b.open("#server=db")
		b.shows("#error", "Error: no database")
		b.shows("#history", "lost")
		b.inView("#facts > :nth-child(2)")
		b.shows("#facts > :nth-child(2)", "child_exited")
		if s == desktop {
			b.inView("#fix")
		}
		if times := strings.Count(b.text("body"), "frame30 "); times != 1 {
			t.Errorf("the stack is shown %d times", times)
		}
		b.until(`() => document.querySelector("#stderr pre").scrollTop > 0`)
		b.picture("crash-" + s.name)
	}
}

func TestWhatASelectionHoldsBackIsPlainlyPaused(t *testing.T) {
	sup, _ := mount(t, map[string]config.Server{"db": crashing("no database")})
	page, mended := withARefusedEdit(sup)
	b := newTab(t, page, desktop)
	b.open("")
	b.shows("#refusal", "a tab")
	b.selectAll("#refusal-why")
	mended.Store(true)
	b.shows("#paused", "has since been mended")
	b.shows("#refusal.paused", "a tab")
	b.picture("paused-banner")
	b.do(chromedp.Click(chromedp.CSS("#resume")))
	b.hides("#refusal")
	b.hides("#paused")

	b.selectAll("#error")
	must(t, sup.Remove(t.Context(), "db"))
	b.shows("#paused", "now gone")
	b.shows("#report.paused", "no database")
	b.picture("paused-gone")
	b.do(chromedp.Click(chromedp.CSS("#resume")))
	b.hides("#report")
	b.shows("#gone", "is gone")
}

func TestANameIsShownAsItIs(t *testing.T) {
	_, page := mount(t, map[string]config.Server{"safe\u202egnp.exe": crashing("x"), "a\u200bb": remote(t), "日本語": remote(t)})
	b := newTab(t, page, desktop)
	b.open("")
	b.shows("#name", `safe\u202egnp.exe`)
	assert.Contains(t, b.text("#servers"), `safe\u202egnp.exe`, `a\u200bb`, "日本語")
	assert.Lacks(t, b.text("body"), "\u202e")
	b.picture("names")
}

func TestAServerThatNeedsALoginSaysSoUntilItHasOne(t *testing.T) {
	authority := mcptest.NewAuthority(mcptest.Script{})
	site := httptest.NewServer(authority)
	t.Cleanup(site.Close)
	dir := t.TempDir()
	path := filepath.Join(dir, "mcpkeep.yaml")
	must(t, os.WriteFile(path, []byte("mcp_servers:\n  notes: {auth: oauth, url: '"+site.URL+"/mcp'}"), 0o600))
	cfg, err := config.Load(path)
	must(t, err)
	sup := controlled(t, nil, mcpkeep.Options{StateDir: dir})
	must(t, sup.Apply(t.Context(), cfg))
	b := newTab(t, sup.Host, desktop)
	b.open("")
	b.shows(row("notes"), "login_needed")
	b.shows("#error", "mcpkeep login notes")
	b.shows("#fix", "Run the command at the end of the error")
	b.picture("login")

	person := newTab(t, http.NotFoundHandler(), desktop)
	logIn := func() {
		must(t, mcpkeep.Login(t.Context(), cfg, "notes", &mcpkeep.Options{
			StateDir: dir, Login: func(_ context.Context, _, address string) (string, error) {
				_, err := chromedp.Run(person.ctx, chromedp.Navigate(address))
				return "", err
			},
		}))
		b.shows("#state", "connected")
		b.hides("#advice")
	}
	logIn()

	authority.Expire(true)
	_, _ = sup.Call(t.Context(), "mcp__notes__write", nil)
	b.shows("#state", "parked")
	b.shows("#error", "mcpkeep login notes")
	b.shows("#calls li", "not sent")
	b.shows("#calls li", "it did not run")
	b.picture("login-revoked")
	logIn()
}

func TestOnePageShowsEveryProgram(t *testing.T) {
	dir := t.TempDir()
	b := newTab(t, controlfleet.Fleet{StateDir: dir}.Page(), desktop)
	b.open("")
	b.shows("#summary", "No server is running")
	as := func(client string) mcpkeep.Options {
		return mcpkeep.Options{StateDir: dir, Client: &mcp.Implementation{Name: client}}
	}
	editor := controlled(t, map[string]config.Server{"db": mcptest.Child(mcptest.Script{})}, as("editor"))
	_, err := editor.Call(t.Context(), "mcp__db__echo", nil)
	must(t, err)
	terminal := controlled(t, map[string]config.Server{"db": crashing("no database")}, as("terminal"))
	b.shows("#servers li:first-child", "parked")
	b.shows("#servers li:first-child .where", "terminal")
	b.do(chromedp.Click(chromedp.CSS("#servers li:last-child a")))
	b.shows("#facts", "Clienteditor")
	b.shows("#calls", "echo")
	b.do(chromedp.Click(chromedp.CSS("#servers li:first-child a")))
	b.shows("#history", "budget_exhausted")
	b.hides("#calls")
	b.picture("all")

	must(t, terminal.Close(t.Context()))
	b.shows("#gone", "is gone")
	b.shows("#name", "db")
	b.shows("#summary", "1 serving")
	b.hides("#stale")
}

// This is the manual's picture, so nothing in it is a test's own path.
func TestTheManualsPicture(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	t.Chdir("/")
	web, postgres := remote(t), crashingScript(t, "FATAL: the database system is starting up")
	postgres.Args = append(postgres.Args, "postgres://ann:hunter2hunter2@db/shop")
	sup := controlled(t, map[string]config.Server{
		"files": mcptest.Child(mcptest.Script{}), "memory": mcptest.Child(mcptest.Script{}), "github": web,
		"slack": {URL: web.URL, Disabled: true}, "wiki": {URL: "wiki.internal/mcp"}, "postgres": postgres,
	}, mcpkeep.Options{StateDir: controlfleet.UsualStateDir(), Client: &mcp.Implementation{Name: "editor"}})
	_, _ = sup.Call(t.Context(), "mcp__files__read", mcptest.Args{Then: "is_error"})
	_, _ = sup.CallRemote(t.Context(), "postgres", "query", nil)
	killChild(t, sup.Supervisor, "memory")
	b := newTab(t, sup.Host, desktop)
	b.open("#server=postgres")
	b.shows(row("memory"), "1 restart")
	b.shows("#calls", "querynot sentchild_exited · it did not run")
	b.shows("#facts", "ann:[redacted]@db")
	if *screenshot != "" {
		b.save(*screenshot)
	}
}
