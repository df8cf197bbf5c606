package transport

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"sync"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/child/proc"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

type stdioDialer struct {
	command proc.Command
	args    []string
}

func newStdioDialer(server config.Server) (Dialer, error) {
	command, err := proc.Resolve(server.Command, server.Cwd, server.Env)
	if err != nil {
		return nil, err
	}
	return &stdioDialer{command: command, args: server.Args}, nil
}

func (d *stdioDialer) Identity() string {
	args, env := statefile.Digest(d.args...), statefile.Digest(d.command.IdentityEnv()...)
	return statefile.Digest("stdio", d.command.Path, d.command.Dir, args, env)
}

func (d *stdioDialer) Open(_ context.Context, env Env) (Transport, *fault.Error) {
	process, err := proc.Start(d.command.Path, d.args, d.command.Env, d.command.Dir, func(p *proc.Process) {
		// A grandchild may hold the pipes open for ever. What the child wrote last is read first.
		time.AfterFunc(env.Waits.PipeDrain, p.CloseOutput)
	})
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOEXEC) {
		return nil, fault.New(fault.Fatal, fault.CommandMissing,
			"the command, or the interpreter on its first line, cannot be run: %w", err)
	}
	if err != nil {
		return nil, fault.From(err, fault.Lost, fault.SpawnFailed)
	}
	c := &stdio{
		Env: env, Process: process, writes: newWriteQueue(nil),
		stdoutDone: make(chan struct{}), stderrDone: make(chan struct{}),
	}
	c.stop = sync.OnceValue(c.stopTree)
	go c.readStdout()
	go c.readStderr()
	return c, nil
}

// A stdio transport has a goroutine on each of the child's outputs. Senders write on their own
// goroutines, in turn.
type stdio struct {
	Env
	*proc.Process
	writes writeQueue
	stop   func() error

	stderrDone chan struct{}
	stdoutDone chan struct{}
	ending     *fault.Error // set before stdoutDone closes
}

func (c *stdio) readStderr() {
	defer close(c.stderrDone)
	const idleBuffer = 1 << 10
	onlyReader := struct{ io.Reader }{c.Process.Stderr} // or the file would bring a buffer of 32 KiB
	_, _ = io.CopyBuffer(c.Env.Stderr, onlyReader, make([]byte, idleBuffer))
}

func (c *stdio) readStdout() {
	receive := func(m jsonrpc.Message) { c.Sink.Receive(m, 0) }
	stream := jsonrpc.NewStream(c.Stdout, c.MaxMessage, receive, c.Sink.Noise)
	var err error
	for err == nil {
		err = stream.ReadLine()
	}
	c.ending = stream.Explain(c.explainEnd(err))
	close(c.stdoutDone)
	c.Sink.Ended(c.ending)
}

// explainEnd waits a moment for the exit status and the last of stderr, which say more than EOF does.
func (c *stdio) explainEnd(err error) *fault.Error {
	if errors.Is(err, jsonrpc.ErrEndless) {
		return jsonrpc.TooLarge(fault.Lost, c.MaxMessage)
	}
	if !timing.Await(c.Exited(), c.Waits.PipeDrain) {
		return fault.New(fault.Lost, fault.ChildExited, "the server closed its stdout")
	}
	<-c.stderrDone
	return fault.New(fault.Lost, fault.ChildExited, "the server exited (%w)", c.ExitError())
}

func (c *stdio) Send(ctx context.Context, out Outgoing) SendResult {
	line := out.Body
	if !c.KeepsUTF8 || !utf8.Valid(line) {
		line = rawjson.ASCII(line)
	}
	line = append(line, '\n')
	if err := c.writes.acquire(ctx); err != nil {
		return failed(NotSent, err)
	}
	written, err := c.writeWithoutWaiting(line)
	delivery := MayHaveRun
	if err != nil && written == 0 {
		delivery = NotSent
	}
	if err != nil || written == len(line) {
		c.writes.release()
	} else {
		err = c.writes.finish(ctx, func() error {
			_, err := c.Stdin.Write(line[written:])
			return err
		})
	}
	switch {
	case err == nil:
		return SendResult{Delivery: delivery}
	case ctx.Err() != nil:
		return failed(delivery, ctx.Err())
	}
	return failed(delivery, c.explainWrite(ctx))
}

func (c *stdio) writeWithoutWaiting(line []byte) (int, error) {
	if timing.IsClosed(c.Exited()) { // a grandchild may still hold the pipe
		return 0, ErrClosed()
	}
	return c.TryWrite(line)
}

// explainWrite waits a moment for the reader, which learns why the child has gone.
func (c *stdio) explainWrite(ctx context.Context) *fault.Error {
	ctx, cancel := context.WithTimeout(ctx, 2*c.Waits.PipeDrain)
	defer cancel()
	select {
	case <-c.stdoutDone:
		return c.ending
	case <-ctx.Done():
		return fault.New(fault.Lost, fault.ChildExited, "the server closed its stdin")
	}
}

func (c *stdio) Close() error { return c.stop() }

func (c *stdio) stopTree() error {
	err := c.Stop(c.Waits)
	timing.Await(c.stderrDone, c.Waits.PipeDrain)
	c.CloseOutput()
	<-c.stderrDone
	<-c.stdoutDone
	return err
}
