package mcpkeep_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/keeptest"
	"github.com/mcpkeep/mcpkeep/render"
)

func Example() {
	ctx := context.Background()
	// The server is in this process, so that the example runs anywhere. A real entry has a Command or
	// a URL, often from config.Load, and then the options can be nil.
	server := keeptest.New(nil)
	server.AddTextTool("read", "buy milk")
	server.AddTextTool("write", "written")
	cfg := &config.Config{Servers: map[string]config.Server{"notes": {Transport: config.Custom}}}

	sup, err := mcpkeep.New(cfg, &mcpkeep.Options{Transport: server.Transport})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = sup.Close(ctx) }()

	if err := sup.WaitReady(ctx); err != nil {
		log.Print(err) // the other servers still work
	}
	for _, tool := range sup.Tools() {
		fmt.Println(tool.Name)
	}
	text, _ := render.Renderer{}.Text(sup.Call(ctx, "mcp__notes__read", map[string]string{"note": "today"}))
	fmt.Println(text)
	// Output:
	// mcp__notes__read
	// mcp__notes__write
	// buy milk
}

// A server dies after it has committed a write. The caller learns that, and the next call works.
func ExampleSupervisor_Call() {
	ctx := context.Background()
	type note struct {
		Text string `json:"text"`
	}
	server := keeptest.New(nil)
	write := func(_ context.Context, _ *mcp.CallToolRequest, n note) (*mcp.CallToolResult, any, error) {
		if n.Text == "poison" {
			server.Crash()
		}
		return nil, nil, nil
	}
	mcp.AddTool(server.Server, &mcp.Tool{Name: "write"}, write)
	cfg := &config.Config{Servers: map[string]config.Server{"notes": {Transport: config.Custom}}}
	sup, err := mcpkeep.New(cfg, &mcpkeep.Options{Transport: server.Transport})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = sup.Close(ctx) }()

	for _, text := range []string{"poison", "fine"} {
		_, err := sup.Call(ctx, "mcp__notes__write", note{Text: text})
		detail, _ := errors.AsType[*mcpkeep.Error](err)
		switch {
		case err == nil:
			fmt.Println("written")
		case errors.Is(err, mcpkeep.ErrNotSent):
			fmt.Println("safe to try again at", detail.NextAttempt)
		case errors.Is(err, mcpkeep.ErrOutcomeUnknown):
			fmt.Println("look before you write again:", detail.Cause)
		default:
			fmt.Println("the server refused:", err)
		}
	}
	// Output:
	// look before you write again: connection_broken
	// written
}

// A program can add and remove servers, with no file.
func ExampleSupervisor_Add() {
	ctx := context.Background()
	server := keeptest.New(nil)
	server.AddTextTool("now", "noon")
	sup, err := mcpkeep.New(nil, &mcpkeep.Options{Transport: server.Transport})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = sup.Close(ctx) }()

	fmt.Println(sup.Add(ctx, "clock", config.Server{Transport: config.Custom}))
	fmt.Println(render.Renderer{}.Text(sup.Call(ctx, "mcp__clock__now", nil)))
	fmt.Println(sup.Remove(ctx, "clock"), len(sup.Tools()))
	// Output:
	// <nil>
	// noon false
	// <nil> 0
}

// A pinned server gains a tool, which is withheld until someone has looked at it.
func ExampleSupervisor_Accept() {
	ctx := context.Background()
	server := keeptest.New(nil)
	server.AddTextTool("read", "buy milk")
	entry := config.Server{Transport: config.Custom, Tools: config.Tools{Pin: true}}
	cfg := &config.Config{Servers: map[string]config.Server{"notes": entry}}
	sup, err := mcpkeep.New(cfg, &mcpkeep.Options{Transport: server.Transport}) // with a StateDir, pins last
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = sup.Close(ctx) }()
	if err := sup.WaitReady(ctx); err != nil { // the first list is pinned
		log.Print(err)
	}

	server.AddTextTool("erase", "erased")
	for len(sup.Withheld()) == 0 {
		time.Sleep(10 * time.Millisecond) // the server's notice is on its way
	}
	shown := sup.Withheld()
	fmt.Println(shown[0].Diff)
	fmt.Println("offered:", len(sup.Tools()))
	if err := sup.Accept(ctx, shown...); err != nil {
		log.Print(err)
	}
	fmt.Println("offered:", len(sup.Tools()))
	// Output:
	// name:
	// + "erase"
	// inputSchema:
	// + {"type":"object"}
	// offered: 1
	// offered: 2
}

func ExampleSupervisor_Status() {
	ctx := context.Background()
	sup, err := mcpkeep.New(&config.Config{Servers: map[string]config.Server{
		"off":  {Command: "notes-mcp", Disabled: true},
		"typo": {Command: "no-such-mcp-server"},
	}}, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = sup.Close(ctx) }()

	fmt.Println("ready:", sup.WaitReady(ctx) == nil)
	for _, status := range sup.Status() {
		fmt.Println(status.Server, status.State, status.Cause, "will be probed:", !status.NextAttempt.IsZero())
	}
	// Output:
	// ready: false
	// off stopped disabled will be probed: false
	// typo parked command_missing will be probed: true
}

func ExampleSupervisor_Transitions() {
	ctx := context.Background()
	sup, err := mcpkeep.New(nil, &mcpkeep.Options{Transport: keeptest.New(nil).Transport})
	if err != nil {
		log.Fatal(err)
	}
	transitions := sup.Transitions(ctx)
	if err := sup.Add(ctx, "notes", config.Server{Transport: config.Custom}); err != nil {
		log.Fatal(err)
	}
	if err := sup.WaitReady(ctx); err != nil {
		log.Fatal(err)
	}
	if err := sup.Close(ctx); err != nil {
		log.Fatal(err)
	}
	for t := range transitions {
		fmt.Println(t.From, t.Event, t.To)
	}
	// Output:
	// dormant start connecting
	// connecting dial_ok connected
	// connected stop stopped
}
