package dial

import (
	"bytes"
	"regexp"
	"sync"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/child/stderrlog"
	"github.com/mcpkeep/mcpkeep/internal/client"
)

// A probeFilter keeps a child's complaint about our own probe out of the tail of its stderr, where it
// would push out whatever is really wrong. Python's SDK prints pages of it. The log file keeps it all.
//
// The child's stderr is written on one goroutine, and the handshake runs on another. mu guards the rest.
type probeFilter struct {
	log *stderrlog.Log

	mu        sync.Mutex
	watching  bool
	endAside  func(keep bool) // nil unless a complaint has begun
	lastWrite time.Time
}

// complaint is narrow, since a child's own start-up errors come during the probe too.
var complaint = regexp.MustCompile(`(?i)validate\s+request|ClientRequest|server/discover`)

func (f *probeFilter) Write(data []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	rest := data
	if f.watching {
		f.lastWrite = time.Now()
	}
	if f.watching && f.endAside == nil {
		if found := complaint.FindIndex(data); found != nil {
			lineStart := bytes.LastIndexByte(data[:found[0]], '\n') + 1
			_, _ = f.log.Write(data[:lineStart]) // it never fails
			rest, f.endAside = data[lineStart:], f.log.Aside()
		}
	}
	_, _ = f.log.Write(rest)
	return len(data), nil
}

// probing watches for a complaint until over is called. If the child died instead, what it said stays.
func (f *probeFilter) probing() (over func(outcome client.ProbeOutcome)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.watching = true
	return func(outcome client.ProbeOutcome) {
		if outcome == client.ProbeCalledInvalid || outcome == client.ProbeDeclined && f.complained() {
			f.awaitQuiet()
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.endAside != nil {
			f.endAside(outcome == client.ProbeOther)
		}
		f.watching, f.endAside = false, nil
	}
}

func (f *probeFilter) complained() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.endAside != nil
}

// awaitQuiet lets stderr catch up with stdout, which is another pipe.
func (f *probeFilter) awaitQuiet() {
	const gap, mostGaps = 20 * time.Millisecond, 10
	for range mostGaps {
		time.Sleep(gap)
		f.mu.Lock()
		isQuiet := time.Since(f.lastWrite) >= gap
		f.mu.Unlock()
		if isQuiet {
			return
		}
	}
}
