package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

// outspokenCommand runs this program as a stdio server whose one tool, say, sends whatever it is told to.
const outspokenCommand = "mcpkeep-test-outspoken"

func init() {
	if len(os.Args) == 2 && os.Args[1] == outspokenCommand {
		serveOutspokenly()
		os.Exit(0)
	}
}

func testProgram() string {
	self, _ := os.Executable()
	return self
}

// An outburst is what the server does before it answers a call. It reads nothing meanwhile.
type outburst struct {
	// Line is sent Times times. In it, NUMBER counts, TOKEN is the call's progress token, and PADDING is Padding bytes.
	Line           string
	Times, Padding int
	// Sleep follows them.
	Sleep time.Duration
	// Question is a request without its envelope. It is asked in the connection's era, and its answer awaited.
	Question string
}

type outspokenMessage struct {
	ID     json.RawMessage
	Method string
	Params struct {
		Arguments      outburst
		InputResponses json.RawMessage
		Meta           struct{ ProgressToken json.RawMessage } `json:"_meta"`
	}
}

func serveOutspokenly() {
	const done = `{"content":[{"type":"text","text":"done"}]}`
	reply := func(id json.RawMessage, result string) {
		fmt.Printf(`{"jsonrpc":"2.0","id":%s,"result":%s}`+"\n", id, result)
	}
	var modern bool
	var asking json.RawMessage // the id of the call that waits for an answer
	for input := bufio.NewReader(os.Stdin); ; {
		line, err := input.ReadBytes('\n')
		if err != nil {
			return
		}
		var m outspokenMessage
		_ = json.Unmarshal(line, &m)
		burst := m.Params.Arguments
		burst.send(string(m.Params.Meta.ProgressToken))
		asks := burst.Question != "" && m.Params.InputResponses == nil
		switch {
		case string(m.ID) == `"question"`:
			reply(asking, done)
		case m.ID == nil, m.Method == "":
		case m.Method == "server/discover":
			modern = true
			reply(m.ID, `{"resultType":"complete","supportedVersions":["2026-07-28"],"capabilities":{"tools":{}}}`)
		case m.Method == "initialize":
			reply(m.ID, `{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"o"}}`)
		case m.Method == "tools/list":
			reply(m.ID, `{"tools":[{"name":"say","inputSchema":{"type":"object"}}]}`)
		case asks && modern:
			reply(m.ID, `{"resultType":"input_required","inputRequests":{"q":`+burst.Question+`}}`)
		case asks:
			asking = m.ID
			fmt.Println(`{"jsonrpc":"2.0","id":"question",` + burst.Question[1:])
		default:
			reply(m.ID, done)
		}
	}
}

func (b outburst) send(token string) {
	line := strings.NewReplacer("TOKEN", token, "PADDING", strings.Repeat("x ", b.Padding/2)).Replace(b.Line)
	for i := range b.Times {
		fmt.Println(strings.Replace(line, "NUMBER", strconv.Itoa(i+1), 1))
	}
	time.Sleep(b.Sleep)
}
