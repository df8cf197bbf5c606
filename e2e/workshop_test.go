package e2e

import (
	"context"
	"io"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
	"github.com/mcpkeep/mcpkeep/render"
)

// relayCommand makes this program a child that joins its stdio to a workshop in the test's process, and
// exits when that hangs up. So a real child dies, and the server's tasks live on.
const relayCommand = "relay-to-workshop"

func init() {
	if len(os.Args) != 3 || os.Args[1] != relayCommand {
		return
	}
	conn, err := new(net.Dialer).DialContext(context.Background(), "tcp", os.Args[2])
	if err != nil {
		os.Exit(2)
	}
	go func() {
		_, _ = io.Copy(conn, os.Stdin)
		os.Exit(0)
	}()
	_, _ = io.Copy(os.Stdout, conn)
	os.Exit(1)
}

// A shop is a workshop, and how to supervise it.
type shop struct {
	*mcptest.Workshop
	t     *testing.T
	entry config.Server
}

// inEveryShop runs a test over each real transport, in each era that has it.
func inEveryShop(t *testing.T, test func(*testing.T, *shop)) {
	bothEras(t, func(t *testing.T, modern bool) {
		t.Run("stdio", func(t *testing.T) { test(t, stdioShop(t, modern)) })
		t.Run("http", func(t *testing.T) { test(t, webShop(t, modern)) })
		if !modern {
			t.Run("sse", func(t *testing.T) {
				s := &shop{Workshop: mcptest.NewWorkshop(false), t: t}
				s.entry = config.Server{URL: serve(t, s).URL + "/sse", Transport: config.SSE}
				test(t, s)
			})
		}
	})
}

// inMemoryShop runs a test under synctest, with the real waits, in both eras.
func inMemoryShop(t *testing.T, test func(*testing.T, *shop)) {
	inBubble(t, func(t *testing.T, modern bool) {
		test(t, &shop{mcptest.NewWorkshop(modern), t, config.Server{Transport: config.Custom}})
	})
}

func webShop(t *testing.T, modern bool) *shop {
	s := &shop{Workshop: mcptest.NewWorkshop(modern), t: t}
	s.entry = config.Server{URL: serve(t, s).URL + "/mcp"}
	return s
}

func stdioShop(t *testing.T, modern bool) *shop {
	s := &shop{Workshop: mcptest.NewWorkshop(modern), t: t}
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	var serving sync.WaitGroup
	serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			serving.Go(func() { s.ServeConn(conn) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		serving.Wait()
	})
	s.entry = mcptest.Child(script{})
	s.entry.Args = []string{relayCommand, listener.Addr().String()}
	return s
}

func (s *shop) supervise(configure ...func(*mcpkeep.Options)) *fixture {
	s.t.Helper()
	if s.entry.Transport != config.Custom {
		s.entry.Retry = config.Retry{Delay: 2 * time.Millisecond, ProbeDelay: 50 * time.Millisecond}
		return start(s.t, s.entry, configure...).ready()
	}
	configure = append(configure, func(o *mcpkeep.Options) {
		o.Transport = func(context.Context, string) (mcp.Transport, error) {
			near, far := net.Pipe()
			go s.ServeConn(far)
			return &mcp.IOTransport{Reader: near, Writer: near}, nil
		}
	})
	return startAll(s.t, &config.Config{Servers: servers{"s": s.entry}}, configure...).ready()
}

func (s *shop) count(method string) int { return len(s.Heard(method)) }

// awaitMore returns once the server has heard a method again.
func (s *shop) awaitMore(method string) {
	s.t.Helper()
	before := s.count(method)
	eventually(s.t, "another "+method, func() bool { return s.count(method) > before })
}

func (s *shop) awaitCancelled(id string) {
	s.t.Helper()
	eventually(s.t, "job "+id+" cancelled", func() bool {
		status, _ := s.Job(id)
		return status == "cancelled"
	})
}

func (s *shop) awaitWatched(uri string, count int) {
	s.t.Helper()
	eventually(s.t, "the subscriptions to "+uri, func() bool { return s.Watched(uri) == count })
}

// always has the server give one response to a method.
func (s *shop) always(method, response string) {
	s.Override(method, func(mcptest.Heard) string { return response })
}

// callLater makes a call in the background, and returns a function that waits for its text.
func (f *fixture) callLater(
	ctx context.Context, tool string, arguments args, opts ...mcpkeep.CallOption,
) func() (string, error) {
	var result *mcp.CallToolResult
	var err error
	var call sync.WaitGroup
	call.Go(func() { result, err = f.CallRemote(ctx, "s", tool, arguments, opts...) })
	return func() (string, error) {
		call.Wait()
		text, _ := render.Renderer{}.Text(result, err)
		return text, err
	}
}

func endsWith(t *testing.T, outcome func() (string, error), want string) {
	t.Helper()
	text, err := outcome()
	must(t, err)
	contains(t, text, want)
}

func endsUnknown(t *testing.T, outcome func() (string, error), cause string) {
	t.Helper()
	_, err := outcome()
	fails(t, err, mcpkeep.ErrOutcomeUnknown, cause)
}
