package jsonrpc

import "sync/atomic"

// Deviations is a set of ways in which a server has departed from the protocol, and been put up with.
// docs/reference/tolerated.md has a row for each.
type Deviations uint32

// The deviations of the envelope, of the handshake, and of the result.
const (
	TextID Deviations = 1 << iota
	NoVersion
	NullError
	Batched
	TextBeside
	LengthHeader
	ManyLines
	ErrorWithoutID
	CancelledByServer
	NoContentType
	ReplyElsewhere
	InsecureRedirect
	ForeignEndpoint
	PrefixedEndpoint
	StreamBlocks

	ProbeUnanswered
	ProbeUnauthorized
	OddVersion
	VersionRefused
	CapabilitiesRefused
	OddCapabilities
	UndeclaredTools
	InitializedRefused
	PingUnanswered

	OddToolList
	OddContent
	OddResult

	endOfDeviations
)

var descriptions = map[Deviations]string{
	TextID:              "a reply's id is text, where the request's was a number",
	NoVersion:           `a message lacks "jsonrpc":"2.0"`,
	NullError:           `a result comes with an empty error, such as "error":null`,
	Batched:             "messages come in an array",
	TextBeside:          "other output shares a line with a message",
	LengthHeader:        "messages have a Content-Length header",
	ManyLines:           "a reply on stdout is spread over several lines",
	ErrorWithoutID:      "an error does not say which request it is for",
	CancelledByServer:   "it cancels a request that it should answer",
	NoContentType:       "an HTTP reply has the wrong Content-Type or Content-Encoding",
	ReplyElsewhere:      "a reply comes on another stream than its transport has for it",
	InsecureRedirect:    "it redirects from https to http",
	ForeignEndpoint:     "its SSE endpoint is on another origin",
	PrefixedEndpoint:    "its SSE endpoint lacks the prefix of the proxy before it",
	StreamBlocks:        "it answers no request while the notification stream is open",
	ProbeUnanswered:     "it ignores server/discover, or exits on it",
	ProbeUnauthorized:   "it answers server/discover with 401, though it accepts the credentials",
	OddVersion:          "it names a protocol version that was never published",
	VersionRefused:      "it refuses a protocol version, where it should name its own",
	CapabilitiesRefused: "it refuses a client's capability that it does not know, where it should ignore it",
	OddCapabilities:     "a capability is not an object",
	UndeclaredTools:     "it has tools, and does not declare them",
	InitializedRefused:  "it refuses notifications/initialized",
	PingUnanswered:      "it refuses or ignores ping",
	OddToolList:         "a tool's definition has a part of the wrong shape",
	OddContent:          "a content block is of an unknown type or the wrong shape",
	OddResult:           "a tool's result is not in the protocol's shape",
}

// Describe returns a phrase for each deviation in the set.
func (d Deviations) Describe() (phrases []string) {
	for one := Deviations(1); one < endOfDeviations; one <<= 1 {
		if d&one != 0 {
			phrases = append(phrases, descriptions[one])
		}
	}
	return phrases
}

// Tolerated gathers one server's deviations. It is safe for concurrent use, and its zero value is ready.
type Tolerated struct{ set atomic.Uint32 }

// Add notes some deviations, or none.
func (t *Tolerated) Add(d Deviations) {
	if t.All()&d != d {
		t.set.Or(uint32(d))
	}
}

// All returns those noted so far.
func (t *Tolerated) All() Deviations { return Deviations(t.set.Load()) }
