package mcptest

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
)

// serve answers lines until in ends, each on a goroutine of its own.
func (s *Server) serve(in io.Reader, out io.Writer, die func()) {
	var writing sync.Mutex
	var deaf atomic.Bool
	gone := make(chan struct{})
	defer close(gone)
	p := &peer{die: die, gone: gone, deafen: func() { deaf.Store(true) }, send: func(line []byte) {
		writing.Lock()
		defer writing.Unlock()
		_, _ = out.Write(append(line, '\n'))
	}}
	defer s.subscribe(p)()
	for lines := bufio.NewReader(in); ; {
		if _, err := lines.Peek(1); err == nil && deaf.Load() {
			time.Sleep(longestLife)
		}
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return
		}
		var m message
		switch {
		case json.Unmarshal(line, &m) != nil:
		case m.Method == "tools/call", m.Method == "subscriptions/listen":
			go s.handle(p, m)
		default:
			s.handle(p, m)
		}
	}
}

// InMemory returns a transport for one new connection. It works under testing/synctest.
func (s *Server) InMemory() mcp.Transport {
	client, server := net.Pipe()
	s.note("spawn memory")
	// net.Pipe has no buffer, and a goroutine that waits for a mutex would stop synctest's clock.
	const backlog = 1024
	out := lineQueue{make(chan []byte, backlog), make(chan struct{})}
	go func() {
		for line := range out.next {
			if _, err := server.Write(line); line == nil || err != nil {
				_ = server.Close()
			}
		}
	}()
	go func() {
		defer close(out.closed)
		s.serve(server, out, func() { _, _ = out.Write(nil) })
	}()
	return &mcp.IOTransport{Reader: client, Writer: client}
}

type lineQueue struct {
	lines  chan []byte
	closed chan struct{}
}

func (q lineQueue) Write(line []byte) (int, error) {
	select {
	case q.lines <- line:
	default:
	}
	return len(line), nil
}

func (q lineQueue) next(yield func([]byte) bool) {
	for {
		select {
		case line := <-q.lines:
			if !yield(line) {
				return
			}
		case <-q.closed:
			return
		}
	}
}

// childCommand is the first argument of a child. The program must call RunIfChild.
const childCommand = "mcptest-server"

// longestLife ends a stubborn process that a failed test has left behind.
const longestLife = 2 * time.Minute

// Child returns an entry that runs this program as a scripted server.
func Child(script Script) config.Server {
	self, _ := os.Executable()
	encoded, _ := json.Marshal(script)
	return config.Server{
		Command: self,
		Args:    []string{childCommand, string(encoded)},
		Env:     map[string]string{"GORACE": "atexit_sleep_ms=0"},
	}
}

// RunIfChild never returns in a process that Child's entry started.
func RunIfChild() {
	if len(os.Args) == 3 && os.Args[1] == childCommand {
		var script Script
		if err := json.Unmarshal([]byte(os.Args[2]), &script); err != nil {
			panic(err)
		}
		os.Exit(runChild(script))
	}
}

func listen(script Script) (exitCode int) {
	server := &http.Server{Addr: script.Listen, Handler: NewHandler(script), ReadHeaderTimeout: longestLife}
	if script.SDK {
		server.Handler = NewSDKHandler(true)
	}
	go func() { // it ends with the test that holds its stdin
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	fmt.Fprintln(os.Stderr, server.ListenAndServe())
	return 1
}

func runChild(script Script) (exitCode int) {
	s := New(script)
	if script.Stubborn {
		signal.Ignore(syscall.SIGTERM, syscall.SIGPIPE)
	}
	s.note("spawn " + strconv.Itoa(os.Getpid()))
	if script.Grandchild {
		entry := Child(Script{Stubborn: true, StartDelay: longestLife, Journal: script.Journal})
		grandchild := exec.CommandContext(context.Background(), entry.Command, entry.Args...)
		grandchild.Stdin, grandchild.Stdout, grandchild.Stderr = os.Stdin, os.Stdout, os.Stderr
		if err := grandchild.Start(); err != nil {
			panic(err)
		}
	}
	fmt.Fprint(os.Stdout, script.Stdout)
	fmt.Fprint(os.Stderr, script.Stderr)
	if script.ExitCode != 0 || script.CrashOnce != "" && os.Remove(script.CrashOnce) == nil {
		return max(script.ExitCode, 1)
	}
	if time.Sleep(script.StartDelay); script.Listen != "" {
		return listen(script)
	} else if script.SDK {
		_ = NewSDKServer().Run(context.Background(), &mcp.StdioTransport{})
		return 0
	}
	if s.serve(os.Stdin, os.Stdout, func() { os.Exit(1) }); script.Stubborn {
		time.Sleep(longestLife)
	}
	return 0
}
