// Package config turns config files into typed, validated server entries.
//
// [Load] reads mcpkeep's own YAML and the files of other MCP clients. A bad entry fails alone, and
// loading runs nothing. A [Config] is also a plain struct that a program can fill in: the zero value
// of every field means its default. docs/reference/config.md describes each key.
package config

import (
	"fmt"
	"strings"
	"time"
)

// Config is a set of named servers. A copy of a loaded Config keeps its source file.
type Config struct {
	// Servers holds every entry by name, the disabled and the rejected ones included.
	Servers map[string]Server
	// Path and Dialect say which file was loaded, and how it was read.
	Path    string
	Dialect Dialect
	// Warnings lists what was accepted but looks wrong.
	Warnings []Problem

	source *source
}

// Transport says how a server is reached.
type Transport string

// The transports. With none given, a Command means Stdio, and a URL means HTTP with a fallback to SSE.
const (
	Stdio Transport = "stdio"
	HTTP  Transport = "http" // Streamable HTTP
	SSE   Transport = "sse"
	// Custom servers are reached through the host's Options.Transport.
	Custom Transport = "custom"
)

// Instance says whom one running copy of a server serves. The zero value is [Shared], except behind the
// gateway's HTTP endpoint, where it is [PerConversation].
type Instance string

// The kinds of instance.
const (
	Shared          Instance = "shared"       // every caller
	PerUser         Instance = "user"         // the conversations of one user
	PerConversation Instance = "conversation" // one conversation
)

// IsPersonal reports whether callers get running copies of their own.
func (i Instance) IsPersonal() bool { return i == PerUser || i == PerConversation }

// Protocol picks the protocol era. The zero value negotiates.
type Protocol string

// The eras.
const (
	Legacy Protocol = "legacy" // 2025-11-25 and older, with a handshake
	Modern Protocol = "modern" // 2026-07-28, stateless
)

// Server is one entry. It needs a Command, a URL or the Custom transport.
type Server struct {
	// Command is run with Args and without a shell. A bare name is looked up on the child's PATH.
	Command string
	Args    []string
	// Env is added to the few safe variables that a child inherits.
	Env map[string]string
	// EnvHelper has, for a variable, a line of shell that prints its value, which wins over Env and is a secret.
	// Each runs at each dial, as a HeadersHelper does.
	EnvHelper map[string]string
	// Watch restarts the child, or wakes a parked one, when files change that match one of these patterns.
	// They may use *, **, ?, [a-z] and {a,b}, and a relative one starts from Cwd. A folder stands for all that is in it,
	// and ** follows no link to a folder.
	Watch []string
	// Cwd is the child's working directory. Empty means the host's.
	Cwd string
	// AllowShellDownload accepts a shell command whose arguments run a download tool.
	AllowShellDownload bool
	// MalwareCheck asks OSV about the package that npx, uvx or pipx would run.
	MalwareCheck bool
	// MalwareAllow names the packages that the check lets through.
	MalwareAllow []string

	// URL wins over Command. Headers go only to its origin.
	URL     string
	Headers map[string]string
	// HeadersHelper is a line of shell that prints a JSON object of headers, which win over Headers.
	// It runs at each dial, in Cwd, with Env added to the host's environment.
	HeadersHelper  string
	IdentityHeader IdentityHeader
	TLS            TLS
	// OAuth makes the entry sign in, with these settings. With nil it does so only if its server asks.
	OAuth *OAuth
	// NoOAuth keeps an entry with no OAuth from signing in, as it otherwise does when its server asks.
	NoOAuth bool
	// SkipPreflight skips the check for a URL that is only a web page.
	SkipPreflight bool

	Transport Transport
	Protocol  Protocol
	// Disabled entries are never started, and count as neither running nor failed.
	Disabled bool
	// Lazy answers lists from a record in the state directory, and connects on the first call.
	Lazy bool
	// Instance says whom one running copy serves. MaxInstances (32, or 1,000 with a URL) bounds the copies that are
	// callers' own, each of which is stopped after IdleTimeout or, if that is zero, after 30 minutes without a call.
	Instance     Instance
	MaxInstances int
	// Untrusted makes sampling requests and calls need the host's approval. One approval covers a conversation's
	// calls to a tool that the server itself marks read-only.
	Untrusted bool
	// AlwaysAsk makes every call need approval, read-only or not. It implies Untrusted.
	AlwaysAsk bool
	// Roots are the folders, or file:// URIs, that the server is told it may work in. None by default.
	Roots []string

	// Timeout bounds a call (300 s), and ConnectTimeout a dial (60 s). Neither counts a person's time.
	Timeout, ConnectTimeout time.Duration
	// MaxTimeout, if set, lets each progress notice start a call's timeout again, up to this total.
	MaxTimeout time.Duration
	// KeepaliveInterval is 180 s by default, none for stdio, and never less than 5 s.
	KeepaliveInterval time.Duration
	// IdleTimeout and MaxLifetime stop a child, or close a remote session, until the next call. Zero is off.
	IdleTimeout, MaxLifetime time.Duration

	// ParallelCalls is shown on each tool, and lifts stdio's default of one request at a time.
	ParallelCalls bool
	// MaxConcurrentCalls is 1 for stdio without ParallelCalls, and otherwise 64.
	MaxConcurrentCalls int
	// MaxMessageBytes bounds one message, either way (64 MiB).
	MaxMessageBytes int

	Retry       Retry
	Breaker     Breaker
	Tools       Tools
	Sampling    Sampling
	Elicitation Elicitation

	// Secrets are masked in errors, logs and status, besides those found in the fields above.
	// Load puts here the secret-looking values of the variables that it expanded.
	Secrets []string
	// Err is why Load rejected this entry: one [Problem] or several, joined. Such an entry shows in
	// status and is never started, and its other fields may be incomplete.
	Err error
}

