package gateway

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
)

// partingWait is how long the requests under way may take, once the input has ended.
const partingWait = 10 * time.Second

// ServeStdio serves one client, which has the servers to itself, with a message on each line. It returns
// nil when in ends, when ctx does, or when the gateway closes. It is called at most once.
//
// A read or write that is blocked when it returns is left behind, until the caller closes that stream.
func (g *Gateway) ServeStdio(ctx context.Context, in io.Reader, out io.Writer) error {
	s := &stdio{out: out, failed: make(chan error, 1), workers: newWorkers()}
	s.client = newClient(g.life, g, s.write)
	s.client.isSole, s.client.leaving = true, make(chan struct{})
	defer s.client.end()
	finished := make(chan error, 1)
	go func() {
		err := s.read(in)
		close(s.client.leaving)
		giveUp := time.AfterFunc(partingWait, s.client.end)
		defer giveUp.Stop()
		_ = s.workers.stop(context.Background()) // it fails only when its context ends
		finished <- err
	}()
	select {
	case err := <-finished:
		return err
	case err := <-s.failed:
		return fmt.Errorf("writing to the client: %w", err)
	case <-ctx.Done():
	case <-s.client.life.Done():
	}
	return nil
}

// stdio has one goroutine that reads, and a worker for each request under way. Each writes its own
// messages, under writing, so a client that does not read holds up only itself.
type stdio struct {
	client *client
	// workers are not the gateway's, since Close does not wait for a client to read its responses.
	workers *workers

	writing sync.Mutex
	out     io.Writer
	failed  chan error
}

func (s *stdio) write(line []byte) {
	s.writing.Lock()
	defer s.writing.Unlock()
	if _, err := s.out.Write(append(line, '\n')); err != nil && len(s.failed) == 0 {
		s.failed <- err
	}
}

func (s *stdio) read(in io.Reader) error {
	const pipeBytes = 64 << 10
	lines := lineReader{source: bufio.NewReaderSize(in, pipeBytes)}
	for s.client.life.Err() == nil {
		line, err := lines.next()
		switch {
		case errors.Is(err, errTooLarge):
			s.write(encodeResponse(nil, nil, refuse(jsonrpc.CodeInvalidRequest, "%v", err)))
		case errors.Is(err, io.EOF):
			s.take(line)
			return nil
		case err != nil:
			return fmt.Errorf("reading from the client: %w", err)
		default:
			s.take(line)
		}
	}
	return nil
}

func (s *stdio) take(line []byte) {
	line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\uFEFF")))
	if len(line) == 0 {
		return
	}
	m, refusal := readMessage(line, &s.client.g.metadata)
	if refusal == nil && !m.isRequest() {
		s.client.receive(m)
		return
	}
	var x *exchange
	if refusal == nil {
		x, refusal = s.client.begin(m, s.write, s.write)
	}
	if refusal != nil {
		s.write(encodeResponse(m.ID, nil, refusal))
		return
	}
	s.workers.start(func() {
		if line := x.run().line; line != nil {
			s.write(line)
		}
	})
}

var errTooLarge = fmt.Errorf("the message is larger than the limit of %d MiB, and was not run", maxMessageBytes>>20)

type lineReader struct {
	source *bufio.Reader
	// lastLong is the length of the last long line. The next is often as long, and then needs no growing.
	lastLong int
}

// next returns a line that the caller owns. After errTooLarge, reading can go on.
func (r *lineReader) next() ([]byte, error) {
	part, err := r.source.ReadSlice('\n')
	if !errors.Is(err, bufio.ErrBufferFull) {
		return bytes.Clone(part), err
	}
	const largestGuess = 8 << 20
	line := append(make([]byte, 0, min(r.lastLong, largestGuess)+len(part)), part...)
	for errors.Is(err, bufio.ErrBufferFull) {
		part, err = r.source.ReadSlice('\n')
		if len(line) <= maxMessageBytes {
			line = append(line, part...)
		}
	}
	if len(line) > maxMessageBytes {
		return nil, errTooLarge
	}
	r.lastLong = len(line)
	return line, err
}
