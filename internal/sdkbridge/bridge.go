// Package sdkbridge lends a host the go-sdk's *mcp.ClientSession, joined to mcpkeep's own client.
//
// Each loan is a session of its own, on a connection in memory. The bridge answers its handshake with
// what the server has already said, and turns each of its requests into one of ours.
package sdkbridge

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"sync"

	sdkrpc "github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/transport"
)

// Lender carries out what a lent session is asked to do.
type Lender interface {
	// Send makes one whole call on the connection.
	Send(context.Context, client.Request) client.Reply
	// Keep makes a lasting subscription for a caller that does not wait to hear how that went, and Drop
	// ends one. Kept returns the URIs of those that Drop could end.
	Keep(uri string)
	Drop(uri string)
	Kept() []string
}

// Lend runs use with a session. The reply sums up its requests: it may have run if any of them may have.
// If use fails, the failure is its last request's, or else the host's own.
func Lend(
	ctx context.Context, conn *client.Client, lender Lender, use func(context.Context, *mcp.ClientSession) error,
) client.Reply {
	b := &bridge{
		loan: ctx, conn: conn, lender: lender, responses: make(chan *sdkrpc.Response), closed: make(chan struct{}),
	}
	// This ends the session too. Its own Close would wait for requests that the host has left, and would
	// look like an Unsubscribe of everything.
	defer func() { _ = b.Close() }()
	subscriptions := newListens(ctx, lender, b.closed)
	lent, err := b.open(subscriptions.middleware)
	if err != nil {
		return client.Reply{Failure: fault.From(err, fault.Request, fault.BadReply)}
	}
	if conn.ServerInfo().Modern {
		subscriptions.inherit(lent)
		defer subscriptions.finish()
	}
	return b.sumUp(use(ctx, lent))
}

// A bridge is the connection of one lent session. The SDK's writers make the requests, each on its own
// goroutine, and its reader takes the responses. mu guards the tally.
type bridge struct {
	loan      context.Context
	conn      *client.Client
	lender    Lender
	responses chan *sdkrpc.Response
	closed    chan struct{}
	closeOnce sync.Once

	mu             sync.Mutex
	connected      bool // the handshake is over, so a request is the host's
	mayHaveRun     bool
	sent, underWay int
	last           client.Reply
}

func (b *bridge) open(middleware mcp.Middleware) (*mcp.ClientSession, error) {
	sdk := mcp.NewClient(&mcp.Implementation{Name: "mcpkeep"}, &mcp.ClientOptions{
		Capabilities:   &mcp.ClientCapabilities{},
		MultiRoundTrip: &mcp.MultiRoundTripOptions{Disabled: true}, // our own call answers the questions
	})
	sdk.AddSendingMiddleware(middleware)
	options := &mcp.ClientSessionOptions{ProtocolVersion: versionForSDK(b.conn.ServerInfo())}
	lent, err := sdk.Connect(context.Background(), b, options)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.connected = true
	return lent, err
}

func (b *bridge) sumUp(err error) client.Reply {
	b.mu.Lock()
	defer b.mu.Unlock()
	sum := client.Reply{}
	switch {
	case err == nil:
	case b.last.Failure == nil:
		sum.Failure = &fault.Error{Class: fault.Request, Cause: fault.HostError, Err: err}
	default:
		sum = b.last
		failure := *sum.Failure
		failure.Err = causes{failure.Err, err}
		sum.Failure = &failure
	}
	ranBefore := b.mayHaveRun || b.underWay > 0
	if ranBefore && sum.Delivery != transport.MayHaveRun {
		sum.Delivery, sum.Error = transport.MayHaveRun, nil
	}
	sum.SessionInDoubt = sum.SessionInDoubt && b.sent == 1
	return sum
}

// causes reads as its first error, and matches both.
type causes [2]error

func (c causes) Error() string   { return c[0].Error() }
func (c causes) Unwrap() []error { return c[:] }

