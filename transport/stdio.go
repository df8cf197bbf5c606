package transport

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/child/proc"
	"github.com/mcpkeep/mcpkeep/internal/protocol/wire"
)

type stdioLink struct {
	command proc.Command
	args    []string
	limit   int
	conn    *stdioConn
}

func newStdioLink(server config.Server) (Link, error) {
	command, err := proc.Resolve(server.Command, server.Cwd, server.Env)
	if err != nil {
		return nil, err
	}
	return &stdioLink{command: command, args: server.Args, limit: server.MaxMessageBytes}, nil
}

func (*stdioLink) sealed() {}

func (l *stdioLink) Identity() string {
	// These differ from one terminal to the next, and say nothing of the server.
	env := slices.DeleteFunc(slices.Clone(l.command.Env), func(pair string) bool {
		return strings.HasPrefix(pair, "TERM=") || strings.HasPrefix(pair, "XDG_SESSION_")
	})
	return statefile.Digest("stdio", l.command.Path, l.command.Dir, statefile.Digest(l.args...), statefile.Digest(env...))
}

func (l *stdioLink) Connect(ctx context.Context) (mcp.Connection, error) {
	hooks := wire.HooksFrom(ctx)
	process, err := proc.Start(l.command.Path, l.args, l.command.Env, l.command.Dir, func(p *proc.Process) {
		// A grandchild may hold the pipes open for ever. What the child wrote last is read first.
		time.AfterFunc(hooks.Waits.PipeDrain, p.CloseOutput)
	})
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOEXEC) {
		return nil, fault.New(ClassFatal, fault.CommandMissing, "the command, or the interpreter on its first line, cannot be run: %w", err)
	} else if err != nil {
		return nil, fault.From(err, ClassLost, fault.SpawnFailed)
	}
	c := &stdioConn{
		process: process, hooks: hooks, limit: l.limit, lines: wire.NewLineReader(process.Stdout, l.limit),
		writes: newWriteQueue(nil), stderrDone: make(chan struct{}), readDone: make(chan struct{}),
	}
	c.stop = sync.OnceValue(c.stopTree)
	go c.drainStderr()
	l.conn = c
	return track(c, hooks), nil
}

func (l *stdioLink) Close() error {
	if l.conn == nil {
		return nil
	}
	return l.conn.stop()
}

// PID and Unread implement wire.Child.
func (l *stdioLink) PID() int {
	if l.conn == nil {
		return 0
	}
	return l.conn.process.PID()
}

func (l *stdioLink) Unread() bool { return l.conn != nil && l.conn.process.Unread() }

type stdioConn struct {
	process *proc.Process
	hooks   *wire.Hooks
	limit   int
	stop    func() error

	writes  writeQueue
	scratch []byte // owned by whoever has the turn

	lines      *wire.LineReader
	heard      bool // a message has been read
	batch      []jsonrpc.Message
	stderrDone chan struct{}
	readDone   chan struct{}
	readErr    *Error // set before readDone closes
}

func (c *stdioConn) drainStderr() {
	defer close(c.stderrDone)
	const idleBuffer = 1 << 10
	_, _ = io.CopyBuffer(c.hooks.Stderr, struct{ io.Reader }{c.process.Stderr}, make([]byte, idleBuffer))
}

func (c *stdioConn) Read(context.Context) (jsonrpc.Message, error) {
	for len(c.batch) == 0 {
		line, err := c.lines.Next()
		if overlong, ok := errors.AsType[*wire.Overlong](err); ok {
			if id, known := overlong.ResponseID(); known {
				return &jsonrpc.Response{ID: id, Error: wire.TooLarge(ClassRequest, c.limit)}, nil
			}
			c.hooks.Noise()
			continue
		}
		if err != nil {
			c.readErr = c.explain(err)
			close(c.readDone)
			return nil, c.readErr
		}
		if message := c.decodeLine(line); message != nil {
			c.heard = true
			return message, nil
		}
		if c.batch = wire.DecodeAll(line); len(c.batch) == 0 && len(bytes.TrimSpace(line)) > 0 {
			c.hooks.Noise()
		}
	}
	message := c.batch[0]
	c.batch = c.batch[1:]
	return message, nil
}

// decodeLine also finds the first response behind a banner that lacked its newline. Later, or for a
// request, such a line is more likely a log that quotes a message.
func (c *stdioConn) decodeLine(line []byte) jsonrpc.Message {
	if start := bytes.IndexByte(line, '{'); start > 0 && !c.heard {
		if response, ok := wire.Decode(line[start:]).(*jsonrpc.Response); ok {
			return response
		}
	}
	return wire.Decode(bytes.TrimPrefix(line, []byte("\uFEFF")))
}

// explain waits a moment for the exit status and the last of stderr, which say more than EOF does.
func (c *stdioConn) explain(err error) *Error {
	if errors.Is(err, wire.ErrEndless) {
		return wire.TooLarge(ClassLost, c.limit)
	}
	if !timing.Await(c.process.Exited(), c.hooks.Waits.PipeDrain) {
		return fault.New(ClassLost, fault.ChildExited, "the server closed its stdout")
	}
	<-c.stderrDone
	return fault.New(ClassLost, fault.ChildExited, "the server exited (%w)", c.process.ExitError())
}

func (c *stdioConn) Write(ctx context.Context, message jsonrpc.Message) error {
	if err := c.writes.acquire(ctx); err != nil {
		return err
	}
	line, err := wire.AppendLine(c.scratch[:0], message)
	const keptBuffer = 2 << 10
	if cap(line) <= keptBuffer {
		c.scratch = line
	}
	if err != nil || len(line) > c.limit+1 {
		c.writes.release()
		return cmp.Or[error](err, wire.TooLarge(ClassRequest, c.limit))
	}
	receipt := receiptFor(ctx, message)
	n, err := 0, error(errClosed())
	select {
	case <-c.process.Exited():
	default:
		n, err = c.process.TryWrite(line)
	}
	if n > 0 || err == nil {
		receipt.Sending()
	}
	if err != nil || n == len(line) {
		c.writes.release()
	} else {
		err = c.writes.finish(ctx, func() error {
			_, err := c.process.Stdin.Write(line[n:])
			return err
		})
	}
	if err == nil || ctx.Err() != nil {
		return err
	}
	return c.explainWrite(ctx)
}

func (c *stdioConn) explainWrite(ctx context.Context) *Error {
	ctx, cancel := context.WithTimeout(ctx, 2*c.hooks.Waits.PipeDrain)
	defer cancel()
	select {
	case <-c.readDone:
		return c.readErr
	case <-ctx.Done():
		return fault.New(ClassLost, fault.ChildExited, "the server closed its stdin")
	}
}

// Close must not block, since the SDK calls it under its lock. When the child has gone, the link's
// owner may still want to look at its stdin, so stopping the tree is left to the link.
func (c *stdioConn) Close() error {
	select {
	case <-c.readDone:
	default:
		go func() { _ = c.stop() }() // the link's Close reports the error
	}
	return nil
}

func (c *stdioConn) stopTree() error {
	err := c.process.Stop(c.hooks.Waits)
	timing.Await(c.stderrDone, c.hooks.Waits.PipeDrain)
	c.process.CloseOutput()
	<-c.stderrDone
	return err
}

func (*stdioConn) SessionID() string { return "" }
