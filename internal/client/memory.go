package client

import (
	"sync/atomic"
	"time"
)

// deathsToDoubt is how many deaths on the probe in a row show that a modern server has been replaced.
const deathsToDoubt = 3

// Memory is what has been learnt about one server. It outlives the server's connections.
// The zero value knows nothing.
type Memory struct {
	// era belongs to the handshake under way, whose table's effects alone change it.
	era era

	// pingless is set for a server that refuses or ignores ping, but lists its tools.
	pingless atomic.Bool
	// toolless is set for one that declares no tools, and took it badly when it was asked for them.
	toolless atomic.Bool
}

// LegacyUntil is until when the server is spared server/discover, or zero. It is worth keeping across processes,
// since finding it out takes seconds, or a child's life. No handshake may be under way.
func (m *Memory) LegacyUntil() time.Time { return m.era.legacyUntil }

// Recall takes what another process has found out, unless this one knows better.
func (m *Memory) Recall(legacyUntil time.Time) {
	if m.era == (era{}) {
		m.era.legacyUntil = legacyUntil
	}
}

type era struct {
	modern      bool
	deaths      int // on the probe, since it last answered one
	legacyUntil time.Time
	suspected   bool
	overSSE     bool
}
