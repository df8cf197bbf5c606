package session

import (
	"context"
	"encoding/json"
	"maps"
	"strconv"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

func (s *Session) receiving(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		switch method {
		case "notifications/tools/list_changed":
			s.toolsChanged()
		case "notifications/subscriptions/acknowledged":
			s.acknowledged()
		}
		return next(ctx, method, req)
	}
}

func (s *Session) acknowledged() {
	s.mu.Lock()
	late := s.listenLate
	if !late {
		s.listenLate = true
		close(s.listening)
	}
	s.mu.Unlock()
	if late {
		s.toolsChanged()
	}
}

// subscribe asks for log messages and change notices. A server that gives neither is still usable.
func (s *Session) subscribe(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, s.cfg.Waits.StreamOpen)
	defer cancel()
	switch level := s.cfg.LogLevel; {
	case level == "" || s.offers.Logging == nil:
	case s.modern:
		s.logLevel = level
	default:
		_ = s.sdk.SetLoggingLevel(ctx, &mcp.SetLoggingLevelParams{Level: level})
	}
	if s.modern && s.offers.Tools != nil && s.offers.Tools.ListChanged {
		ended := make(chan struct{}, 1)
		s.background.Go(func() { s.listen(ended) })
		select {
		case <-s.listening:
		case <-ended:
		case <-ctx.Done():
		}
		s.mu.Lock()
		s.listenLate = true
		s.mu.Unlock()
	}
}

// listen keeps a modern server's notification stream open. The SDK's own would not notice its end.
func (s *Session) listen(ended chan<- struct{}) {
	params := &mcp.SubscriptionsListenParams{Notifications: &mcp.NotificationSubscriptions{ToolsListChanged: true}}
	waits := s.cfg.Waits
	for pause := time.Duration(0); ; pause = min(max(2*pause, waits.StreamRetry), waits.StreamRetryMax) {
		opened := time.Now()
		fate, failure := s.exchange(s.life, false, func(ctx context.Context) error {
			_, err := mcp.CallCustomMethod[*mcp.SubscriptionsListenParams, *mcp.SubscriptionsListenResult](ctx, s.sdk, "subscriptions/listen", params)
			return err
		})
		select {
		case ended <- struct{}{}:
		default:
		}
		if time.Since(opened) > waits.StreamRetry {
			pause = 0
		}
		if fate.ServerError != nil && fate.ServerError.Code == jsonrpc.CodeMethodNotFound {
			return
		} else if failure != nil {
			pause = max(pause, failure.RetryAfter)
		}
		if !timing.Sleep(s.life, pause) {
			return
		}
	}
}

// progressRoutes takes progress notifications to the calls that asked for them.
type progressRoutes struct {
	mu     sync.Mutex
	issued int
	routes map[string]func(*mcp.ProgressNotificationParams)
}

// open registers report, which must not block.
func (p *progressRoutes) open(report func(*mcp.ProgressNotificationParams)) (token string, release func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.issued++; p.routes == nil {
		p.routes = map[string]func(*mcp.ProgressNotificationParams){}
	}
	token = "p" + strconv.Itoa(p.issued)
	p.routes[token] = report
	return token, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.routes, token)
	}
}

func (p *progressRoutes) deliver(raw []byte) {
	var params mcp.ProgressNotificationParams
	if json.Unmarshal(raw, &params) != nil {
		return
	}
	token, _ := params.ProgressToken.(string)
	p.mu.Lock()
	defer p.mu.Unlock()
	if report := p.routes[token]; report != nil {
		report(&params)
	}
}

func withMeta(params *mcp.CallToolParams, key, value string) *mcp.CallToolParams {
	changed := *params
	changed.Meta = mcp.Meta{}
	maps.Copy(changed.Meta, params.Meta)
	changed.Meta[key] = value
	return &changed
}
