package mcptest

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

// Args are the arguments of every tool. "write" and "read" journal the id, and then all tools act alike.
type Args struct {
	Text string `json:"text,omitempty"`
	ID   string `json:"id,omitempty"`
	// Sleep comes before the answer.
	Sleep time.Duration `json:"sleep,omitempty"`
	// Then replaces or changes the answer: die, die_once, hang, deafen, is_error, rpc_error, raw (Text
	// is the result), big (Size bytes), env, meta, progress, add_tool or stderr.
	Then string `json:"then,omitempty"`
	Size int    `json:"size,omitempty"`
}

// Tool returns a plain definition.
func Tool(name string) json.RawMessage {
	return json.RawMessage(`{"name":` + quote(name) + `,"description":"A test tool.","inputSchema":{"type":"object"}}`)
}

func builtinTools() []json.RawMessage {
	return []json.RawMessage{
		Tool("echo"), Tool("write"),
		json.RawMessage(`{"name":"read","inputSchema":{"type":"object"},"annotations":{"readOnlyHint":true}}`),
	}
}

func textResult(text string) string {
	return `{"content":[{"type":"text","text":` + quote(text) + `}]}`
}

func (s *Server) call(p *peer, m message) {
	var args Args
	_ = json.Unmarshal(m.Params.Arguments, &args)
	entry := m.Params.Name + " " + args.ID
	if args.ID != "" {
		s.note(entry)
	}
	if args.Sleep > 0 && timing.Await(p.gone, args.Sleep) {
		return
	}
	result := textResult(args.Text)
	switch args.Then {
	case "die", "die_once":
		if args.Then == "die" || s.Count(entry) == 1 {
			p.die()
			return
		}
	case "hang":
		<-p.gone
		return
	case "rpc_error":
		p.refuse(m, args.Size, args.Text)
		return
	case "deafen":
		p.deafen()
	case "is_error":
		result = `{"isError":true,"content":[{"type":"text","text":"bad arguments"}]}`
	case "raw":
		result = args.Text
	case "big":
		result = textResult(strings.Repeat("x", args.Size))
	case "env":
		dir, _ := os.Getwd()
		result = textResult(strings.Join(append(os.Environ(), "cwd="+dir), "\n"))
	case "meta":
		result = textResult(string(m.Params.Meta))
	case "progress":
		var meta struct{ ProgressToken json.RawMessage }
		_ = json.Unmarshal(m.Params.Meta, &meta)
		for i := range args.Size {
			p.notify("notifications/progress", fmt.Sprintf(`{"progressToken":%s,"progress":%d}`, meta.ProgressToken, i+1))
		}
	case "add_tool":
		s.AddTool(args.Text, true)
	case "stderr":
		fmt.Fprint(os.Stderr, strings.Repeat(args.Text+"\n", max(args.Size, 1)))
	}
	p.reply(m, result)
}
