package transport

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// A rig is a stdoutReader, with the test as both its child and its sink.
type rig struct {
	Sink
	t      *testing.T
	reader *stdoutReader
	child  net.Conn
	ended  chan error
	// written is what tryRead finds.
	written strings.Reader

	awaits, answered atomic.Bool
	mu               sync.Mutex
	heard            []int64
}

func (b *rig) Noise()       { b.t.Error("a line was garbled") }
func (b *rig) Awaits() bool { return b.awaits.Load() }

func (b *rig) Receive(m jsonrpc.Message, _ int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.heard = append(b.heard, m.Number)
	b.answered.Store(true)
}

// onRig runs a test in a bubble, after one response.
func onRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		ours, theirs := net.Pipe()
		b := &rig{t: t, child: theirs, ended: make(chan error, 1)}
		b.reader = newStdoutReader(&childPipe{interruptibleReader: ours, tryRead: b.tryRead}, 1000, b)
		go func() { b.ended <- b.reader.readToEnd() }()
		b.respond(1)
		test(b)
		_ = theirs.Close()
		if err := <-b.ended; !errors.Is(err, io.EOF) {
			t.Errorf("the stream ended with %v", err)
		}
	})
}

func (b *rig) tryRead(into []byte) (int, error) {
	if b.written.Len() == 0 {
		return 0, os.ErrDeadlineExceeded
	}
	return b.written.Read(into)
}

func (b *rig) write(text string) {
	go func() { _, _ = io.WriteString(b.child, text) }()
	synctest.Wait()
}

func (b *rig) respond(id int) {
	b.write(fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"result":{}}`+"\n", id))
}

// read is a sender's turn.
func (b *rig) read() {
	b.answered.Store(false)
	b.reader.ReadUntil(&b.answered)
}

func (b *rig) hasHeard(ids ...int64) {
	b.t.Helper()
	synctest.Wait()
	b.mu.Lock()
	defer b.mu.Unlock()
	if !slices.Equal(b.heard, ids) {
		b.t.Errorf("heard %v, want %v", b.heard, ids)
	}
}

func TestInABurstASenderReadsItsOwnResponse(t *testing.T) {
	onRig(t, func(b *rig) {
		b.respond(2)
		b.respond(3)
		b.hasHeard(1, 2)
		b.read()
		b.hasHeard(1, 2, 3)
	})
}

func TestCatchingUpReadsWhatHasComeAndWaitsForNothing(t *testing.T) {
	onRig(t, func(b *rig) {
		b.respond(2)
		b.written.Reset(`{"jsonrpc":"2.0","id":3,"result":{}}` + "\n" + `{"jsonrpc":"2.0","id":4,`)
		start := time.Now()
		b.reader.CatchUp()
		b.hasHeard(1, 2, 3)
		if waited := time.Since(start); waited > 0 {
			b.t.Errorf("it waited for %s", waited)
		}
		b.write(`"result":{}}` + "\n")
		b.read()
		b.hasHeard(1, 2, 3, 4)
	})
}

func TestWhatComesAfterABurstIsReadWhenTheLoanEnds(t *testing.T) {
	onRig(t, func(b *rig) {
		b.respond(2)
		b.respond(3)
		time.Sleep(loanLength)
		b.hasHeard(1, 2, 3)
	})
}

func TestNothingIsLentBetweenSlowCallsOrWhileASenderWaits(t *testing.T) {
	onRig(t, func(b *rig) {
		time.Sleep(burstGap)
		b.respond(2)
		b.awaits.Store(true)
		b.respond(3)
		b.respond(4)
		b.hasHeard(1, 2, 3, 4)
	})
}

func TestASlowResponseIsFinishedByTheGoroutine(t *testing.T) {
	onRig(t, func(b *rig) {
		b.respond(2)
		b.write(`{"jsonrpc":"2.0","id":3,`)
		go b.read()
		time.Sleep(loanLength)
		b.write(`"result":{}}` + "\n")
		b.hasHeard(1, 2, 3)
	})
}

func TestASenderThatFindsTheTurnTakenEndsTheLoan(t *testing.T) {
	onRig(t, func(b *rig) {
		b.respond(2)
		b.reader.turn.Lock()
		b.reader.ReadUntil(new(atomic.Bool))
		b.reader.turn.Unlock()
		b.respond(3)
		b.hasHeard(1, 2, 3)
	})
}

func TestAnEndThatASenderFindsIsReportedAtOnce(t *testing.T) {
	onRig(t, func(b *rig) {
		b.respond(2)
		_ = b.child.Close()
		b.read()
		synctest.Wait()
		if len(b.ended) == 0 {
			b.t.Error("the goroutine has not noticed")
		}
	})
}
