package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

const (
	serveCommand = "serve"
	legacy       = "legacy"
	modern       = "modern"
	stdio        = "stdio"
	overHTTP     = "HTTP"
	largestLine  = 8 << 20
)

// A server scans bytes and never decodes them, so that it costs every client the same, and little.
// Its tool echo returns the argument v: a string as text, and an object as structured content.
type server struct {
	modern   bool
	tools    int
	revision atomic.Int64 // a call of the tool "change" gives every tool a new description
}

func serve(args []string) error {
	if len(args) != 3 {
		return errors.New("usage: serve TRANSPORT ERA TOOLS")
	}
	tools, err := strconv.Atoi(args[2])
	if err != nil {
		return err
	}
	s := &server{modern: args[1] == modern, tools: tools}
	if args[0] == stdio {
		return s.serveLines()
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Printf("http://%s/mcp\n", listener.Addr())
	go func() { _ = (&http.Server{Handler: s, ReadHeaderTimeout: time.Minute}).Serve(listener) }()
	_, err = io.Copy(io.Discard, os.Stdin) // it ends with the benchmark
	return err
}

func (s *server) serveLines() error {
	lines := bufio.NewScanner(os.Stdin)
	lines.Buffer(nil, largestLine)
	var reply []byte
	for lines.Scan() {
		reply = s.answer(reply[:0], lines.Bytes())
		if len(reply) > 0 {
			if _, err := os.Stdout.Write(reply); err != nil {
				return err
			}
		}
	}
	return lines.Err()
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodGet && r.Header.Get("Accept") == "text/event-stream" {
		w.Header().Set("Content-Type", "text/event-stream")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
		return
	}
	request := make([]byte, min(max(r.ContentLength, 0), largestLine))
	_, _ = io.ReadFull(r.Body, request)
	reply := s.answer(nil, request)
	switch {
	case len(reply) == 0:
		w.WriteHeader(http.StatusAccepted)
		return
	case bytes.Contains(request[:min(len(request), 256)], []byte(`"name":"change"`)):
		s.revision.Add(1)
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprintf(w, "data: %s\n\ndata: %s\n", `{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}`, reply)
		return
	case !s.modern:
		w.Header().Set("Mcp-Session-Id", "bench")
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(reply)))
	_, _ = w.Write(reply)
}

func between(data []byte, start, ends string) []byte {
	_, rest, _ := bytes.Cut(data, []byte(start))
	return rest[:max(bytes.IndexAny(rest, ends), 0)]
}

func (s *server) answer(reply, request []byte) []byte {
	id := between(request[:min(len(request), 64)], `"id":`, ",}")
	if len(id) == 0 {
		return reply
	}
	reply = append(append(reply, `{"jsonrpc":"2.0","id":`...), id...)
	const capabilities = `"capabilities":{"tools":{}}`
	result := `,"result":{`
	if s.modern {
		result += `"resultType":"complete",`
	}
	switch method := string(between(request, `"method":"`, `"`)); {
	case method == "tools/call":
		_, value, _ := bytes.Cut(request, []byte(`"arguments":{"v":`))
		value = value[:max(bytes.LastIndex(value, []byte(`,"z":0}`)), 0)]
		reply = append(reply, result...)
		if bytes.HasPrefix(value, []byte("{")) {
			reply = append(append(reply, `"content":[],"structuredContent":`...), value...)
		} else {
			reply = append(append(append(reply, `"content":[{"type":"text","text":`...), value...), "}]"...)
		}
	case method == "tools/list":
		reply = append(reply, result+`"tools":[`+s.definitions()+"]"...)
	case method == "initialize":
		reply = append(
			reply,
			result+`"protocolVersion":"2025-11-25","serverInfo":{"name":"bench","version":"1"},`+capabilities...)
	case method == "server/discover" && s.modern:
		reply = append(reply, result+`"supportedVersions":["2026-07-28"],`+capabilities...)
	case method == "ping":
		reply = append(reply, `,"result":{`...)
	default:
		reply = append(reply, `,"error":{"code":-32601,"message":"no such method"`...)
	}
	return append(reply, "}}\n"...)
}

func (s *server) definitions() string {
	tools := make([]string, s.tools)
	for i := range tools {
		name := "tool" + strconv.Itoa(i)
		if i < 2 {
			name = []string{"echo", "change"}[i]
		}
		tools[i] = fmt.Sprintf(
			`{"name":%q,"description":"Returns what it is given, as text or as structured content (revision %d).",`+
				`"inputSchema":{"type":"object","properties":{"v":{"description":"The value to return."},"z":{"type":"integer"}}}}`,
			name,
			s.revision.Load(),
		)
	}
	return strings.Join(tools, ",")
}

// A target is a server as clients reach it: a command line, or a URL.
type target struct {
	command []string
	url     string
	// version, if set, is the latest protocol that the go-sdk's client speaks to it.
	version string
	stop    func() error
}

func newTarget(ctx context.Context, transport, era string, tools int) (target, error) {
	self, err := os.Executable()
	t := target{
		command: []string{self, serveCommand, transport, era, strconv.Itoa(tools)},
		stop:    func() error { return nil },
	}
	if err != nil || transport == stdio {
		return t, err
	}
	_, output, stop, err := t.spawn(ctx)
	if err != nil {
		return t, err
	}
	url, err := bufio.NewReader(output).ReadString('\n')
	return target{url: strings.TrimSpace(url), stop: stop}, err
}

func (t target) cmd(ctx context.Context) *exec.Cmd {
	return exec.CommandContext(ctx, t.command[0], t.command[1:]...)
}

func (t target) spawn(ctx context.Context) (io.Writer, io.Reader, func() error, error) {
	cmd := t.cmd(ctx)
	input, inputErr := cmd.StdinPipe()
	output, outputErr := cmd.StdoutPipe()
	return input, output, func() error { return errors.Join(input.Close(), cmd.Wait()) }, errors.Join(
		inputErr,
		outputErr,
		cmd.Start(),
	)
}
