package gateway_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
)

// serveSlowTasks is a legacy server. A minute after it has begun a task, it reports its progress and a stranger's.
func serveSlowTasks(conn net.Conn) {
	results := map[string]string{
		"initialize": `{"protocolVersion":"2025-11-25","capabilities":{"tools":{},"tasks":{}}}`,
		"tools/list": `{"tools":[{"name":"job","inputSchema":{"type":"object"}}]}`,
		"tools/call": `{"task":{"taskId":"begun","status":"working"}}`,
		"ping":       `{}`,
	}
	const progress = `{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":%s}}` + "\n"
	for messages := json.NewDecoder(conn); ; {
		var m struct {
			ID     json.RawMessage
			Method string
			Params struct {
				Meta struct{ ProgressToken json.RawMessage } `json:"_meta"`
			}
		}
		if messages.Decode(&m) != nil {
			return
		}
		if m.ID != nil {
			fmt.Fprintf(conn, `{"jsonrpc":"2.0","id":%s,"result":%s}`+"\n", m.ID, results[m.Method])
		}
		if token := m.Params.Meta.ProgressToken; token != nil {
			time.AfterFunc(time.Minute, func() { fmt.Fprintf(conn, progress+progress, `"stranger 7"`, token) })
		}
	}
}

func TestATasksProgressGoesOnAfterItsRequestIsAnswered(t *testing.T) {
	dial := func(context.Context, string) (mcp.Transport, error) {
		ours, theirs := net.Pipe()
		go serveSlowTasks(theirs)
		return &mcp.IOTransport{Reader: ours, Writer: ours}, nil
	}
	for _, entry := range []config.Server{{}, {Timeout: time.Second}, {MaxTimeout: time.Hour}} {
		synctest.Test(t, func(t *testing.T) {
			p, _ := connect(t, standIn(t, entry, dial), legacy, "{}")
			for _, token := range []string{`7`, `"a \"b\""`} {
				contains(t, p.request("tools/call", `"name":"job","task":{}`, `"progressToken":`+token), "begun")
				contains(t, p.await("notifications/progress"), `"progressToken":`+token)
				lacks(t, p.rest(), "notifications/progress")
			}
		})
	}
}
