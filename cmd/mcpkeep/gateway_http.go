package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/mcpkeep/mcpkeep/gateway"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/base/textfile"
)

const (
	tokenVariable = "MCPKEEP_GATEWAY_TOKEN"
	tokenFile     = "gateway-token"
	maxTokenBytes = 16 << 10
	// headerWait bounds the reading of a request's headers, and idleWait the life of an unused connection.
	headerWait = 10 * time.Second
	idleWait   = 5 * time.Minute
	// drainWait is how long the requests under way have to finish, after a signal. Kubernetes kills after 30 s.
	drainWait = 20 * time.Second
	// lastWordsWait is how long the requests under way have to be answered, once the gateway has closed.
	lastWordsWait = time.Second
)

func (a *app) serveGatewayHTTP(ctx context.Context, g *gateway.Gateway, flags gatewayFlags) error {
	host, port := splitAddress(flags.httpAddr)
	isLoopback := host == "localhost" || net.ParseIP(host).IsLoopback()
	if flags.noAuth && !isLoopback {
		return fmt.Errorf("--no-auth is allowed only on loopback, and %s is not", host)
	}
	token, note := "", "no token is needed"
	if !flags.noAuth {
		var source string
		var err error
		if token, source, err = a.gatewayToken(ctx); err != nil {
			return err
		}
		note = "the bearer token is in " + cell(source)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(host, port))
	if err != nil {
		return fmt.Errorf("--http: %w", err)
	}
	routes := http.NewServeMux()
	handler := g.Handler(token, append(flags.hosts, host)...)
	routes.Handle("/mcp", handler)
	routes.Handle("/mcp/conversation/{name}", handler)
	routes.HandleFunc("GET /ready", func(w http.ResponseWriter, _ *http.Request) {
		if g.Ready() != nil { // a probe has no token, so it is not told why
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	server := &http.Server{Handler: routes, ReadHeaderTimeout: headerWait, IdleTimeout: idleWait}
	defer func() { _ = server.Close() }()
	a.errs.line(fmt.Sprintf("serving http://%s/mcp (%s)", listener.Addr(), note))
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return failure{err}
	case <-ctx.Done():
	}
	ctx = context.WithoutCancel(ctx)
	a.drain(ctx, g)
	err = g.Close(ctx) // before the server, so that each open request gets its response
	ctx, cancel := context.WithTimeout(ctx, lastWordsWait)
	defer cancel()
	_ = server.Shutdown(ctx) // a client that does not read goes without
	if err != nil {
		return failure{err}
	}
	return nil
}

// drain lets the requests under way finish, unless that takes too long or a second signal comes.
func (a *app) drain(ctx context.Context, g *gateway.Gateway) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, drainWait)
	defer cancel()
	if g.Shutdown(ctx) != nil && ctx.Err() != nil { // Close reports any other failure again
		a.errs.line("stopped waiting for the requests under way")
	}
}

// gatewayToken returns the token that clients must send, and says where a person can find it.
// It makes one on first use, and keeps it, so that a client's config stays good.
func (a *app) gatewayToken(ctx context.Context) (token, source string, _ error) {
	if token := strings.TrimSpace(os.Getenv(tokenVariable)); token != "" {
		return token, "$" + tokenVariable, nil
	}
	dir := a.options().StateDir
	if dir == "" {
		return "", "", fmt.Errorf("there is no state directory to keep a token in: set %s or --state-dir", tokenVariable)
	}
	path := filepath.Join(dir, tokenFile)
	if err := statefile.Create(ctx, path, []byte(rand.Text()+"\n")); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", "", fmt.Errorf("the gateway's token: %w", err)
	}
	text, err := textfile.ReadFile(path, maxTokenBytes)
	if err != nil {
		return "", "", fmt.Errorf("the gateway's token, in %s: %w", path, err)
	}
	token = strings.TrimSpace(string(text))
	if token == "" {
		return "", "", fmt.Errorf("%s is empty: put a token in it, or delete it to get a new one", path)
	}
	return token, path, nil
}
