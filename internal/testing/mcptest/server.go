// Package mcptest is a scriptable, faulty MCP server, for tests. It runs in memory, as
// a child process or over HTTP, in either protocol era. It is written against the wire and not the
// SDK, so that it can break the protocol on purpose.
package mcptest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Reaction is how a server treats a method.
type Reaction string

// The reactions. The zero one is to answer properly.
const (
	Ignore Reaction = "ignore"
	Refuse Reaction = "refuse"
	Exit   Reaction = "exit"
)

// Script says how a server behaves. The zero Script is a healthy server of the older era.
type Script struct {
	// Modern adds protocol 2026-07-28. Version replaces the older era's version.
	Modern  bool
	Version string
	// On overrides the treatment of methods.
	On map[string]Reaction
	// Tools, if not nil, replaces the built-in tools' definitions. So does ToolsFile, once it exists.
	Tools     []json.RawMessage
	ToolsFile string
	PageSize  int
	// Cursor, if set, is the next cursor of every page; "count" makes an endless series.
	Cursor string
	TTL    int
	// FlapWhile names a file. While it exists, the server dies just after it has listed its tools.
	FlapWhile string
	// Journal names a file that gets a line for each spawn, method and write.
	Journal string

	// The rest is for a child process.
	SDK            bool   // serve [NewSDKServer] instead
	Listen         string // serve HTTP on this address instead
	StartDelay     time.Duration
	Stdout, Stderr string // printed at the start
	ExitCode       int    // exit at the start, unless zero
	// CrashOnce names a file. If it exists, the server deletes it and exits before it reads anything.
	CrashOnce string
	// Grandchild spawns a process that holds the pipes, and ignores EOF and SIGTERM.
	Grandchild bool
	Stubborn   bool // ignore EOF and SIGTERM
}

// Server is one scripted server, across its connections.
type Server struct {
	mu      sync.Mutex
	script  Script
	added   []json.RawMessage
	journal []string
	peers   map[*peer]struct{}
}

// New returns a server that follows script.
func New(script Script) *Server { return &Server{script: script, peers: map[*peer]struct{}{}} }

// Edit changes the script of a running server.
func (s *Server) Edit(change func(*Script)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.script)
}

func (s *Server) current() Script {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.script
}

func (s *Server) note(line string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.script.Journal == "" {
		s.journal = append(s.journal, line)
	} else if f, err := os.OpenFile(s.script.Journal, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600); err == nil {
		fmt.Fprintln(f, line)
		_ = f.Close()
	}
}

// Journal returns the rest of each line that begins with prefix: "spawn ", "write ", or a method.
func (s *Server) Journal(prefix string) (rests []string) {
	s.mu.Lock()
	lines, path := s.journal, s.script.Journal
	s.mu.Unlock()
	if data, err := os.ReadFile(path); err == nil {
		lines = strings.Split(string(data), "\n")
	}
	for _, line := range lines {
		if rest, found := strings.CutPrefix(line, prefix); found {
			rests = append(rests, rest)
		}
	}
	return rests
}

// Count returns how many lines of the journal begin with prefix.
func (s *Server) Count(prefix string) int { return len(s.Journal(prefix)) }

// A peer is the server's end of a connection, or of one HTTP exchange.
type peer struct {
	send func(line []byte)
	die  func()
	gone <-chan struct{}
	// deafen stops reading input, where the transport can.
	deafen func()
}

type message struct {
	ID     json.RawMessage `json:"id"`
	Method string          `json:"method"`
	Params struct {
		Name      string          `json:"name"`
		Arguments json.RawMessage `json:"arguments"`
		Cursor    string          `json:"cursor"`
		Meta      json.RawMessage `json:"_meta"`
	} `json:"params"`
}

func (p *peer) reply(m message, result string) {
	p.send(fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s,"result":%s}`, m.ID, result))
}

func (p *peer) refuse(m message, code int, text string) {
	p.send(fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s,"error":{"code":%d,"message":%s}}`, m.ID, code, quote(text)))
}

