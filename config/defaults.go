package config

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/retry"
)

// WithDefaults returns a deep copy of s in which every default is filled in. Transport stays empty
// for a URL that may fall back to SSE.
func (s Server) WithDefaults() Server {
	s = s.clone()
	if s.URL == "" {
		s.Transport = cmp.Or(s.Transport, Stdio)
	}
	s.Untrusted = s.Untrusted || s.AlwaysAsk
	s.Timeout = cmp.Or(s.Timeout, 300*time.Second)
	s.ConnectTimeout = cmp.Or(s.ConnectTimeout, 60*time.Second)
	if s.Transport != Stdio {
		s.KeepaliveInterval = cmp.Or(s.KeepaliveInterval, timing.KeepaliveInterval)
	} else if !s.ParallelCalls {
		s.MaxConcurrentCalls = cmp.Or(s.MaxConcurrentCalls, 1)
	}
	s.MaxConcurrentCalls = cmp.Or(s.MaxConcurrentCalls, 64)
	if s.URL != "" { // a session costs far less than a child
		s.MaxInstances = cmp.Or(s.MaxInstances, 1000)
	}
	s.MaxInstances = cmp.Or(s.MaxInstances, 32)
	s.MaxMessageBytes = cmp.Or(s.MaxMessageBytes, 64<<20)

	r, policy := &s.Retry, retry.DefaultPolicy()
	r.FirstRetries = cmp.Or(r.FirstRetries, &policy.FirstRetries)
	r.Retries = cmp.Or(r.Retries, &policy.Retries)
	r.Delay = cmp.Or(r.Delay, policy.Delay)
	r.ProbeDelay = cmp.Or(r.ProbeDelay, policy.ProbeDelay)
	r.MaxDelay = cmp.Or(r.MaxDelay, max(policy.MaxDelay, r.Delay))
	r.MaxProbeDelay = cmp.Or(r.MaxProbeDelay, max(policy.MaxProbeDelay, r.ProbeDelay))
	r.Jitter = cmp.Or(r.Jitter, &policy.Jitter)
	s.Breaker.Failures = cmp.Or(s.Breaker.Failures, 3)
	s.Breaker.Cooldown = cmp.Or(s.Breaker.Cooldown, time.Minute)

	m := &s.Sampling
	m.MaxTokens = cmp.Or(m.MaxTokens, 4096)
	m.MaxPerMinute = cmp.Or(m.MaxPerMinute, 10)
	m.MaxToolRounds = cmp.Or(m.MaxToolRounds, new(5))
	m.Timeout = cmp.Or(m.Timeout, 30*time.Second)
	m.LogLevel = cmp.Or(m.LogLevel, "info")
	s.Elicitation.Timeout = cmp.Or(s.Elicitation.Timeout, 300*time.Second)
	if s.OAuth != nil {
		s.OAuth.fillDefaults()
	}
	return s
}

// clone also turns empty collections into nil, so that equal entries compare equal. An empty
// Include or Roots is not the same as none, and stays.
func (s Server) clone() Server {
	for _, list := range []*[]string{
		&s.Args, &s.Watch, &s.MalwareAllow, &s.Secrets, &s.Tools.Exclude, &s.Tools.RetrySafe, &s.Sampling.AllowedModels,
	} {
		*list = append([]string(nil), *list...)
	}
	s.Tools.Include = slices.Clone(s.Tools.Include)
	s.Roots = slices.Clone(s.Roots)
	s.Env, s.Headers, s.Tools.Timeouts = cloneMap(s.Env), cloneMap(s.Headers), cloneMap(s.Tools.Timeouts)
	s.EnvHelper = cloneMap(s.EnvHelper)
	s.OAuth, s.Retry.Jitter = clonePointer(s.OAuth), clonePointer(s.Retry.Jitter)
	for _, count := range []**int{&s.Retry.FirstRetries, &s.Retry.Retries, &s.Sampling.MaxToolRounds} {
		*count = clonePointer(*count)
	}
	return s
}

func cloneMap[V any](m map[string]V) map[string]V {
	if len(m) == 0 {
		return nil
	}
	return maps.Clone(m)
}

func clonePointer[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}