// HasHelper reports whether a command supplies some of the entry's credentials, which are then unknown until a dial.
func (s Server) HasHelper() bool { return s.HeadersHelper != "" || len(s.EnvHelper) > 0 }

// TLS holds a remote server's certificate settings. Files are PEM, and are read at each dial.
type TLS struct {
	// Insecure accepts any certificate.
	Insecure bool
	// CAFile replaces the system's roots.
	CAFile string
	// CertFile is the client's certificate. It holds the key too, unless KeyFile is set.
	CertFile, KeyFile string
}

// IdentityHeader tells a remote server who is calling. An entry of the same name in Headers wins.
type IdentityHeader struct {
	Name, Value string
	// FromProfile sends the supervisor's profile name instead of Value.
	FromProfile bool
}

// Retry holds the dial budget. The pointers tell zero from the default.
type Retry struct {
	// FirstRetries (3) are allowed until a dial has succeeded once, and Retries (5) from then on.
	FirstRetries, Retries *int
	// Delay (1 s) doubles up to MaxDelay (60 s).
	Delay, MaxDelay time.Duration
	// ProbeDelay (30 s) doubles up to MaxProbeDelay (300 s).
	ProbeDelay, MaxProbeDelay time.Duration
	// Jitter (0.2) is the share by which a delay may differ either way.
	Jitter *float64
}

// Breaker configures the call breaker.
type Breaker struct {
	Disabled bool
	// Failures (3) in a row open it for Cooldown (60 s).
	Failures int
	Cooldown time.Duration
}

// Tools selects tools by the server's own names. Patterns may use *, ? and [a-z].
type Tools struct {
	// Include, unless nil, offers only what matches. Exclude wins over it.
	Include, Exclude []string
	// RetrySafe tools may be sent again after a call breaks.
	RetrySafe []string
	// Timeouts replaces the server's Timeout for a tool. Its exact name wins, then the longest pattern.
	Timeouts map[string]time.Duration
	// Pin withholds a tool whose definition differs from the one that was accepted.
	Pin bool
	// NoResources and NoPrompts leave out the utility tools.
	NoResources, NoPrompts bool
}

// Sampling limits a server's requests to the host's model.
type Sampling struct {
	Disabled bool
	// Model replaces the server's hint. AllowedModels, unless empty, lists the only ones allowed.
	Model         string
	AllowedModels []string
	// MaxTokens (4096) caps a request, and MaxPerMinute (10) their rate.
	MaxTokens, MaxPerMinute int
	// MaxToolRounds (5) caps rounds of tool use in one conversation. Zero forbids tools.
	MaxToolRounds *int
	// Timeout (30 s) bounds the host's function.
	Timeout time.Duration
	// LogLevel is the level at which each request is logged: debug, info (the default), warning or error.
	LogLevel string
}

// Elicitation limits a server's questions to a person.
type Elicitation struct {
	Disabled bool
	// Timeout (300 s) cancels an unanswered question.
	Timeout time.Duration
}

// Problem is an error or a warning, and its place. It never holds a secret.
type Problem struct {
	File string
	// Line is zero where it is not known.
	Line int
	// Server and Key are empty for a problem with the whole file.
	Server, Key string
	// Message is for people. Its wording may change.
	Message string
}

// Error returns `file:line: server "name": key: message`, less the parts that p lacks.
func (p Problem) Error() string {
	var parts []string
	switch {
	case p.File != "" && p.Line > 0:
		parts = append(parts, fmt.Sprintf("%s:%d", p.File, p.Line))
	case p.File != "":
		parts = append(parts, p.File)
	case p.Line > 0:
		parts = append(parts, fmt.Sprintf("line %d", p.Line))
	}
	if p.Server != "" {
		parts = append(parts, fmt.Sprintf("server %q", p.Server))
	}
	if p.Key != "" {
		parts = append(parts, p.Key)
	}
	return strings.Join(append(parts, p.Message), ": ")
}