func (p *peer) notify(method, params string) {
	p.send(fmt.Appendf(nil, `{"jsonrpc":"2.0","method":%q,"params":%s}`, method, params))
}

func quote(text string) string {
	quoted, _ := json.Marshal(text)
	return string(quoted)
}

const (
	capabilities   = `"capabilities":{"tools":{"listChanged":true}}`
	methodNotFound = -32601
)

func (s *Server) handle(p *peer, m message) {
	script := s.current()
	s.note(m.Method)
	switch reaction := script.On[m.Method]; {
	case reaction == Exit:
		p.die()
	case reaction == Ignore, m.ID == nil, m.Method == "":
	case reaction == Refuse:
		p.refuse(m, methodNotFound, "refused")
	case m.Method == "initialize":
		p.reply(
			m,
			`{"protocolVersion":`+quote(
				cmp.Or(script.Version, "2025-11-25"),
			)+`,`+capabilities+`,"serverInfo":{"name":"mcptest","version":"1"}}`,
		)
	case m.Method == "server/discover" && script.Modern:
		p.reply(m, `{"resultType":"complete","supportedVersions":["2026-07-28"],`+capabilities+`}`)
	case m.Method == "subscriptions/listen" && script.Modern:
		defer s.subscribe(p)()
		p.notify("notifications/subscriptions/acknowledged", `{"notifications":{"toolsListChanged":true}}`)
		<-p.gone
	case m.Method == "ping":
		p.reply(m, `{}`)
	case m.Method == "tools/list":
		p.reply(m, s.page(script, m.Params.Cursor))
		if _, err := os.Stat(script.FlapWhile); script.FlapWhile != "" && err == nil {
			p.die()
		}
	case m.Method == "tools/call":
		s.call(p, m)
	default:
		p.refuse(m, methodNotFound, "no such method")
	}
}

func (s *Server) page(script Script, cursor string) string {
	tools := script.Tools
	if data, err := os.ReadFile(script.ToolsFile); script.ToolsFile != "" && err == nil {
		_ = json.Unmarshal(data, &tools)
	} else if tools == nil {
		tools = builtinTools()
	}
	s.mu.Lock()
	tools = slices.Concat(tools, s.added)
	s.mu.Unlock()
	start, _ := strconv.Atoi(cursor)
	next := script.Cursor
	if next == "count" {
		next = strconv.Itoa(start + 1)
	} else if script.PageSize > 0 {
		tools = tools[start:]
		if len(tools) > script.PageSize {
			tools, next = tools[:script.PageSize], strconv.Itoa(start+script.PageSize)
		}
	}
	list, _ := json.Marshal(append([]json.RawMessage{}, tools...))
	if next != "" {
		next = `,"nextCursor":` + quote(next)
	}
	return fmt.Sprintf(`{"tools":%s,"ttlMs":%d%s}`, list, script.TTL, next)
}

func (s *Server) subscribe(p *peer) (unsubscribe func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.peers[p] = struct{}{}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.peers, p)
	}
}

func (s *Server) eachPeer(visit func(*peer)) {
	s.mu.Lock()
	peers := make([]*peer, 0, len(s.peers))
	for p := range s.peers {
		peers = append(peers, p)
	}
	s.mu.Unlock()
	for _, p := range peers {
		visit(p)
	}
}

// AddTool adds a tool, and announces it if announce is set.
func (s *Server) AddTool(name string, announce bool) {
	s.mu.Lock()
	s.added = append(s.added, Tool(name))
	s.mu.Unlock()
	if announce {
		s.Announce()
	}
}

// Announce says that the tools have changed.
func (s *Server) Announce() {
	s.eachPeer(func(p *peer) { p.notify("notifications/tools/list_changed", `{}`) })
}

// Kill ends every in-memory connection and every notification stream.
func (s *Server) Kill() { s.eachPeer(func(p *peer) { p.die() }) }
