package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

// hostFunctions are those that mcpkeep calls on goroutines of its own.
var hostFunctions = []string{
	"Elicit", "Sample", "Approve a call", "Approve sampling", "Relay", "Resolve", "Transport", "SetUp",
	"OnTransition", "OnNotification", "progress", "logs", "Handle", "Connect",
}

var connectionMethods = []string{"Read", "Write", "Close"}

// A trickyHost gives a supervisor every function, and has one of them do something bad, once.
type trickyHost struct {
	*fixture
	culprit string
	misdeed func(*trickyHost)

	armed  atomic.Bool
	visits atomic.Int64 // to the culprit, after its misdeed began
}

func (h *trickyHost) in(function string) {
	switch {
	case function != h.culprit:
	case h.armed.CompareAndSwap(true, false):
		h.visits.Store(0)
		h.misdeed(h)
	default:
		h.visits.Add(1)
	}
}

func (h *trickyHost) configure(o *mcpkeep.Options) {
	o.Logger = slog.New(trickyHandler{o.Logger.Handler(), h})
	o.OnTransition = func(mcpkeep.Transition) { h.in("OnTransition") }
	o.OnNotification = func(mcpkeep.Notification) { h.in("OnNotification") }
	o.Resolve = func(_ context.Context, _ string, s config.Server) (config.Server, error) {
		h.in("Resolve")
		return s, nil
	}
	o.Transport = func(context.Context, string) (mcp.Transport, error) {
		h.in("Transport")
		return trickyTransport{h}, nil
	}
	o.SetUp = func(context.Context, string, *mcp.ClientSession) error {
		h.in("SetUp")
		return nil
	}
	o.Approve = func(_ context.Context, a mcpkeep.Approval) error {
		if a.Sampling != nil {
			h.in("Approve sampling")
		} else {
			h.in("Approve a call")
		}
		return nil
	}
	o.Elicit = func(context.Context, string, *mcp.ElicitParams) (*mcp.ElicitResult, error) {
		h.in("Elicit")
		return &mcp.ElicitResult{Action: "decline"}, nil
	}
	o.Sample = func(context.Context, mcpkeep.SamplingRequest) (*mcp.CreateMessageWithToolsResult, error) {
		h.in("Sample")
		return &mcp.CreateMessageWithToolsResult{Role: "assistant", Content: []mcp.Content{&mcp.TextContent{}}}, nil
	}
	if h.culprit == "Relay" {
		o.Relay = &mcpkeep.Relay{
			Capabilities: json.RawMessage(`{"elicitation":{},"sampling":{}}`),
			Answer: func(context.Context, string, string, json.RawMessage) (json.RawMessage, error) {
				h.in("Relay")
				const eitherAnswer = `{"action":"decline","role":"assistant","content":{"type":"text","text":""}}`
				return json.RawMessage(eitherAnswer), nil
			},
		}
	}
}

// exercise reaches every function, and returns the errors of the calls. Each must end by itself.
func (h *trickyHost) exercise() (errs []error) {
	_ = h.Reconnect("s") // the culprit may have removed the server
	call := func(tool string, opts ...mcpkeep.CallOption) {
		farTooLong := 2 * time.Hour
		if h.culprit == "Approve a call" { // a person, whom only the caller's context hurries
			farTooLong = 24 * time.Hour
		}
		ctx, cancel := context.WithTimeout(h.t.Context(), farTooLong)
		defer cancel()
		_, err := h.CallRemote(ctx, "s", tool, nil, opts...)
		if ctx.Err() != nil {
			h.t.Errorf("%s outlasted every timeout: %v", tool, err)
		}
		errs = append(errs, err)
	}
	call("ask")
	call("sample")
	call("log")
	call("log", mcpkeep.WithLogs(func(mcpkeep.Notification) { h.in("logs") }))
	call("work", mcpkeep.WithProgress(func(*mcp.ProgressNotificationParams) { h.in("progress") }))
	pass(10 * time.Minute)
	return errs
}

type trickyHandler struct {
	slog.Handler
	host *trickyHost
}

func (h trickyHandler) Handle(ctx context.Context, r slog.Record) error {
	h.host.in("Handle")
	return h.Handler.Handle(ctx, r)
}

func (h trickyHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return trickyHandler{h.Handler.WithAttrs(attrs), h.host}
}

type trickyTransport struct{ host *trickyHost }

func (t trickyTransport) Connect(ctx context.Context) (mcp.Connection, error) {
	t.host.in("Connect")
	server := mcptest.NewSDKServer()
	work := &mcp.Tool{Name: "work", InputSchema: json.RawMessage(`{"type":"object"}`)}
	server.AddTool(work, func(ctx context.Context, r *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		progress := &mcp.ProgressNotificationParams{ProgressToken: r.Params.GetProgressToken(), Progress: 1}
		return &mcp.CallToolResult{}, r.Session.NotifyProgress(ctx, progress)
	})
	near, far := mcp.NewInMemoryTransports()
	if _, err := server.Connect(context.WithoutCancel(ctx), far, nil); err != nil {
		return nil, err
	}
	conn, err := near.Connect(ctx)
	return trickyConnection{conn, t.host}, err
}

type trickyConnection struct {
	mcp.Connection
	host *trickyHost
}

func (c trickyConnection) Read(ctx context.Context) (jsonrpc.Message, error) {
	c.host.in("Read")
	return c.Connection.Read(ctx)
}

