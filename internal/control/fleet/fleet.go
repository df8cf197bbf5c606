package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/control/socket"
)

const maxAnswerBytes = 64 << 20

// Fleet is the gateways that use one state directory.
type Fleet struct{ StateDir string }

// Gateways asks all at once, so that one which is frozen delays no other. It returns them by process id.
func (f Fleet) Gateways(ctx context.Context, patience time.Duration) ([]Gateway, error) {
	ids, err := socket.Find(f.StateDir)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var (
		asking sync.WaitGroup
		mu     sync.Mutex
		all    = []Gateway{}
	)
	for _, id := range ids {
		asking.Go(func() {
			if g, isThere := f.gateway(ctx, id); isThere {
				mu.Lock()
				defer mu.Unlock()
				all = append(all, g)
			}
		})
	}
	asking.Wait()
	slices.SortFunc(all, func(a, b Gateway) int { return a.PID - b.PID })
	return all, nil
}

func (f Fleet) gateway(ctx context.Context, id string) (g Gateway, isThere bool) {
	err := f.ask(ctx, id, http.MethodGet, "gateway.json", &g)
	if err == nil {
		err = f.ask(ctx, id, http.MethodGet, "program.json", &g)
	}
	g.ID, g.PID = id, socket.PID(id)
	switch {
	case err == nil:
	case ctx.Err() != nil:
		g.Error = "it does not answer; it may have been suspended"
	default:
		running, _ := socket.Find(f.StateDir)
		if errors.Is(err, socket.ErrGone) || !slices.Contains(running, id) {
			return g, false
		}
		g.Error = err.Error()
	}
	return g, true
}

// Restart returns, once they have connected or failed to, the instances of one gateway that a label names.
func (f Fleet) Restart(ctx context.Context, id, label string) (rows []Row, err error) {
	err = f.ask(ctx, id, http.MethodPost, "restart?"+url.Values{"server": {label}}.Encode(), &rows)
	return rows, err
}

func (f Fleet) ask(ctx context.Context, id, method, route string, answer any) error {
	response, err := f.send(ctx, id, method, route)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes))
	switch {
	case err != nil:
		return err
	case response.StatusCode != http.StatusOK:
		return errors.New(strings.TrimSpace(string(body)))
	}
	return json.Unmarshal(body, answer)
}

func (f Fleet) send(ctx context.Context, id, method, route string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://mcpkeep/"+route, nil)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		return socket.Dial(ctx, f.StateDir, id)
	}}
	response, err := transport.RoundTrip(request)
	if errors.Is(err, io.EOF) {
		err = fmt.Errorf("the gateway ended before it answered: %w", err)
	}
	return response, err
}
