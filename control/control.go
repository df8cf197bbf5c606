// Package control lets a program's own user see and steer its servers while it runs, with `mcpkeep status`,
// `restart`, `logs` and `calls`. Call [New] in place of [mcpkeep.New]:
//
//	sup, err := control.New(ctx, cfg, &mcpkeep.Options{StateDir: control.DefaultStateDir()}, control.Options{})
//
// The program then answers HTTP on a socket in the state directory, which no other user can reach, and keeps a log
// of its calls there. It opens no port, and neither part wakes an idle program. docs/reference/commands.md is the manual.
//
// A call is noted on its caller's goroutine, in memory alone. The log is written from a timer, and each request to the
// socket has a goroutine of its own.
package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/control/calllog"
	"github.com/mcpkeep/mcpkeep/internal/control/fleet"
	"github.com/mcpkeep/mcpkeep/internal/control/socket"
)

const (
	// requestWait bounds the reading of a request, and the life of an unused connection.
	requestWait = 10 * time.Second
	// lastWriteWait is how long Close waits for the call log.
	lastWriteWait = 2 * time.Second
)

// Options are all optional.
type Options struct {
	// Name is what `mcpkeep status` calls the program. The default is the name of its executable.
	Name string
	// Contents puts the first 4 KiB of each call's params and result into the call log, with secrets masked.
	Contents bool
	// ConfigError is as in [github.com/mcpkeep/mcpkeep/debugpage.Page].
	ConfigError func() error
}

// DefaultStateDir returns the state directory in which the command line looks, unless it is given another.
// That is empty for a user who has no home.
func DefaultStateDir() string { return cmp.Or(os.Getenv("MCPKEEP_STATE_DIR"), fleet.UsualStateDir()) }

// Supervisor is a supervisor that its user can reach.
type Supervisor struct {
	*mcpkeep.Supervisor
	Host *Host
}

// New is [mcpkeep.New], with [Attach] before it and [Host.Listen] after. opts needs a StateDir.
// ctx bounds only New itself. The caller must Close the result.
func New(ctx context.Context, cfg *config.Config, opts *mcpkeep.Options, own Options) (*Supervisor, error) {
	attached := *cmp.Or(opts, &mcpkeep.Options{})
	host := Attach(&attached, own)
	var started atomic.Pointer[mcpkeep.Supervisor]
	if err := host.Listen(ctx, started.Load); err != nil { // first, so that no server is started in vain
		return nil, err
	}
	sup, err := mcpkeep.New(cfg, &attached)
	if err != nil {
		return nil, errors.Join(err, host.Close(ctx))
	}
	started.Store(sup)
	return &Supervisor{sup, host}, nil
}

// Close closes the supervisor, and then its host.
func (s *Supervisor) Close(ctx context.Context) error {
	return errors.Join(s.Supervisor.Close(ctx), s.Host.Close(ctx))
}

// A Host is a program's socket and call log. As an [http.Handler] it is the status page, with the recent calls;
// only the socket can restart a server. Its methods are safe for concurrent use.
type Host struct {
	opts                 Options
	id, stateDir, folder string
	pid                  int
	log                  *calllog.Writer // nil without a state directory
	recent               recentCalls
	source               atomic.Pointer[func() *mcpkeep.Supervisor]

	mu      sync.Mutex
	server  *http.Server
	serving sync.WaitGroup
}

// Attach is for a program whose supervisor is made elsewhere, as by a gateway or by otelkeep. It adds the call log to
// opts.OnCall, so call it before opts is used. The caller must Close the host, after the supervisor.
func Attach(opts *mcpkeep.Options, own Options) *Host {
	own.Name = cmp.Or(own.Name, filepath.Base(os.Args[0]))
	h := &Host{opts: own, id: socket.NewID(), pid: os.Getpid(), stateDir: opts.StateDir}
	h.folder, _ = os.Getwd() // which may have been removed
	if h.stateDir != "" {
		if whole, err := filepath.Abs(h.stateDir); err == nil {
			h.stateDir = whole
		}
		h.log = calllog.NewWriter(h.stateDir, h.id)
	}
	next := opts.OnCall
	opts.OnCall = func(ctx context.Context, record mcpkeep.CallRecord) {
		h.note(record)
		if next != nil {
			next(ctx, record)
		}
	}
	return h
}

// Listen opens the socket, and returns. supervisor returns the one to show, or nil while there is none.
// After an error, the status page and the call log still work.
func (h *Host) Listen(ctx context.Context, supervisor func() *mcpkeep.Supervisor) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.source.CompareAndSwap(nil, &supervisor) {
		return errors.New("control: Listen has been called already")
	}
	if h.stateDir == "" {
		return errors.New("control: the socket needs a state directory, and Options.StateDir is empty")
	}
	listener, err := socket.Listen(ctx, h.stateDir, h.id)
	if err != nil {
		return fmt.Errorf("control: %w", err)
	}
	server := &http.Server{Handler: h.socketRoutes(), ReadHeaderTimeout: requestWait, IdleTimeout: requestWait}
	h.server = server
	h.serving.Go(func() { _ = server.Serve(listener) }) // it retries what can pass, and so ends only with Close
	return nil
}

func (h *Host) supervisor() *mcpkeep.Supervisor {
	if source := h.source.Load(); source != nil {
		return (*source)()
	}
	return nil
}

// Close removes the socket, and waits up to 2 s for the last calls to be written. It may be called again.
func (h *Host) Close(ctx context.Context) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.server != nil {
		_ = h.server.Close() // the socket's files go in any case
		h.serving.Wait()
	}
	if h.log == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, lastWriteWait)
	defer cancel()
	return h.log.Flush(ctx)
}
