package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
)

// demoServerWord is the first argument of the demo's child, which is this same program.
const demoServerWord = "demo-server"

// A demoServer keeps its state in a folder, so that the state outlasts a crash and the demo can see it.
// It writes its own replies, since it must die just after one has gone out, and the SDK does not say when that is.
type demoServer struct{ dir string }

type demoArguments struct {
	Text  string `json:"text,omitempty"`
	Crash bool   `json:"crash,omitempty"`
}

const (
	demoInfo = `{"protocolVersion": "2025-11-25", "capabilities": {"tools": {}},
		"serverInfo": {"name": "demo", "version": "1"}}`
	demoTools = `{"tools": [
		{"name": "echo", "description": "Returns the text.", "inputSchema": {"type": "object"}},
		{"name": "write", "description": "Adds the text to the journal.", "inputSchema": {"type": "object"}},
		{"name": "read", "description": "Returns the journal.", "inputSchema": {"type": "object"},
			"annotations": {"readOnlyHint": true}}]}`
)

var errDemoCrash = errors.New("a crash that the demo asked for")

func isDemoServer() bool { return len(os.Args) == 3 && os.Args[1] == demoServerWord }

func runDemoServer() (exitCode int) {
	err := demoServer{dir: os.Args[2]}.serve(os.Stdin, os.Stdout)
	if errors.Is(err, io.EOF) {
		return 0
	}
	if !errors.Is(err, errDemoCrash) {
		fmt.Fprintln(os.Stderr, err)
	}
	return exitFailed
}

func (s demoServer) entry() (config.Server, error) {
	self, err := os.Executable()
	return config.Server{Command: self, Args: []string{demoServerWord, s.dir}}, err
}

// faultFile makes the server die after it has listed its tools, for as long as the file exists.
func (s demoServer) faultFile() string { return filepath.Join(s.dir, "broken") }

func (s demoServer) journalFile() string { return filepath.Join(s.dir, "journal") }

type demoRequest struct {
	ID     json.RawMessage `json:"id"`
	Method string          `json:"method"`
	Params struct {
		Name      string        `json:"name"`
		Arguments demoArguments `json:"arguments"`
	} `json:"params"`
}

func (s demoServer) serve(in io.Reader, out io.Writer) error {
	requests, replies := json.NewDecoder(in), json.NewEncoder(out)
	for {
		var request demoRequest
		if err := requests.Decode(&request); err != nil {
			return err
		}
		if request.ID == nil { // a notification
			continue
		}
		reply := map[string]any{"jsonrpc": "2.0", "id": request.ID}
		result, err := s.answer(request)
		if refusal, refused := errors.AsType[*jsonrpc.Error](err); refused {
			reply["error"] = refusal
		} else if err != nil {
			return err
		} else {
			reply["result"] = result
		}
		if err := replies.Encode(reply); err != nil {
			return err
		}
		if _, err := os.Stat(s.faultFile()); err == nil && request.Method == "tools/list" {
			return errDemoCrash
		}
	}
}

func (s demoServer) answer(request demoRequest) (result any, err error) {
	switch request.Method {
	case "initialize":
		return json.RawMessage(demoInfo), nil
	case "ping":
		return struct{}{}, nil
	case "tools/list":
		return json.RawMessage(demoTools), nil
	case "tools/call":
		text, err := s.call(request.Params.Name, request.Params.Arguments)
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}, err
	}
	return nil, &jsonrpc.Error{Code: jsonrpc.CodeMethodNotFound, Message: "no such method"}
}

func (s demoServer) call(tool string, arguments demoArguments) (text string, err error) {
	switch tool {
	case "echo":
		return arguments.Text, nil
	case "read":
		return s.journal()
	case "write":
		if err := s.write(arguments.Text); err != nil {
			return "", err
		}
		if arguments.Crash {
			return "", errDemoCrash
		}
		return "written", nil
	}
	return "", &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: "no such tool"}
}

func (s demoServer) write(line string) error {
	file, err := os.OpenFile(s.journalFile(), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, line)
	return errors.Join(err, file.Close())
}

func (s demoServer) journal() (string, error) {
	lines, err := os.ReadFile(s.journalFile())
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(lines), err
}
