package config

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/filewatch"
	"github.com/mcpkeep/mcpkeep/internal/base/glob"
	"github.com/mcpkeep/mcpkeep/internal/base/lazy"
)

// Validate returns s.Err if it is set, and otherwise every [Problem] with s, joined.
// It reads no file and runs nothing.
func (s Server) Validate() error {
	if s.Err != nil {
		return s.Err
	}
	var errs []error
	s.check(func(key, message string) { errs = append(errs, Problem{Key: key, Message: message}) })
	return errors.Join(errs...)
}

type report func(key, message string)

func (s Server) check(fail report) {
	switch {
	case !slices.Contains([]Transport{"", Stdio, HTTP, SSE, Custom}, s.Transport):
		fail("transport", fmt.Sprintf("%q is not a transport", s.Transport))
	case s.Transport == Custom:
	case s.URL != "":
		s.checkRemote(fail)
	case s.Transport == HTTP || s.Transport == SSE:
		fail("transport", fmt.Sprintf("%s needs a url", s.Transport))
	case s.Command == "":
		fail("", "needs a command or a url")
	default:
		s.checkProcess(fail)
	}
	if s.OAuth != nil && s.URL == "" {
		fail("auth", "oauth needs a url")
	}
	if !slices.Contains([]Protocol{"", Legacy, Modern}, s.Protocol) {
		fail("protocol", fmt.Sprintf("%q is not legacy or modern", s.Protocol))
	}
	if !slices.Contains([]Instance{"", Shared, PerUser, PerConversation}, s.Instance) {
		fail("instance", fmt.Sprintf("%q is not shared, user or conversation", s.Instance))
	}
	for _, patterns := range []struct {
		key  string
		list []string
	}{
		{"tools.include", s.Tools.Include}, {"tools.exclude", s.Tools.Exclude}, {"tools.retry_safe", s.Tools.RetrySafe},
		{"tools.timeouts", slices.Sorted(maps.Keys(s.Tools.Timeouts))},
	} {
		if i := slices.IndexFunc(patterns.list, func(p string) bool { return !glob.Valid(p) }); i >= 0 {
			fail(patterns.key, fmt.Sprintf("%q is not a valid pattern", patterns.list[i]))
		}
	}
	if slices.ContainsFunc(s.Roots, func(root string) bool { return !isRoot(root) }) {
		fail("roots", "each must be a folder or a file:// URI")
	}
	s.WithDefaults().checkRanges(fail)
}

func isURI(text string) bool { return strings.Contains(text, "://") }

func isRoot(root string) bool {
	if !isURI(root) {
		return root != "" && !strings.ContainsRune(root, 0)
	}
	u, err := url.Parse(root)
	return err == nil && u.Scheme == "file" && u.Path != ""
}

const downloaders = "curl|wget|nc|ncat|netcat|socat|iwr|irm|invoke-webrequest|invoke-restmethod"

var (
	shell        = lazy.Regexp(`(?i)(?:^|[\\/])(?:(?:ba|da|z|k|c|tc|fi|a)?sh|cmd|powershell|pwsh|busybox)(?:\.exe)?$`)
	wrapper      = lazy.Regexp(`(?i)(?:^|[\\/])(?:env|sudo|nohup|wsl)(?:\.exe)?$`)
	download     = lazy.Regexp(`(?i)(?:^|[^\w.-])(` + downloaders + `)(?:\.exe)?(?:$|[^\w./-])|(/dev/(?:tcp|udp))/`)
	pipedToShell = lazy.Regexp(`(?i)\|\s*(?:sudo\s+)?(?:\S*/)?(?:(?:ba|da|z|k)?sh|iex)\b`)
	headerName   = lazy.Regexp("^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")
)

// downloadTool returns the first download tool that a line of shell names, if any.
func downloadTool(line string) string {
	found := download().FindStringSubmatch(line)
	if found == nil {
		return ""
	}
	return found[1] + found[2]
}

func (s Server) checkProcess(fail report) {
	wrapsShell := wrapper().MatchString(s.Command) && slices.ContainsFunc(s.Args, shell().MatchString)
	runsShell := shell().MatchString(s.Command) || wrapsShell
	tool := downloadTool(strings.Join(s.Args, " "))
	if runsShell && tool != "" && !s.AllowShellDownload {
		fail("args", fmt.Sprintf(
			"refused: a shell that runs %s can fetch and run anything; set allow_shell_download if you trust it", tool))
	}
	if strings.ContainsRune(s.Command+s.Cwd+strings.Join(s.Args, ""), 0) {
		fail("command", "the command, its arguments or its cwd hold a NUL character")
	}
	for _, name := range slices.Sorted(maps.Keys(s.Env)) {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.ContainsRune(s.Env[name], 0) {
			fail("env", "a variable's name is empty or holds =, or its value holds a NUL character")
		}
	}
	if len(s.EnvHelper) > maxEnvHelpers {
		fail("env_helper", fmt.Sprintf("has %d variables, and the limit is %d", len(s.EnvHelper), maxEnvHelpers))
	}
	for _, name := range slices.Sorted(maps.Keys(s.EnvHelper)) {
		switch line := s.EnvHelper[name]; {
		case name == "" || strings.ContainsAny(name, "=\x00"):
			fail("env_helper", "a variable's name is empty or holds =")
		case line == "" || strings.ContainsRune(line, 0):
			fail("env_helper."+name, "the line is empty, or holds a NUL character")
		default:
			s.checkHelper("env_helper."+name, line, fail)
		}
	}
	if err := filewatch.Validate(s.Watch); err != nil {
		fail("watch", err.Error())
	}
}

