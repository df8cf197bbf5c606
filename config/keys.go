package config

import (
	"cmp"
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// A key is one setting of the native format. The decoder, its suggestions, [Server.Settings] and
// [Schema] all come from this one list.
type key struct {
	name string
	value
	doc string
}

func nativeKeys(s *Server, o *OAuth, auth *authMode) []key {
	remote := s.URL != ""
	keys := []key{
		{"enabled", negatedFlag(&s.Disabled), "False: never started, and reported as disabled."},
		{"command", pathValue(&s.Command), "A stdio server's program. No shell is involved."},
		{"args", listValue(&s.Args, readArgs, "list"), "Its arguments."},
		{"env", mapValue(&s.Env, readEnv), "Variables added to the few that it inherits."},
		{"env_helper", mapValue(&s.EnvHelper, readShell), "For a variable, a line of shell that prints its value, at each dial."},
		{"watch", listValue(&s.Watch, (*entry).paths, "names"), "Restart it when files that match these patterns change."},
		{"cwd", pathValue(&s.Cwd), "Its working directory."},
		{"allow_shell_download", flagValue(&s.AllowShellDownload), "Accept a shell command that runs a download tool."},
		{"malware_check", flagValue(&s.MalwareCheck), "Ask OSV about the package that npx, uvx or pipx would run."},
		{"malware_allow", namesValue(&s.MalwareAllow), "Packages that the check lets through."},
		{"url", textValue(&s.URL), "A remote server's http or https address."},
		{"headers", mapValue(&s.Headers, (*entry).trimmed), "Headers sent to that origin only."},
		{"headers_helper", shellValue(&s.HeadersHelper), "A line of shell that prints more headers, as JSON, at each dial."},
		{"transport", choiceValue(&s.Transport, choice[Transport]{"", "auto"}, choice[Transport]{Stdio, "stdio local"},
			choice[Transport]{HTTP, "http streamable-http streamable_http streamablehttp"}, choice[Transport]{SSE, "sse"},
			choice[Transport]{Custom, "custom"}), "By default a url is tried as Streamable HTTP, then as SSE."},
		{"protocol", choiceValue(&s.Protocol, choice[Protocol]{"", "auto"}, choice[Protocol]{Legacy, "legacy handshake"},
			choice[Protocol]{Modern, "modern stateless 2026-07-28"}), "The protocol era."},
		{"lazy", flagValue(&s.Lazy), "Answer lists from a record, and connect on the first call."},
		{"instance", choiceValue(&s.Instance, choice[Instance]{"", "auto"}, choice[Instance]{Shared, "shared"},
			choice[Instance]{PerUser, "user"}, choice[Instance]{PerConversation, "conversation"}),
			"Whom one running copy of the server serves."},
		{"max_instances", countValue(&s.MaxInstances), "The limit on the running copies that are callers' own."},
		{"trust", trustValue(s), "untrusted: calls need approval; one approval covers a read-only tool. always_ask: all do."},
		{"roots", listValue(&s.Roots, (*entry).roots, "names"), "Folders or file:// URIs that the server may work in."},
		{"timeout", durationValue(&s.Timeout), "The limit on one call."},
		{"max_timeout", durationOrOff(&s.MaxTimeout), "Let progress start a call's timeout again, up to this total."},
		{"connect_timeout", durationValue(&s.ConnectTimeout), "The limit on one dial."},
		{"keepalive_interval", durationOrOff(&s.KeepaliveInterval), "Time without an answer before a keepalive."},
		{"idle_timeout_seconds", shownIf(!remote, durationOrOff(&s.IdleTimeout)), "Stop a stdio server this long after its last call."},
		{"max_lifetime_seconds", shownIf(!remote, durationOrOff(&s.MaxLifetime)), "Stop a stdio server at this age, once it is quiet."},
		{"lifecycle.idle_timeout_seconds", hidden(durationOrOff(&s.IdleTimeout)), "The same as idle_timeout_seconds."},
		{"lifecycle.max_lifetime_seconds", hidden(durationOrOff(&s.MaxLifetime)), "The same as max_lifetime_seconds."},
		{"session.idle_timeout", shownIf(remote, durationOrOff(&s.IdleTimeout)), "Close a remote session this long after its last call."},
		{"session.max_lifetime", shownIf(remote, durationOrOff(&s.MaxLifetime)), "Close a remote session at this age, once it is quiet."},
		{"supports_parallel_tool_calls", flagValue(&s.ParallelCalls), "The server can take several calls at once."},
		{"max_concurrent_calls", countValue(&s.MaxConcurrentCalls), "Requests in flight at once."},
		{"max_message_bytes", countValue(&s.MaxMessageBytes), "The limit on one message."},
		{"skip_preflight", flagValue(&s.SkipPreflight), "Skip the check for a URL that is only a web page."},
		{"strict_redirect_headers", hidden(flagValue(new(bool))), "Accepted, and always in force."},
		{"ssl_verify", verifyValue(&s.TLS), "True, false, or the path of a CA bundle."},
		{"client_cert", certValue(&s.TLS), "A PEM file, or the list [certificate, key]."},
		{"client_key", pathValue(&s.TLS.KeyFile), "The client's key, if it is in a file of its own."},
		{"identity_header.name", textValue(&s.IdentityHeader.Name), "A header that says who is calling."},
		{"identity_header.value_from", choiceValue(&s.IdentityHeader.FromProfile, choice[bool]{false, "static"},
			choice[bool]{true, "profile"}), "Send value, or the supervisor's profile name."},
		{"identity_header.value", textValue(&s.IdentityHeader.Value), "The static value."},

		{"auth", choiceValue(auth, choice[authMode]{authAuto, "auto"}, choice[authMode]{authNone, "none header"},
			choice[authMode]{authOAuth, "oauth"}), "oauth always signs in, none never does, and auto does if the server asks."},
	}
	return slices.Concat(keys, o.keys(), policyKeys(s))
}

func policyKeys(s *Server) []key {
	return []key{
		{"retry.first_retries", optional(&s.Retry.FirstRetries, (*entry).count), "Retries until a dial has succeeded once."},
		{"retry.retries", optional(&s.Retry.Retries, (*entry).count), "Retries from then on."},
		{"retry.delay", durationValue(&s.Retry.Delay), "The first backoff, which doubles."},
		{"retry.max_delay", durationValue(&s.Retry.MaxDelay), "Its cap."},
		{"retry.probe_delay", durationValue(&s.Retry.ProbeDelay), "The wait before a parked server's first probe, which doubles."},
		{"retry.max_probe_delay", durationValue(&s.Retry.MaxProbeDelay), "Its cap."},
		{"retry.jitter", optional(&s.Retry.Jitter, (*entry).number), "The share, from 0 to 1, by which a delay may differ."},
		{"breaker.enabled", negatedFlag(&s.Breaker.Disabled), "False turns the breaker off."},
		{"breaker.failures", countValue(&s.Breaker.Failures), "Failures in a row that open it."},
		{"breaker.cooldown", durationValue(&s.Breaker.Cooldown), "Time until its trial call."},

		{"tools.include", namesValue(&s.Tools.Include), "Offer only these tools."},
		{"tools.exclude", exclusionsValue(&s.Tools.Exclude), "Never offer these."},
		{"tools.retry_safe", namesValue(&s.Tools.RetrySafe), "These may be sent again after a call breaks."},
		{"tools.timeouts", timeoutsValue(&s.Tools.Timeouts), "The limit on a call, by the tool's name or a pattern."},
		{"tools.pin", flagValue(&s.Tools.Pin), "Withhold a tool whose definition differs from the accepted one."},
		{"tools.resources", negatedFlag(&s.Tools.NoResources), "Offer list_resources and read_resource."},
		{"tools.prompts", negatedFlag(&s.Tools.NoPrompts), "Offer list_prompts and get_prompt."},

		{"sampling.enabled", negatedFlag(&s.Sampling.Disabled), "Let the server use the host's model."},
		{"sampling.model", textValue(&s.Sampling.Model), "The model, in place of the server's hint."},
		{"sampling.allowed_models", namesValue(&s.Sampling.AllowedModels), "The only models allowed. Empty allows any."},
		{"sampling.max_tokens_cap", countValue(&s.Sampling.MaxTokens), "The cap on a request's tokens."},
		{"sampling.timeout", durationValue(&s.Sampling.Timeout), "The limit on one request."},
		{"sampling.max_rpm", countValue(&s.Sampling.MaxPerMinute), "Requests in any minute."},
		{"sampling.max_tool_rounds", optional(&s.Sampling.MaxToolRounds, (*entry).count), "Rounds of tool use. 0 forbids tools."},
		{"sampling.log_level", choiceValue(&s.Sampling.LogLevel, choice[string]{"debug", "debug"}, choice[string]{"info", "info"},
			choice[string]{"warning", "warning warn"}, choice[string]{"error", "error"}), "The level at which requests are logged."},
		{"elicitation.enabled", negatedFlag(&s.Elicitation.Disabled), "Let the server ask a person."},
		{"elicitation.timeout", durationValue(&s.Elicitation.Timeout), "The limit on one question."},
	}
}

func hidden(v value) value {
	v.show = func() json.RawMessage { return nil }
	return v
}

func readArgs(e *entry, n *node) ([]string, bool) {
	if n.kind != list {
		e.fail(`must be a list, such as ["-y", "name"], not %s`, n.kind)
		return nil, false
	}
	return e.texts(n)
}

// readEnv keeps whitespace, which may be meant: a PEM key ends in a newline.
func readEnv(e *entry, n *node) (string, bool) {
	if n.get("command") != nil {
		e.fail("must be a single value; to take it from a command, put it under env_helper")
		return "", false
	}
	text, ok := e.text(n)
	if trimmed := strings.TrimSpace(text); trimmed != text && !strings.Contains(trimmed, "\n") {
		e.warn("has whitespace around its value, which is kept")
	}
	return text, ok
}

func shownIf(shown bool, v value) value {
	if shown {
		return v
	}
	return hidden(v)
}

// readShell keeps the text as typed. The shell expands its variables, and never takes a value for code.
func readShell(e *entry, n *node) (string, bool) {
	if n.kind != scalar {
		e.fail("must be one line of shell, not %s", n.kind)
	}
	return strings.TrimSpace(n.text), n.kind == scalar
}

func shellValue(field *string) value {
	return value{into(field, readShell), showUnlessZero(field), "text", nil}
}

// trustValue takes a word that it does not know for untrusted, so that a slip never grants trust.
func trustValue(s *Server) value {
	const full, untrusted, alwaysAsk = "full", "untrusted", "always_ask"
	decode := func(e *entry, n *node) {
		word, ok := e.word(n)
		s.Untrusted = word != full
		s.AlwaysAsk = nearest(word, []string{alwaysAsk}) != ""
		switch {
		case !ok || word == full || word == untrusted || word == alwaysAsk:
		case s.AlwaysAsk:
			e.warn("%s is read as always_ask", quoted(n))
		default:
			e.warn("%s is not full, so the server is untrusted", quoted(n))
		}
	}
	show := func() json.RawMessage {
		switch {
		case s.AlwaysAsk:
			return marshal(alwaysAsk)
		case s.Untrusted:
			return marshal(untrusted)
		}
		return marshal(full)
	}
	return value{decode, show, "", []string{full, untrusted, alwaysAsk}}
}

// roots makes each folder absolute, starting from the file's own.
func (e *entry) roots(n *node) ([]string, bool) {
	var roots []string
	for _, item := range n.elements() {
		e.line = item.line
		root, ok := e.path(cmp.Or(item.get("uri"), item)) // some clients write the protocol's own form
		if root != "" && !isURI(root) && !filepath.IsAbs(root) {
			root = filepath.Join(e.folder(), root)
		}
		if ok {
			roots = append(roots, root)
		}
	}
	return roots, true
}

func timeoutsValue(field *map[string]time.Duration) value {
	decode := func(e *entry, n *node) {
		*field = readMap(e, n, nonZero((*entry).duration))
	}
	show := func() json.RawMessage {
		if len(*field) == 0 {
			return nil
		}
		seconds := map[string]float64{}
		for pattern, timeout := range *field {
			seconds[pattern] = timeout.Seconds()
		}
		return marshal(seconds)
	}
	return value{decode, show, "times", nil}
}

func verifyValue(t *TLS) value {
	return value{func(e *entry, n *node) {
		text, _ := e.path(n)
		if on, isFlag := parseFlag(text); isFlag {
			t.Insecure = !on
		} else {
			t.CAFile = text
		}
	}, func() json.RawMessage {
		if t.CAFile != "" {
			return marshal(t.CAFile)
		}
		return marshal(!t.Insecure)
	}, "text", nil}
}

func certValue(t *TLS) value {
	return value{func(e *entry, n *node) {
		files := n.elements()
		if len(files) == 0 || len(files) > 3 {
			e.fail("must be one file, or the list [certificate, key]")
			return
		}
		if len(files) == 3 {
			e.keepSecret(e.expanded(files[2]))
			e.warn("the password is not used, so an encrypted key will fail; " +
				"make a plain copy with `openssl pkey -in KEY -out COPY`")
		}
		t.CertFile, _ = e.path(files[0])
		if len(files) > 1 {
			t.KeyFile, _ = e.path(files[1])
		}
	}, showUnlessZero(&t.CertFile), "names", nil}
}
