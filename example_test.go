package mcpkeep_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
	"github.com/mcpkeep/mcpkeep/render"
)

// notesServer stands for an entry such as config.Server{Command: "notes-mcp"}, or one from config.Load.
func notesServer() config.Server { return mcptest.Child(mcptest.Script{}) }

func Example() {
	ctx := context.Background()
	sup, err := mcpkeep.New(&config.Config{Servers: map[string]config.Server{"notes": notesServer()}}, nil)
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
	text, _ := render.Renderer{}.Text(sup.Call(ctx, "mcp__notes__echo", map[string]string{"text": "hello"}))
	fmt.Println(text)
	// Output:
	// mcp__notes__echo
	// mcp__notes__read
	// mcp__notes__write
	// hello
}

// A server dies after it has committed a write. The caller learns that, and the next call works.
func ExampleSupervisor_Call() {
	ctx := context.Background()
	sup, err := mcpkeep.New(&config.Config{Servers: map[string]config.Server{"notes": notesServer()}}, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = sup.Close(ctx) }()

	for _, arguments := range []map[string]string{{"then": "die"}, {"text": "fine"}} {
		_, err := sup.Call(ctx, "mcp__notes__write", arguments)
		switch detail, _ := errors.AsType[*mcpkeep.Error](err); {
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
	// look before you write again: child_exited
	// written
}

// A program can bring its own transport, and add and remove servers, with no file.
func ExampleSupervisor_Add() {
	ctx := context.Background()
	embedded := mcp.NewServer(&mcp.Implementation{Name: "clock", Version: "1"}, nil)
	mcp.AddTool(embedded, &mcp.Tool{Name: "now"}, func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, any, error) {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "noon"}}}, nil, nil
	})
	sup, err := mcpkeep.New(nil, &mcpkeep.Options{Transport: func(ctx context.Context, _ string) (mcp.Transport, error) {
		ours, theirs := mcp.NewInMemoryTransports()
		_, err := embedded.Connect(context.WithoutCancel(ctx), theirs, nil)
		return ours, err
	}})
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
	sup, err := mcpkeep.New(nil, nil)
	if err != nil {
		log.Fatal(err)
	}
	transitions := sup.Transitions(ctx)
	if err := errors.Join(sup.Add(ctx, "notes", notesServer()), sup.WaitReady(ctx), sup.Close(ctx)); err != nil {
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