const maxEnvHelpers = 32

// checkHelper refuses only a helper that runs what it fetches, since one may well fetch a token.
func (s Server) checkHelper(key, line string, fail report) {
	if tool := downloadTool(line); pipedToShell().MatchString(line) && tool != "" && !s.AllowShellDownload {
		fail(key, fmt.Sprintf("refused: it runs what %s fetches; set allow_shell_download if you trust it", tool))
	}
}

func (s Server) checkRemote(fail report) {
	if !isWebURL(s.URL) {
		fail("url", "must be an http or https address with a host, such as https://example.com/mcp")
	}
	if s.Transport == Stdio {
		fail("transport", "stdio needs a command, not a url")
	}
	if s.Transport == SSE && s.Protocol == Modern {
		fail("protocol", "2026-07-28 has no SSE transport")
	}
	seen := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(s.Headers)) {
		checkHeader("headers", name, s.Headers[name], fail)
		if seen[strings.ToLower(name)] {
			fail("headers."+name, "given twice; header names ignore case")
		}
		seen[strings.ToLower(name)] = true
	}
	if h := s.IdentityHeader; h != (IdentityHeader{}) {
		checkHeader("identity_header", h.Name, h.Value, fail)
		if h.Value == "" && !h.FromProfile {
			fail("identity_header", "needs a value, or value_from: profile")
		}
	}
	s.checkHelper("headers_helper", s.HeadersHelper, fail)
	if s.TLS.KeyFile != "" && s.TLS.CertFile == "" {
		fail("client_key", "needs client_cert")
	}
	if s.OAuth != nil {
		s.OAuth.check(fail)
	}
}

func isWebURL(raw string) bool {
	u, err := url.Parse(raw)
	if err != nil || u.Hostname() == "" || (u.Scheme != "http" && u.Scheme != "https") {
		return false
	}
	_, err = strconv.ParseUint(u.Port(), 10, 16)
	return u.Port() == "" || err == nil
}

func checkHeader(key, name, value string, fail report) {
	if !headerName().MatchString(name) {
		fail(key, "a header's name is empty, or holds a space, a colon or another character that names cannot")
	} else if strings.ContainsFunc(value, func(r rune) bool { return r < ' ' && r != '\t' || r == 0x7f }) {
		fail(key+"."+name, "the value holds a line break or another control character")
	}
}

const longestTime = 366 * 24 * time.Hour

func (s Server) checkRanges(fail report) {
	const shortest = time.Millisecond
	within(fail, "timeout", s.Timeout, shortest, longestTime)
	if s.MaxTimeout != 0 {
		within(fail, "max_timeout", s.MaxTimeout, s.Timeout, longestTime)
	}
	for _, pattern := range slices.Sorted(maps.Keys(s.Tools.Timeouts)) {
		within(fail, "tools.timeouts."+pattern, s.Tools.Timeouts[pattern], shortest, longestTime)
	}
	within(fail, "connect_timeout", s.ConnectTimeout, shortest, longestTime)
	within(fail, "keepalive_interval", s.KeepaliveInterval, 0, longestTime)
	within(fail, "idle_timeout_seconds", s.IdleTimeout, 0, longestTime)
	within(fail, "max_lifetime_seconds", s.MaxLifetime, 0, longestTime)
	within(fail, "max_concurrent_calls", s.MaxConcurrentCalls, 1, 10_000)
	within(fail, "max_instances", s.MaxInstances, 1, 1_000_000)
	within(fail, "max_message_bytes", s.MaxMessageBytes, 1<<10, 1<<30)
	within(fail, "retry.first_retries", *s.Retry.FirstRetries, 0, 10_000)
	within(fail, "retry.retries", *s.Retry.Retries, 0, 10_000)
	within(fail, "retry.delay", s.Retry.Delay, shortest, longestTime)
	within(fail, "retry.max_delay", s.Retry.MaxDelay, shortest, longestTime)
	within(fail, "retry.probe_delay", s.Retry.ProbeDelay, shortest, longestTime)
	within(fail, "retry.max_probe_delay", s.Retry.MaxProbeDelay, shortest, longestTime)
	within(fail, "retry.jitter", *s.Retry.Jitter, 0, 1)
	within(fail, "breaker.failures", s.Breaker.Failures, 1, 1_000_000)
	within(fail, "breaker.cooldown", s.Breaker.Cooldown, shortest, longestTime)
	within(fail, "sampling.max_tokens_cap", s.Sampling.MaxTokens, 1, 100_000_000)
	within(fail, "sampling.max_rpm", s.Sampling.MaxPerMinute, 1, 100_000)
	within(fail, "sampling.max_tool_rounds", *s.Sampling.MaxToolRounds, 0, 10_000)
	within(fail, "sampling.timeout", s.Sampling.Timeout, shortest, longestTime)
	within(fail, "elicitation.timeout", s.Elicitation.Timeout, shortest, longestTime)
}

func within[N ~int | ~int64 | ~float64](fail report, key string, value, low, high N) {
	if ok := value >= low && value <= high; !ok {
		fail(key, fmt.Sprintf("%v is outside the range from %v to %v", value, low, high))
	}
}
