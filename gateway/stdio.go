package gateway

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// partingWait is how long the requests under way may take, once the input has ended.
const partingWait = 10 * time.Second

// ServeStdio serves one client, which has the servers to itself, with a message on each line. It returns
// nil when in ends, when ctx does, or when the gateway closes. It is called at most once.
//
// A read or write that is blocked when it returns is left behind, until the caller closes that stream.
func (g *Gateway) ServeStdio(ctx context.Context, in io.Reader, out io.Writer) error {
	s := &stdio{out: out, failed: make(chan error, 1)}
	s.client = newClient(g, g.joinOnStdio, s.write)
	s.client.leaving = make(chan struct{})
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
	case <-s.client.life.Done():
	}
	return nil
}

// stdio has one goroutine that reads, and one for each request under way. Each writes its own
// messages, under writing, so a client that does not read holds up only itself.
type stdio struct {
	client *client
	// jobs are not the gateway's, since Close does not wait for a client to read its responses.
	jobs jobs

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
	lines := jsonrpc.NewLineReader(in, maxMessageBytes, &jsonrpc.SizeHint{})
	for s.client.life.Err() == nil {
		line, err := lines.Next()
		switch _, isOverlong := errors.AsType[*jsonrpc.Overlong](err); {
		case isOverlong:
			s.write(jsonrpc.EncodeResponse(nil, nil, jsonrpc.Errorf(jsonrpc.CodeInvalidRequest, "%v", errTooLarge)))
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
	if len(line) == 0 {
		return
	}
	m, refusal := readMessage(line)
	if refusal == nil && !m.isRequest() {
		s.client.receive(m)
		return
	}
	var x *exchange
	if refusal == nil {
		x, refusal = s.client.begin(m, s.write, s.write)
	}
	if refusal != nil {
		s.write(jsonrpc.EncodeResponse(m.ID, nil, refusal))
		return
	}
	s.jobs.start(func() {
		if line := x.run().line; line != nil {
			s.write(line)
		}
	})
}