// Connect implements mcp.Transport, and the rest mcp.Connection.
func (b *bridge) Connect(context.Context) (mcp.Connection, error) { return b, nil }

func (b *bridge) SessionID() string { return b.conn.SessionID() }

func (b *bridge) Close() error {
	b.closeOnce.Do(func() { close(b.closed) })
	return nil
}

func (b *bridge) Read(context.Context) (sdkrpc.Message, error) {
	select {
	case response := <-b.responses:
		return response, nil
	case <-b.closed:
		return nil, io.EOF
	}
}

func (b *bridge) Write(ctx context.Context, message sdkrpc.Message) error {
	request, isRequest := message.(*sdkrpc.Request)
	// Our own client has done the handshake, and tells it when a request is given up.
	if !isRequest || jsonrpc.IsNotification(request.Method) && jsonrpc.Lookup(request.Method).Reserved {
		return nil
	}
	reply := b.answer(ctx, request)
	if !request.IsCall() {
		return nil
	}
	response := &sdkrpc.Response{ID: request.ID, Result: reply.Result}
	switch {
	case reply.Error != nil:
		response.Error = reply.Error
	case reply.Failure != nil:
		response.Error = errors.Join(reply.Failure, ctx.Err())
	}
	select {
	case b.responses <- response:
	case <-b.closed:
	}
	return nil
}

func (b *bridge) answer(ctx context.Context, request *sdkrpc.Request) client.Reply {
	b.mu.Lock()
	connected := b.connected
	b.mu.Unlock()
	if !connected {
		return client.Reply{Result: infoForSDK(b.conn.ServerInfo())}
	}
	// The request ends with the host's context for it, and with the loan's.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stop := context.AfterFunc(b.loan, cancel)
	defer stop()
	meta := rawjson.Without(rawjson.Get(request.Params, "_meta"),
		mcp.MetaKeyProtocolVersion, mcp.MetaKeyClientInfo, mcp.MetaKeyClientCapabilities)
	b.tally(func() { b.underWay++ })
	params := rawjson.Without(request.Params, "_meta")
	reply := b.lender.Send(ctx, client.Request{Method: request.Method, Params: params, Meta: meta})
	if failure := jsonrpc.CheckDensity(reply.Result); failure != nil { // the SDK decodes all of it
		reply.Result, reply.Failure = nil, failure
	}
	b.tally(func() {
		b.underWay--
		b.sent++
		b.last = reply
		b.mayHaveRun = b.mayHaveRun || reply.Delivery == transport.MayHaveRun
	})
	return reply
}

func (b *bridge) tally(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
}

// versionForSDK is the server's version, or the nearest that the SDK will accept.
func versionForSDK(info *client.ServerInfo) string {
	if slices.Contains(mcp.SupportedProtocolVersions(), info.Version) {
		return info.Version
	}
	return slices.Min(mcp.SupportedProtocolVersions())
}

// infoForSDK answers both initialize and server/discover, without the parts that the SDK would refuse.
func infoForSDK(info *client.ServerInfo) json.RawMessage {
	version := rawjson.Quote(versionForSDK(info))
	answer := rawjson.With(nil, "protocolVersion", version)
	answer = rawjson.With(answer, "supportedVersions", slices.Concat([]byte("["), version, []byte("]")))
	answer = rawjson.With(answer, "instructions", rawjson.Quote(info.Instructions))
	if json.Unmarshal(info.Capabilities, &mcp.ServerCapabilities{}) == nil {
		answer = rawjson.With(answer, "capabilities", info.Capabilities)
	}
	if json.Unmarshal(info.Implementation, &mcp.Implementation{}) == nil {
		answer = rawjson.With(answer, "serverInfo", info.Implementation)
		answer = rawjson.With(answer, "_meta", rawjson.With(nil, mcp.MetaKeyServerInfo, info.Implementation))
	}
	return answer
}
