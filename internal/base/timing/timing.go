// Package timing holds every fixed wait, so that tests with real processes can shorten them. It also has
// the ways to wait: on a channel, and under a deadline whose clock stops while a person is being asked.
package timing

import "time"

const (
	// KeepaliveInterval is the default one, and how long a stdio child with none must live to count as proven.
	KeepaliveInterval = 180 * time.Second
	// KeepaliveFloor is the shortest that a config can ask for.
	KeepaliveFloor = 5 * time.Second
	// MaxRetryAfter caps the delay that a server can ask for.
	MaxRetryAfter = 10 * time.Minute
)

// Waits are the waits that no config key changes.
type Waits struct {
	MinRedial      time.Duration // from the start of a dial to a free redial
	AuthGrace      time.Duration // before the redial that follows an auth error
	Connection     time.Duration // a call's wait for a connection, while no dial is under way
	Keepalive      time.Duration // one keepalive, its confirmation included
	KeepaliveFloor time.Duration // the shortest keepalive interval
	Doubt          time.Duration // between two doubts on one connection
	LearnFate      time.Duration // for an HTTP call whose connection was dropped
	Drain          time.Duration // for the calls of a changed or removed entry
	Close          time.Duration // for Close, whatever its context says
	Discover       time.Duration // for an answer to server/discover
	Optional       time.Duration // for a step that a dial can do without: roots, undeclared tools, an old subscription
	LateDiscover   time.Duration // for that answer once initialize has been answered
	EraMemory      time.Duration // how long a server is remembered as old
	Preflight      time.Duration // for the GET that tells a web page from a broken server
	MalwareCheck   time.Duration
	FirstDialLock  time.Duration // for another process's first dial
	StdinGrace     time.Duration // from closing stdin to SIGTERM
	TermGrace      time.Duration // from SIGTERM to SIGKILL
	KillGrace      time.Duration // for a killed group to go
	PipeDrain      time.Duration // for the last output of a child that has exited
	Goodbye        time.Duration // for the DELETE that ends an HTTP session
	StreamOpen     time.Duration // for an error's body, and a dial's wait for a subscription to be acknowledged
	StreamHead     time.Duration // a dial's wait for the notification stream's headers
	StreamBlock    time.Duration // before a slow request makes that stream suspect, and for each step of its test
	StreamRetry    time.Duration // before reopening it; doubles up to StreamRetryMax
	StreamRetryMax time.Duration
	Notice         time.Duration // for a notification or a reply to be taken, over HTTP
	IdleConnection time.Duration // before an unused HTTP connection is closed
	StaleSocket    time.Duration // before an idle HTTP/1 socket is not used again; gunicorn closes one at 2 s, Node at 5 s
	Silence        time.Duration // before a call that has heard nothing has its connection checked
	Distrust       time.Duration // after a restart for stalling, in which only a call's result is proof
	Retraction     time.Duration // for a proper reply to follow one that was only probably meant
	HostGrace      time.Duration // for a function of the host's to return, once its context has ended
	TaskPoll       time.Duration // between two polls of a task that names no interval
	Relist         time.Duration // between two tool listings
	ListRetry      time.Duration // after a listing that failed; doubles
	AnnouncedTool  time.Duration // for a tool to be listed, after its server has announced a change
	RefreshRetry   time.Duration // after a refresh that failed, while the old token still works
	TokenRequest   time.Duration // one request to an authorization server
	LoginPoll      time.Duration // between looks at the token store, while parked for want of a login
}

// Default returns the documented waits.
func Default() *Waits {
	const ms, s = time.Millisecond, time.Second
	return &Waits{
		MinRedial: s, AuthGrace: s, Connection: 15 * s, Keepalive: 30 * s, KeepaliveFloor: KeepaliveFloor, Doubt: 5 * s,
		LearnFate: 5 * s, Drain: 30 * s, Close: 10 * s,
		Discover: 4 * s, LateDiscover: 200 * ms, EraMemory: 24 * time.Hour,
		Preflight: 4500 * ms, MalwareCheck: 10 * s, FirstDialLock: 20 * s,
		StdinGrace: s, TermGrace: 2 * s, KillGrace: 3 * s, PipeDrain: 200 * ms,
		Goodbye: 2 * s, StreamOpen: s, StreamRetry: s, StreamRetryMax: time.Minute, Notice: 30 * s,
		StreamHead: 100 * ms, StreamBlock: 2 * s, Silence: 30 * s, Distrust: time.Hour, Retraction: 250 * ms,
		HostGrace: 15 * s, TaskPoll: s, Optional: 4 * s, ListRetry: 5 * s, AnnouncedTool: 3 * s, RefreshRetry: 5 * s,
		IdleConnection: 30 * s, StaleSocket: 1500 * ms, Relist: 1500 * ms, TokenRequest: 20 * s, LoginPoll: s,
	}
}
