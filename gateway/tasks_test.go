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

const taskTimes = `"createdAt":"2026-01-01T00:00:00Z","lastUpdatedAt":"2026-01-01T00:00:00Z","ttl":null`

// serveSlowTasks is a legacy server. A minute after it has begun a task, it reports its progress and a stranger's.
func serveSlowTasks(name string, conn net.Conn) {
	results := map[string]string{
		"initialize": `{"protocolVersion":"2025-11-25","capabilities":{"tools":{},"tasks":{}}}`,
		"tools/list": `{"tools":[{"name":"job","inputSchema":{"type":"object"}}]}`,
		"tools/call": `{"task":{"taskId":"begun","status":"working"}}`,
		"tasks/list": `{"tasks":[{"taskId":"begun","status":"working"}]}`,
		"ping":       `{}`,
	}
	const progress = `{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":%s}}` + "\n"
	for messages := json.NewDecoder(conn); ; {
		var m struct {
			ID     json.RawMessage
			Method string
			Params struct {
				TaskID string
				Meta   struct{ ProgressToken json.RawMessage } `json:"_meta"`
			}
		}
		if messages.Decode(&m) != nil {
			return
		}
		if m.Method == "tasks/result" {
			const result = `{"from":"%s %s","_meta":{"io.modelcontextprotocol/related-task":{"taskId":"begun"}}}`
			results[m.Method] = fmt.Sprintf(result, name, m.Params.TaskID)
		}
		if m.ID != nil {
			fmt.Fprintf(conn, `{"jsonrpc":"2.0","id":%s,"result":%s}`+"\n", m.ID, results[m.Method])
		}
		if token := m.Params.Meta.ProgressToken; token != nil {
			time.AfterFunc(time.Minute, func() { fmt.Fprintf(conn, progress+progress, `"stranger 7"`, token) })
		}
	}
}

func dialSlowTasks(_ context.Context, name string) (mcp.Transport, error) {
	ours, theirs := net.Pipe()
	go serveSlowTasks(name, theirs)
	return &mcp.IOTransport{Reader: ours, Writer: ours}, nil
}

func TestTwoServersTasksMayHaveOneID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := backends{"a": {dial: dialSlowTasks}, "b": {dial: dialSlowTasks}}.start(t, "")
		p, _ := connect(t, g, legacy, "{}")
		contains(t, p.request("tools/call", `"name":"a__job","task":{}`), `"taskId":"begun"`)
		contains(t, p.request("tools/call", `"name":"b__job","task":{}`), `"taskId":"b__begun"`, `"status":"working"`)
		contains(t, p.request("tasks/result", `"taskId":"begun"`), `"from":"a begun"`, `"taskId":"begun"`)
		contains(t, p.request("tasks/result", `"taskId":"b__begun"`), `"from":"b begun"`, `"taskId":"b__begun"`)
		contains(t, p.request("tasks/list", ""), `"taskId":"begun"`, `"taskId":"b__begun"`)
	})
}

func TestATasksProgressGoesOnAfterItsRequestIsAnswered(t *testing.T) {
	for _, entry := range []config.Server{{}, {Timeout: time.Second}, {MaxTimeout: time.Hour}} {
		synctest.Test(t, func(t *testing.T) {
			p, _ := connect(t, standIn(t, entry, dialSlowTasks), legacy, "{}")
			for _, token := range []string{`7`, `"a \"b\""`} {
				contains(t, p.request("tools/call", `"name":"job","task":{}`, `"progressToken":`+token), "begun")
				contains(t, p.await("notifications/progress"), `"progressToken":`+token)
				lacks(t, p.rest(), "notifications/progress")
			}
		})
	}
}
