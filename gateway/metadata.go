package gateway

import (
	"bytes"
	"encoding/json"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// modernMetaKeys say in each modern request what a legacy client says once, in its handshake.
var modernMetaKeys = []string{
	mcp.MetaKeyProtocolVersion, mcp.MetaKeyClientInfo, mcp.MetaKeyClientCapabilities, mcp.MetaKeyLogLevel,
}

// metadata is a message's _meta, and all that follows from it. It is immutable.
type metadata struct {
	object
	raw               json.RawMessage
	version, logLevel string
	progressToken     json.RawMessage
	// takesQuestions is set if a modern client has declared that it can be asked something.
	takesQuestions bool
	// forServer lacks the progress token, which could be another client's too: the supervisor sends one of
	// its own. forLegacyServer lacks the modern era's keys as well.
	forServer, forLegacyServer json.RawMessage
}

var noMetadata = &metadata{}

func readMetadata(raw json.RawMessage) *metadata {
	m := &metadata{object: objectOf(raw), raw: raw, forServer: raw}
	m.version, m.logLevel = m.text(mcp.MetaKeyProtocolVersion), m.text(mcp.MetaKeyLogLevel)
	if m.has("progressToken") {
		m.progressToken, m.forServer = m.object["progressToken"], m.encode(member{key: "progressToken"})
	}
	if m.version == "" { // the rest is only for a modern client's requests
		return m
	}
	m.takesQuestions = takesQuestions(m.object[mcp.MetaKeyClientCapabilities])
	passed := m.with("progressToken", nil)
	for _, key := range modernMetaKeys {
		delete(passed, key)
	}
	m.forLegacyServer = passed.encode()
	return m
}

// A metadataCache holds the latest, since a modern client sends the same with each request.
// The zero value is ready to use, and is safe for concurrent use.
type metadataCache struct{ latest atomic.Pointer[metadata] }

func (c *metadataCache) read(raw json.RawMessage) *metadata {
	const largestKept = 4 << 10
	latest := c.latest.Load()
	switch {
	case len(raw) == 0:
		return noMetadata
	case len(raw) > largestKept:
		return readMetadata(raw)
	case latest != nil && bytes.Equal(latest.raw, raw):
		return latest
	}
	latest = readMetadata(bytes.Clone(raw)) // or it would keep all of a large message
	c.latest.Store(latest)
	return latest
}
