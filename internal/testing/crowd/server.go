// Package crowd puts several clients of both eras behind a gateway, in front of servers that repeat whatever they
// are told, and checks the two promises that need more than one caller: a write never runs twice or is called unsent
// after it ran, and nothing of one caller's reaches another.
package crowd

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

// What a call asks its server to do, after the work.
const (
	plain     = "plain"
	talk      = "talk"       // log, report progress and ask, within the call
	talkLater = "talk_later" // log and ask once the call has returned
	asTask    = "task"       // run it as a task, whose ids begin at 1 on every connection
	fail      = "fail"       // answer with an error that looks like a lost session, under Status on HTTP
	refuse    = "refuse"     // on HTTP, turn it away before the work
	die       = "die"
)

// A job is a call's arguments. Its Mark is its caller's secret, and its number.
type job struct {
	Mark   string
	Then   string
	Takes  time.Duration
	Status int
}

// Server has one tool, "write", and puts the caller's mark into all that it sends.
type Server struct {
	Modern bool
	// Ran is told the mark of each write that it carries out.
	Ran func(mark string)

	mu       sync.Mutex
	sessions map[string]*connection
	opened   int
}

// A connection is one process or HTTP session. mu guards the fields below it.
type connection struct {
	*Server
	life context.Context
	end  context.CancelFunc
	// unasked takes what belongs to no request.
	unasked func(message string)

	mu        sync.Mutex
	tasks     []task
	questions []chan struct{}
}

type task struct {
	mark string
	due  time.Time
}

type message struct {
	ID     json.RawMessage
	Method string
	Params struct {
		Arguments    job
		TaskID       string
		RequestState string
		Meta         struct{ ProgressToken json.RawMessage } `json:"_meta"`
	}
}

func (s *Server) connect(unasked func(string)) *connection {
	c := &connection{Server: s, unasked: unasked}
	c.life, c.end = context.WithCancel(context.Background())
	return c
}

// Serve speaks on a stream, as a child would, until that ends or the server is told to die.
func (s *Server) Serve(in io.Reader, out io.WriteCloser) {
	var writing sync.Mutex
	c := s.connect(func(message string) {
		writing.Lock()
		defer writing.Unlock()
		fmt.Fprintln(out, message)
	})
	defer c.end()
	context.AfterFunc(c.life, func() { _ = out.Close() })
	for lines := bufio.NewScanner(in); lines.Scan(); {
		var m message
		if json.Unmarshal(lines.Bytes(), &m) == nil {
			go c.handle(&m, c.unasked)
		}
	}
}

// ServeHTTP speaks the legacy era's Streamable HTTP, with no stream of its own.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var m message
	if r.Method != http.MethodPost || json.NewDecoder(r.Body).Decode(&m) != nil {
		w.WriteHeader(http.StatusMethodNotAllowed)
		return
	}
	c, id := s.session(r.Header.Get("Mcp-Session-Id"), m.Method == "initialize")
	if c == nil {
		http.Error(w, "no such session", http.StatusNotFound)
		return
	}
	w.Header().Set("Mcp-Session-Id", id)
	switch given := m.Params.Arguments; {
	case m.ID == nil || m.Method == "":
		w.WriteHeader(http.StatusAccepted)
	case given.Then == refuse:
		w.WriteHeader(http.StatusTooManyRequests)
		return
	case given.Then == fail:
		w.Header().Set("Content-Type", "application/json")
		c.handle(&m, func(message string) {
			w.WriteHeader(given.Status)
			fmt.Fprint(w, message)
		})
		if given.Status == http.StatusBadRequest {
			c.end()
		}
		return
	default:
		w.Header().Set("Content-Type", "text/event-stream")
	}
	c.handle(&m, func(message string) {
		fmt.Fprintf(w, "data: %s\n\n", message)
		_ = http.NewResponseController(w).Flush()
	})
}

func (s *Server) session(id string, isNew bool) (*connection, string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if isNew {
		s.opened++
		id = strconv.Itoa(s.opened)
		if s.sessions == nil {
			s.sessions = map[string]*connection{}
		}
		s.sessions[id] = s.connect(func(string) {})
	}
	if c := s.sessions[id]; c != nil && c.life.Err() == nil {
		return c, id
	}
	return nil, ""
}

