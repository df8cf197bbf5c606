package transport

import (
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

const (
	// burstGap is the most time between two responses that shows a host calling in a loop.
	burstGap = time.Millisecond
	// loanLength is how long the senders may do the reading. It is also the longest that one can then miss
	// the end of its context, and that a message can lie unread when the burst is over.
	loanLength = 10 * time.Millisecond
)

// A childPipe is the reading end of a child's stdout.
type childPipe struct {
	interruptibleReader
	// tryRead returns os.ErrDeadlineExceeded rather than wait. It is how Read reads while noWait is set.
	tryRead func([]byte) (int, error)
	noWait  bool
}

type interruptibleReader interface {
	io.Reader
	SetReadDeadline(time.Time) error
}

func (p *childPipe) Read(into []byte) (int, error) {
	if p.noWait {
		return p.tryRead(into)
	}
	return p.interruptibleReader.Read(into)
}

// A stdoutReader reads a child's stdout, on the transport's goroutine or on a sender's.
//
// Waking a sender with its response takes about as long as all the rest of a small call. So during a burst of
// calls that do not overlap, the goroutine lends the stream out, and each sender reads its own response.
//
// Whoever holds turn owns the fields below it, and the goroutine holds it except during a loan. A loan ends
// at the pipe's read deadline, which also stops a sender's read. It ends sooner on a recall, which comes
// from any sender that is left to wait.
type stdoutReader struct {
	sink   Sink
	recall chan struct{}

	turn         sync.Mutex
	pipe         *childPipe
	stream       *jsonrpc.Stream
	lastResponse time.Time
	inBurst      bool
}

func newStdoutReader(pipe *childPipe, limit int, sink Sink) *stdoutReader {
	r := &stdoutReader{pipe: pipe, sink: sink, recall: make(chan struct{}, 1)}
	r.stream = jsonrpc.NewStream(pipe, limit, r.receive, sink.Noise)
	r.turn.Lock() // for readToEnd
	return r
}

func (r *stdoutReader) receive(m jsonrpc.Message) {
	if m.IsResponse() {
		now := time.Now()
		r.inBurst = now.Sub(r.lastResponse) < burstGap
		r.lastResponse = now
	}
	r.sink.Receive(m, 0)
}

// readToEnd is the goroutine's work. It returns why the stream has ended, and keeps the turn for good.
func (r *stdoutReader) readToEnd() error {
	for {
		r.inBurst = false
		if err := r.stream.ReadLine(); err != nil {
			return err
		}
		if r.inBurst {
			r.lend()
		}
	}
}

func (r *stdoutReader) lend() {
	select {
	case <-r.recall: // its sender has had its response by now, or is seen below to await one
	default:
	}
	if r.sink.Awaits() {
		return
	}
	if err := r.pipe.SetReadDeadline(time.Now().Add(loanLength)); err != nil {
		return // Windows pipes have no deadlines
	}
	r.turn.Unlock()
	timing.Await(r.recall, loanLength)
	r.turn.Lock()
	_ = r.pipe.SetReadDeadline(time.Time{}) // if the pipe has been closed, the next read says so
}

// CatchUp implements Lender.
func (r *stdoutReader) CatchUp() {
	if !r.turn.TryLock() {
		return // someone is reading
	}
	defer r.turn.Unlock()
	r.pipe.noWait = true
	r.readUntil(func() bool { return false })
	r.pipe.noWait = false
}

// ReadUntil implements Lender.
func (r *stdoutReader) ReadUntil(answered *atomic.Bool) {
	if r.turn.TryLock() {
		r.readUntil(answered.Load)
		r.turn.Unlock()
	}
	if answered.Load() {
		return
	}
	select {
	case r.recall <- struct{}{}:
	default:
	}
}

// readUntil is a sender's reading. It has no use for an error: a deadline passes, and any other is the
// stream's end, which the goroutine's next read returns too.
func (r *stdoutReader) readUntil(isDone func() bool) {
	for !isDone() {
		if err := r.stream.ReadLine(); err != nil {
			return
		}
	}
}
