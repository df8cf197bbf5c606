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
	"time"

	"github.com/mcpkeep/mcpkeep/config"
)

const callbackTimeout = 5 * time.Second

// A callback receives the browser's redirect on a loopback port.
type callback struct {
	uri      string
	server   *http.Server
	state    string
	received chan url.Values
}

func listen(ctx context.Context, o *config.OAuth, state string) (*callback, error) {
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
	uri := cmp.Or(o.RedirectURI, "http://"+listener.Addr().String()+"/callback")
	c := &callback{uri: uri, state: state, received: make(chan url.Values, 1)}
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
	if query.Get("state") != c.state {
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

// await returns the query of the redirect that comes first: to the port, or from the person.
func (c *callback) await(ctx context.Context, authURL string, p Person) (url.Values, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers := callHost("Options.Login", func() (string, error) { return p.Browse(ctx, authURL) })
	for {
		select {
		case query := <-c.received:
			return query, nil
		case answer := <-answers:
			if answer.err != nil {
				return nil, answer.err
			}
			if redirect := strings.TrimSpace(answer.value); redirect != "" {
				return c.pasted(redirect)
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (c *callback) pasted(redirect string) (url.Values, error) {
	u, err := url.Parse(strings.Trim(redirect, `"'<>`))
	if err != nil || !u.Query().Has("state") {
		return nil, errors.New("that is not the address that the browser was sent to; it has code= and state= in it")
	}
	if u.Query().Get("state") != c.state {
		return nil, errors.New("that address is from another login: its state differs")
	}
	return u.Query(), nil
}