func (c trickyConnection) Write(ctx context.Context, m jsonrpc.Message) error {
	c.host.in("Write")
	return c.Connection.Write(ctx, m)
}

func (c trickyConnection) Close() error {
	defer c.host.in("Close")
	return c.Connection.Close()
}

// withEachCulprit has each function in turn do the misdeed, and then runs check.
func withEachCulprit(t *testing.T, misdeed, check func(*trickyHost), more ...string) {
	for _, culprit := range slices.Concat(hostFunctions, more) {
		t.Run(culprit, func(t *testing.T) {
			inBubble(t, func(t *testing.T, modern bool) {
				entry := config.Server{Transport: config.Custom, Untrusted: true}
				if !modern {
					entry.Protocol = config.Legacy
				}
				h := &trickyHost{culprit: culprit, misdeed: misdeed}
				h.fixture = startAll(t, &config.Config{Servers: servers{"s": entry}}, h.configure).ready()
				synctest.Wait()
				h.armed.Store(true)
				h.exercise()
				equal(t, "the misdeed is still to come", h.armed.Load(), false)
				check(h)
			})
		})
	}
}

func servesAgain(h *trickyHost) {
	must(h.t, errors.Join(h.exercise()...))
	equal(h.t, "the function is still called", h.visits.Load() > 0, true)
}

func TestAnyHostFunctionMayPanic(t *testing.T) {
	withEachCulprit(t, func(*trickyHost) { panic("a bug of the host's") }, servesAgain, connectionMethods...)
}

// That is what t.Fatal does, in a user's test.
func TestAnyHostFunctionMayEndItsGoroutine(t *testing.T) {
	withEachCulprit(t, func(*trickyHost) { runtime.Goexit() }, servesAgain)
}

func TestAnyHostFunctionMayBlockAndIgnoreItsContext(t *testing.T) {
	const blockedFor = 3 * time.Hour
	withEachCulprit(t, func(*trickyHost) { time.Sleep(blockedFor) }, func(h *trickyHost) {
		must(h.t, errors.Join(h.exercise()...))
		pass(blockedFor)
		servesAgain(h)
		if h.culprit == "Close" { // which Close would rightly name
			contains(h.t, h.Remove(h.t.Context(), "s").Error(), "Close did not return")
		}
	}, connectionMethods...)
}

func TestAnyHostFunctionMayCallTheSupervisor(t *testing.T) {
	for name, use := range map[string]func(context.Context, *trickyHost){
		"Status": func(_ context.Context, h *trickyHost) {
			_, _, _, _ = h.Status(), h.Tools(), h.History("s"), h.Trace("s")
		},
		"Call":      func(ctx context.Context, h *trickyHost) { _, _ = h.CallRemote(ctx, "s", "echo", nil) },
		"Reconnect": func(_ context.Context, h *trickyHost) { _ = h.Reconnect("s") },
		"Add": func(ctx context.Context, h *trickyHost) {
			_ = h.Add(ctx, "s", config.Server{Transport: config.Custom, Untrusted: true, Timeout: time.Minute})
		},
	} {
		t.Run(name, func(t *testing.T) {
			var returned atomic.Bool
			withEachCulprit(t, func(h *trickyHost) {
				use(context.Background(), h)
				returned.Store(true)
			}, func(h *trickyHost) {
				equal(h.t, "its own call returned", returned.Swap(false), true)
				servesAgain(h)
			}, "Read", "Write")
		})
	}
}

func TestCloseEndsWhateverWaitsOnTheHost(t *testing.T) {
	for _, tool := range []string{"echo", "ask", "sample"} {
		for _, pool := range []bool{false, true} {
			bothEras(t, func(t *testing.T, modern bool) {
				asked, ended := make(chan struct{}), make(chan struct{})
				wait := func(ctx context.Context) error {
					close(asked)
					<-ctx.Done()
					close(ended)
					return ctx.Err()
				}
				entry, shared := sdkChild(modern), &mcpkeep.Pool{}
				entry.Untrusted = true
				configure := func(o *mcpkeep.Options) {
					sampler(o)
					o.Pool = shared
					o.Approve = func(ctx context.Context, a mcpkeep.Approval) error {
						if a.Tool == "echo" || a.Sampling != nil {
							return wait(ctx)
						}
						return nil
					}
					o.Elicit = func(ctx context.Context, _ string, _ *mcp.ElicitParams) (*mcp.ElicitResult, error) {
						return nil, wait(ctx)
					}
				}
				f := start(t, entry, configure).ready()
				if pool {
					start(t, entry, configure).ready() // which keeps the connection open
				}
				result := make(chan error, 1)
				go func() { result <- f.try(tool, nil) }()
				<-asked
				f.close()
				eventually(t, "the end of the context, in "+tool, func() bool { return timing.IsClosed(ended) })
				eventually(t, "the call's return", func() bool { return len(result) == 1 })
				switch err := <-result; {
				case tool == "echo":
					fails(t, err, mcpkeep.ErrNotSent, "closed")
				case pool:
					fails(t, err, mcpkeep.ErrOutcomeUnknown, "cancelled")
				default:
					fails(t, err, mcpkeep.ErrOutcomeUnknown, "closed")
				}
			})
		}
	}
}

func sdkChild(modern bool) config.Server {
	entry := mcptest.Child(script{SDK: true})
	if !modern {
		entry.Protocol = config.Legacy
	}
	return entry
}
