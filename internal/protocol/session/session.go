// Package session speaks MCP over one link, through the go-sdk, in either protocol era.
// It reports what happened and decides nothing about the lifecycle.
package session

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/protocol/wire"
	"github.com/mcpkeep/mcpkeep/transport"
)

// Config is what a session needs besides its link.
type Config struct {
	Waits      *timing.Waits
	Client     *mcp.Implementation
	Protocol   config.Protocol
	MaxMessage int
	Stderr     io.Writer
	Auth       wire.Authorizer
	Noise      func()
	// Handlers returns the client's options. It is given the pauses that stop every call's clock.
	Handlers func(*timing.Pauses) *mcp.ClientOptions
	// LogLevel asks the server for log messages, unless it is empty.
	LogLevel mcp.LoggingLevel
	Quirks   *Quirks
}

// Quirks is what has been learnt about a server. It outlives its connections.
type Quirks struct {
	// Pingless servers refuse or ignore ping, but serve tools.
	Pingless atomic.Bool
	// Modern servers have answered server/discover, so a slow answer is waited for.
	Modern atomic.Bool
}

// Events are what a live session reports. None of the methods may block.
type Events interface {
	Failed(*fault.Error)
	Doubt()
	Throttled(time.Duration)
	ToolsChanged()
	LateAnswer()
}

// Session is one connection.
type Session struct {
	cfg      Config
	link     transport.Link
	sdk      *mcp.ClientSession
	modern   bool
	offers   mcp.ServerCapabilities
	logLevel mcp.LoggingLevel // for each modern request
	pauses   timing.Pauses
	progress progressRoutes

	life       context.Context
	end        context.CancelFunc
	background sync.WaitGroup
	handshake  *handshake
	listening  chan struct{} // closed at the first acknowledgement

	mu      sync.Mutex
	events  Events // nil before Serve and after Close
	failure *fault.Error
	changed bool // since the last listing began
	// An acknowledgement after the dial has stopped waiting for one may follow missed changes.
	listenLate bool
}

// Open shakes hands over link. Whether or not it fails, the caller must Close the session.
func Open(ctx context.Context, link transport.Link, cfg Config) (*Session, Evidence, *fault.Error) {
	s := &Session{cfg: cfg, link: link, listening: make(chan struct{})}
	s.life, s.end = context.WithCancel(context.Background())
	s.handshake = &handshake{session: s}
	client := mcp.NewClient(cfg.Client, cfg.Handlers(&s.pauses))
	client.AddSendingMiddleware(s.sending)
	client.AddReceivingMiddleware(s.receiving)
	failure := s.handshake.run(wire.WithHooks(ctx, s.hooks()), client)
	evidence := s.handshake.evidence
	if failure == nil {
		s.subscribe(ctx)
	}
	return s, evidence, failure
}

func (s *Session) hooks() *wire.Hooks {
	return &wire.Hooks{
		Waits: s.cfg.Waits, MaxMessage: s.cfg.MaxMessage, Stderr: s.cfg.Stderr, Auth: s.cfg.Auth, Noise: s.cfg.Noise,
		Lost: s.lost, Reopened: s.toolsChanged, Progress: s.progress.deliver,
		Doubt:      func() { s.tell(Events.Doubt) },
		LateAnswer: func() { s.tell(Events.LateAnswer) },
		Throttled:  func(d time.Duration) { s.tell(func(e Events) { e.Throttled(d) }) },
	}
}

func (s *Session) tell(report func(Events)) {
	s.mu.Lock()
	events := s.events
	s.mu.Unlock()
	if events != nil {
		report(events)
	}
}

func (s *Session) lost(failure *fault.Error) {
	s.mu.Lock()
	if s.failure == nil {
		s.failure = failure
	}
	s.mu.Unlock()
	s.tell(func(e Events) { e.Failed(failure) })
}

func (s *Session) toolsChanged() {
	s.mu.Lock()
	s.changed = true
	s.mu.Unlock()
	s.tell(Events.ToolsChanged)
}

// Changed reports whether the server has announced a change since the last listing began.
func (s *Session) Changed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.changed
}

