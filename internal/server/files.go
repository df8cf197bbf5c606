package server

import (
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/states"
)

// watchedFiles is an instance's part in its entry's watch. It belongs to the loop.
type watchedFiles struct {
	unfollow func() // nil unless there is a watch
	stopped  bool
	// awaitedIn is the epoch whose restart waits for its calls. Further changes are part of that restart.
	awaitedIn *epoch
}

func (in *Instance) watchFiles() {
	if len(in.cfg.Server.Watch) > 0 && in.connector != nil {
		in.files.unfollow = in.connector.WatchFiles(in.FilesChanged)
	}
}

// stop is for an instance that is on its way out, which is not worth a restart.
func (f *watchedFiles) stop() {
	if f.stopped = true; f.unfollow != nil {
		f.unfollow()
	}
}

// FilesChanged raises files_changed. It may read the config's source, so it must not be called on the loop.
func (in *Instance) FilesChanged() {
	enabled := in.cfg.World.Enabled()
	in.mailbox.Push(func() {
		if conn := in.epoch.connection; conn != nil {
			in.restartIfQuiet(conn)
		} else if !in.files.stopped {
			in.step(event{name: states.FilesChanged, facts: fact(states.Enabled, enabled)})
		}
	})
}

// restartIfQuiet gives the cause recycled, since calls are held and let through again just as for a recycle.
func (in *Instance) restartIfQuiet(conn *connection) {
	if in.files.stopped || in.files.awaitedIn == conn.epoch {
		return
	}
	conn.mu.Lock()
	quiet := conn.shutIfQuiet()
	conn.mu.Unlock()
	in.step(event{name: states.FilesChanged, facts: fact(states.Quiet, quiet), cause: fault.Recycled})
}

func (in *Instance) awaitQuiet(conn *connection) {
	in.files.awaitedIn = conn.epoch
	conn.mu.Lock()
	defer conn.mu.Unlock()
	conn.whenQuiet(func() {
		conn.onLoop(func() {
			in.files.awaitedIn = nil
			in.restartIfQuiet(conn)
		})
	})
}
