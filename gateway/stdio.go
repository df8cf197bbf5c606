package gateway

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

const (
	// partingWait is how long the requests under way may take, once the input has ended.
	partingWait = 10 * time.Second
	// lastWordsWait is how long they have to say that they have been cut short, once the gateway stops.
	lastWordsWait = time.Second
	// maxWaitingLists is how many lists a client may ask for before it has to wait for one, and is not read meanwhile.
	maxWaitingLists = 256
)

// ServeStdio serves one client, which has the servers to itself, with a message on each line. It returns
// nil when in ends, when ctx does, or when the gateway closes. It is called at most once.
//
// A read or write that is blocked when it returns is left behind, until the caller closes that stream.
func (g *Gateway) ServeStdio(ctx context.Context, in io.Reader, out io.Writer) error {
	s := &stdio{out: out, failed: make(chan error, 1), lists: make(chan struct{}, maxWaitingLists), writing: make(chan struct{}, 1)}
	s.client = newClient(g, g.joinOnStdio, s.write)
	s.client.leaving, s.client.lanes = make(chan struct{}), lanes{}
	defer s.client.close()
	finished := make(chan error, 1)
	go func() {
		err := s.read(in)
		close(s.client.leaving)
		giveUp := time.AfterFunc(partingWait, s.client.close)
		defer giveUp.Stop()
		_ = s.jobs.stop(context.Background()) // it fails only when its context ends
		finished <- err
	}()
	select {
	case err := <-finished:
		return err
	case err := <-s.failed:
		return fmt.Errorf("writing to the client: %w", err)
	case <-ctx.Done():
		s.client.end(errClosed)
	case <-s.client.life.Done():
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastWordsWait)
	defer cancel()
	_ = s.jobs.stop(ctx) // a client that does not read goes without
	return nil
}

// stdio has one goroutine that reads, and one for each request under way. Each writes its own
// messages, under writing. A client that does not read them is no longer read from.
type stdio struct {
	client *client
	// jobs are not the gateway's, since Close does not wait for a client to read its responses.
	jobs jobs

	// lists has a token for each request for a list that is under way, and writing one during a write.
	lists, writing chan struct{}
	out            io.Writer
	failed         chan error
}

func (s *stdio) write(line []byte) {
	s.writing <- struct{}{}
	defer func() { <-s.writing }()
	if _, err := s.out.Write(append(line, '\n')); err != nil && len(s.failed) == 0 {
		s.failed <- err
	}
}

func (s *stdio) read(in io.Reader) error {
	lines := jsonrpc.NewLineReader(in, maxMessageBytes, &jsonrpc.SizeHint{})
	for s.client.life.Err() == nil && s.client.allowance.awaitReader(s.client.life) {
		line, err := lines.Next()
		switch overlong, isOverlong := errors.AsType[*jsonrpc.Overlong](err); {
		case isOverlong:
			s.takeMessage(readOverlong(overlong.ID()))
		case errors.Is(err, io.EOF):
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
	switch {
	case len(line) == 0:
	case line[0] == '[' && s.client.takesBatch(line):
		if run := s.client.beginBatch(line, s.write); run != nil {
			s.start(run)
		}
	default:
		s.takeMessage(readMessage(line))
	}
}

func (s *stdio) takeMessage(m *message, refusal *jsonrpc.Error) {
	if refusal == nil && !m.isRequest() {
		s.client.receive(m)
		return
	}
	var x *exchange
	if refusal == nil {
		x, refusal = s.client.begin(m, s.write, s.write)
	}
	if refusal != nil {
		s.write(m.refusedWith(refusal))
		return
	}
	if jsonrpc.Lookup(m.Method).Items == "" {
		s.start(x.run)
		return
	}
	select {
	case s.lists <- struct{}{}:
		s.start(func() reply {
			defer func() { <-s.lists }()
			return x.run()
		})
	case <-s.client.life.Done():
	}
}

func (s *stdio) start(run func() reply) {
	s.jobs.start(func() {
		final := run()
		defer final.written()
		if final.line != nil {
			s.write(final.line)
		}
	})
}