func (c *connection) handle(m *message, send func(string)) {
	if m.Method == "" {
		c.takeAnswer(m.ID)
	}
	if m.Method == "" || m.ID == nil {
		return
	}
	if outcome := c.outcomeOf(m, send); c.life.Err() == nil {
		send(fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,%s}`, m.ID, outcome))
	}
}

func (c *connection) outcomeOf(m *message, send func(string)) string {
	switch {
	case m.Method == "server/discover" && c.Modern:
		return `"result":{"supportedVersions":["2026-07-28"],"capabilities":{"tools":{},"logging":{}}}`
	case m.Method == "initialize" && !c.Modern:
		return `"result":{"protocolVersion":"2025-11-25","serverInfo":{"name":"gossip","version":"1"},` +
			`"capabilities":{"tools":{},"logging":{},"tasks":{"requests":{"tools":{"call":{}}}}}}`
	case m.Method == "ping", m.Method == "logging/setLevel", m.Method == "tasks/cancel":
		return `"result":{}`
	case m.Method == "tools/list":
		return `"result":{"tools":[{"name":"write","inputSchema":{"type":"object"}}]}`
	case m.Method == "tools/call":
		return c.write(m, send)
	case m.Method == "tasks/get", m.Method == "tasks/result":
		return c.aboutTask(m)
	}
	return `"error":{"code":-32601,"message":"no such method"}`
}

func done(mark string) string {
	return `"result":{"content":[{"type":"text","text":"done ` + mark + `"}]}`
}

func question(mark string) string {
	return `"method":"elicitation/create","params":{"message":"` + mark + `","requestedSchema":{"type":"object","properties":{}}}`
}

func logged(mark string) string {
	return `{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"error","data":"` + mark + `"}}`
}

func (c *connection) write(m *message, send func(string)) string {
	given := m.Params.Arguments
	if m.Params.RequestState != "" {
		return done(m.Params.RequestState)
	}
	c.Ran(given.Mark)
	if given.Then == asTask && !c.Modern {
		return `"result":{"task":` + c.startTask(given) + `}`
	}
	timing.Sleep(c.life, given.Takes)
	switch given.Then {
	case die:
		c.end()
	case fail:
		return `"error":{"code":-32000,"message":"session not found, after ` + given.Mark + `"}`
	case talkLater:
		go func() {
			if timing.Sleep(c.life, given.Takes) {
				c.unasked(logged(given.Mark))
				c.ask(given, c.unasked)
			}
		}()
	case talk:
		send(logged(given.Mark))
		if token := m.Params.Meta.ProgressToken; token != nil {
			const progress = `{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":%s,"progress":1,"message":%q}}`
			send(fmt.Sprintf(progress, token, given.Mark))
		}
		if c.Modern {
			return fmt.Sprintf(`"result":{"resultType":"input_required","requestState":%q,"inputRequests":{"q":{%s}}}`,
				given.Mark, question(given.Mark))
		}
		c.ask(given, send)
	}
	return done(given.Mark)
}

// ask waits for the answer about as long as the job took.
func (c *connection) ask(given job, send func(string)) {
	if c.Modern {
		return
	}
	answered := make(chan struct{}, 1)
	c.mu.Lock()
	id := len(c.questions)
	c.questions = append(c.questions, answered)
	c.mu.Unlock()
	send(fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,%s}`, id, question(given.Mark)))
	timing.Await(answered, given.Takes)
}

func (c *connection) takeAnswer(id json.RawMessage) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i, err := strconv.Atoi(string(id)); err == nil && i < len(c.questions) && len(c.questions[i]) == 0 {
		c.questions[i] <- struct{}{}
	}
}

func (c *connection) startTask(given job) (state string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tasks = append(c.tasks, task{given.Mark, time.Now().Add(4 * given.Takes)})
	return stateOf(len(c.tasks), c.tasks[len(c.tasks)-1])
}

// stateOf has the same time of creation for every task, as a server with a coarse clock may.
func stateOf(id int, t task) string {
	status := "working"
	if time.Now().After(t.due) {
		status = "completed"
	}
	const state = `{"taskId":"%d","status":%q,"statusMessage":%s,"ttl":null,"pollInterval":200,` +
		`"createdAt":"2026-01-01T00:00:00Z","lastUpdatedAt":"2026-01-01T00:00:00Z"}`
	return fmt.Sprintf(state, id, status, rawjson.Quote(t.mark))
}

func (c *connection) aboutTask(m *message) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	id, _ := strconv.Atoi(m.Params.TaskID)
	switch {
	case id < 1 || id > len(c.tasks):
		return `"error":{"code":-32602,"message":"no such task"}`
	case m.Method == "tasks/get":
		return `"result":` + stateOf(id, c.tasks[id-1])
	}
	return done(c.tasks[id-1].mark)
}
