package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	peerclient "github.com/mark3labs/mcp-go/client"
	peertransport "github.com/mark3labs/mcp-go/client/transport"
	peer "github.com/mark3labs/mcp-go/mcp"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
)

// A client makes one call with one payload, and checks that all of it came back.
type client struct {
	call  func(context.Context) error
	close func() error
}

type contender struct {
	name    string
	connect func(context.Context, target, payload) (client, error)
}

func contenders() []contender {
	return []contender{{"floor", connectFloor}, {"go-sdk", connectSDK}, {"mcp-go", connectPeer}, {"mcpkeep", connectKeep}}
}

func (p payload) check(size int) error {
	if size != p.size {
		return fmt.Errorf("%s: got a result of size %d, want %d", p.name, size, p.size)
	}
	return nil
}

func (p payload) checkSDK(result *mcp.CallToolResult, err error) error {
	if err != nil {
		return err
	} else if len(result.Content) == 0 {
		return p.check(recordsIn(result.StructuredContent))
	}
	return p.check(len(result.Content[0].(*mcp.TextContent).Text))
}

// ownHTTP is net/http's default, with connections that no other client shares.
func ownHTTP() *http.Client {
	return &http.Client{Transport: http.DefaultTransport.(*http.Transport).Clone()}
}

func (t target) entry() config.Server {
	if t.url != "" {
		return config.Server{URL: t.url}
	}
	return config.Server{Command: t.command[0], Args: t.command[1:], ParallelCalls: true}
}

func superviseOne(t target) (*mcpkeep.Supervisor, error) {
	return mcpkeep.New(&config.Config{Servers: map[string]config.Server{"s": t.entry()}}, nil)
}

func connectKeep(ctx context.Context, t target, p payload) (client, error) {
	sup, err := superviseOne(t)
	if err != nil {
		return client{}, err
	}
	return client{
		call:  func(ctx context.Context) error { return p.checkSDK(sup.Call(ctx, "mcp__s__echo", &p.arguments)) },
		close: func() error { return sup.Close(ctx) },
	}, sup.WaitReady(ctx)
}

func connectSDK(ctx context.Context, t target, p payload) (client, error) {
	var link mcp.Transport = &mcp.StreamableClientTransport{Endpoint: t.url, HTTPClient: ownHTTP()}
	if t.url == "" {
		link = &mcp.CommandTransport{Command: t.cmd(ctx)}
	}
	sdk := mcp.NewClient(&mcp.Implementation{Name: "bench", Version: "1"}, nil)
	session, err := sdk.Connect(ctx, link, &mcp.ClientSessionOptions{ProtocolVersion: t.version})
	if err != nil {
		return client{}, err
	}
	_, err = session.ListTools(ctx, nil)
	return client{close: session.Close, call: func(ctx context.Context) error {
		return p.checkSDK(session.CallTool(ctx, &mcp.CallToolParams{Name: "echo", Arguments: &p.arguments}))
	}}, err
}

func connectPeer(ctx context.Context, t target, p payload) (_ client, err error) {
	var c *peerclient.Client
	if t.url == "" {
		c, err = peerclient.NewStdioMCPClient(t.command[0], nil, t.command[1:]...)
	} else {
		c, err = peerclient.NewStreamableHttpClient(t.url, peertransport.WithHTTPBasicClient(ownHTTP()))
		if err == nil {
			err = c.Start(ctx)
		}
	}
	if err != nil {
		return client{}, err
	}
	_, err = c.Initialize(ctx, peer.InitializeRequest{})
	return client{close: c.Close, call: func(ctx context.Context) error {
		result, err := c.CallTool(
			ctx,
			peer.CallToolRequest{Params: peer.CallToolParams{Name: "echo", Arguments: &p.arguments}},
		)
		if err != nil {
			return err
		} else if len(result.Content) == 0 {
			return p.check(recordsIn(result.StructuredContent))
		}
		return p.check(len(peer.GetTextFromContent(result.Content[0])))
	}}, err
}

// connectFloor sends bytes that are already encoded, and decodes nothing.
func connectFloor(ctx context.Context, t target, p payload) (client, error) {
	encoded, err := json.Marshal(p.arguments)
	if err != nil {
		return client{}, err
	}
	request := fmt.Appendf(
		nil,
		`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo","arguments":%s}}`+"\n",
		encoded,
	)
	if t.url != "" {
		return barePOST(t.url, request, len(encoded)), nil
	}
	input, output, stop, err := t.spawn(ctx)
	replies := bufio.NewReaderSize(output, largestLine)
	return client{close: stop, call: func(context.Context) error {
		_, writeErr := input.Write(request)
		reply, readErr := replies.ReadSlice('\n')
		return errors.Join(writeErr, readErr, atLeast(len(reply), len(encoded)))
	}}, err
}

func barePOST(url string, request []byte, least int) client {
	web := ownHTTP()
	return client{close: func() error { web.CloseIdleConnections(); return nil }, call: func(ctx context.Context) error {
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(request))
		if err != nil {
			return err
		}
		resp, err := web.Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		size, err := io.Copy(io.Discard, resp.Body)
		return errors.Join(err, atLeast(int(size), least))
	}}
}

func atLeast(size, least int) error {
	if size < least {
		return fmt.Errorf("got a reply of %d bytes, want at least %d", size, least)
	}
	return nil
}
