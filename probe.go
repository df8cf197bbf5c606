package mcpkeep

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
)

// Probe dials each enabled server of cfg once, in parallel, and leaves nothing running. It returns
// the tools of those that answered, and every entry's status. The error joins an [*Error] for each
// server that failed; the other results are valid all the same. Lazy servers are dialled too,
// which fills their caches.
func Probe(ctx context.Context, cfg *config.Config, opts *Options) ([]Tool, []Status, error) {
	const neverProbe = 365 * 24 * time.Hour
	cfg = cmp.Or(cfg, &config.Config{})
	once := new(*cfg) // which keeps its source, for the hint to log in
	once.Servers = map[string]config.Server{}
	for name, server := range cfg.Servers {
		server.IdleTimeout, server.MaxLifetime = 0, 0
		server.Retry = config.Retry{FirstRetries: new(0), Retries: new(0), ProbeDelay: neverProbe}
		once.Servers[name] = server
	}
	live := *cmp.Or(opts, &Options{})
	live.ignoreCache = true
	s, err := New(once, &live)
	if err != nil {
		return nil, nil, err
	}
	err = s.WaitReady(ctx)
	tools, statuses := s.Tools(), s.Status()
	for i := range statuses {
		statuses[i].NextAttempt, statuses[i].PID = time.Time{}, 0
	}
	return tools, statuses, errors.Join(err, s.Close(context.WithoutCancel(ctx)))
}
