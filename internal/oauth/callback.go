package oauth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"

	"github.com/mcpkeep/mcpkeep/config"
)

const callbackTimeout = 5 * time.Second

// A callback receives the browser's redirect on a loopback port.
type callback struct {
	uri      string
	server   *http.Server
	state    atomic.Pointer[string]
	received chan url.Values
}

func listen(ctx context.Context, o *config.OAuth) (*callback, error) {
	address := net.JoinHostPort("127.0.0.1", strconv.Itoa(o.RedirectPort))
	// Any other redirect_uri is somebody's proxy to redirect_port, or is pasted back by hand.
	if u, err := url.Parse(o.RedirectURI); err == nil && u.Port() != "" {
		if ip := net.ParseIP(u.Hostname()); ip.IsLoopback() {
			address = u.Host
		} else if u.Hostname() == "localhost" {
			address = net.JoinHostPort("127.0.0.1", u.Port())
		}
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("opening the login's callback port: %w", err)
	}
	c := &callback{uri: cmp.Or(o.RedirectURI, "http://"+listener.Addr().String()+"/callback"), received: make(chan url.Values, 1)}
	c.server = &http.Server{Handler: c, ReadHeaderTimeout: callbackTimeout}
	c.server.SetKeepAlivesEnabled(false)
	go func() { _ = c.server.Serve(listener) }() // it ends with close
	return c, nil
}

func (c *callback) close() {
	const finishPage = time.Second
	ctx, cancel := context.WithTimeout(context.Background(), finishPage)
	defer cancel()
	if c.server.Shutdown(ctx) != nil {
		_ = c.server.Close()
	}
}

// ServeHTTP turns away whatever lacks this login's state, so that a stray request cannot end it.
func (c *callback) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	if state := c.state.Load(); state == nil || query.Get("state") != *state {
		http.Error(w, "This is not the login that is being waited for.", http.StatusBadRequest)
		return
	}
	select {
	case c.received <- query:
	default:
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	fmt.Fprintln(w, "You can close this page and go back to the program.")
}

// await returns the redirect that comes first: to the port, or from the prompt.
func (c *callback) await(ctx context.Context, authURL string, prompt Prompt) (*auth.AuthorizationResult, error) {
	u, err := url.Parse(authURL)
	if err != nil || u.Scheme != "https" && u.Scheme != "http" {
		return nil, errors.New("the authorization endpoint is not a web address")
	}
	c.state.Store(new(u.Query().Get("state")))
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type answer struct {
		redirect string
		err      error
	}
	answers := make(chan answer, 1)
	go func() {
		redirect, err := prompt(ctx, authURL)
		answers <- answer{strings.TrimSpace(redirect), err}
	}()
	for {
		select {
		case query := <-c.received:
			return resultOf(query)
		case a := <-answers:
			if a.err != nil {
				return nil, a.err
			} else if a.redirect != "" {
				return pasted(a.redirect)
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func pasted(redirect string) (*auth.AuthorizationResult, error) {
	u, err := url.Parse(strings.Trim(redirect, `"'<>`))
	if err != nil || !u.Query().Has("state") {
		return nil, errors.New("that is not the address that the browser was sent to; it has code= and state= in it")
	}
	return resultOf(u.Query())
}

func resultOf(query url.Values) (*auth.AuthorizationResult, error) {
	if query.Has("error") {
		return nil, fmt.Errorf("the authorization server said %s %s", query.Get("error"), query.Get("error_description"))
	}
	return &auth.AuthorizationResult{Code: query.Get("code"), State: query.Get("state"), Iss: query.Get("iss")}, nil
}