// Serve starts reporting to events, beginning with what happened since the dial last looked.
func (s *Session) Serve(events Events) {
	s.mu.Lock()
	s.events = events
	failure, changed := s.failure, s.changed
	s.mu.Unlock()
	if failure != nil {
		events.Failed(failure)
	} else if changed {
		events.ToolsChanged()
	}
}

// Pauses is the time spent asking a person on behalf of no known call.
func (s *Session) Pauses() *timing.Pauses { return &s.pauses }

// Hello is what the server said of itself.
func (s *Session) Hello() *mcp.InitializeResult { return s.sdk.InitializeResult() }

// Request is a tool call, or any other use of the SDK's session.
type Request struct {
	Call     *mcp.CallToolParams
	Progress func(*mcp.ProgressNotificationParams)
	// Run is used if Call is nil.
	Run func(context.Context, *mcp.ClientSession) error
}

// Do sends a request. The receipt in ctx, and Judge, say what an error means.
func (s *Session) Do(ctx context.Context, r Request) (*mcp.CallToolResult, error) {
	if r.Call == nil {
		return nil, r.Run(ctx, s.sdk)
	}
	params := r.Call
	if s.logLevel != "" {
		params = withMeta(params, mcp.MetaKeyLogLevel, string(s.logLevel))
	}
	if r.Progress != nil {
		token, release := s.progress.open(r.Progress)
		defer release()
		params = withMeta(params, "progressToken", token)
	}
	receipt := wire.ReceiptFrom(ctx)
	receipt.ExpectToolResult()
	result, err := s.sdk.CallTool(ctx, params)
	if withheld := receipt.Settle().Withheld; err == nil && withheld != nil {
		return withheld.Decode()
	}
	return result, err
}

// Judge explains the error of a request whose context is still alive.
func (s *Session) Judge(fate wire.Fate, err error) *fault.Error {
	s.mu.Lock()
	lost := s.failure
	s.mu.Unlock()
	switch {
	case fate.Failure != nil:
		return fate.Failure
	case fate.ServerError != nil:
		return fault.New(fault.Request, fault.ServerError, "%s (JSON-RPC error %d)", fate.ServerError.Message, fate.ServerError.Code)
	case fate.Answered:
		return fault.New(fault.Request, fault.BadReply, "the reply could not be used: %w", err)
	case lost != nil:
		return lost
	case errors.Is(err, mcp.ErrConnectionClosed):
		return fault.New(fault.Lost, fault.ConnectionBroken, "%s", err.Error())
	case fate.Delivered == 0:
		return &fault.Error{Class: fault.Request, Cause: fault.BadArguments, Err: err}
	}
	return fault.New(fault.Request, fault.ConnectionBroken, "%s", err.Error())
}

// exchange runs one request of our own with a receipt of its own.
func (s *Session) exchange(ctx context.Context, keepResult bool, send func(context.Context) error) (wire.Fate, *fault.Error) {
	receipt := &wire.Receipt{KeepResult: keepResult}
	err := send(wire.WithReceipt(ctx, receipt))
	switch fate := receipt.Settle(); {
	case err == nil, fate.Result != nil:
		return fate, nil
	case ctx.Err() != nil && !fate.Answered && fate.Failure == nil:
		return fate, fault.New(fault.Request, fault.Timeout, "no answer: %w", ctx.Err())
	default:
		return fate, s.Judge(fate, err)
	}
}

// Close ends the session and its link. Every call must have been cancelled.
func (s *Session) Close() error {
	s.mu.Lock()
	s.events = nil
	s.mu.Unlock()
	s.end()
	err := s.link.Close()
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		if s.sdk != nil {
			_ = s.sdk.Close() // the link has reported what matters
		}
		s.background.Wait()
	}()
	if !timing.Await(closed, s.cfg.Waits.KillGrace) {
		return errors.Join(err, errors.New("a handler or a transport of the host's has not returned"))
	}
	return err
}

func (s *Session) emptyListing() *listing.Listing {
	return &listing.Listing{Resources: s.offers.Resources != nil, Prompts: s.offers.Prompts != nil}
}
