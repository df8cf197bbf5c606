package oauth

import (
	"context"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// notifyOfChanges calls notify for each change that the kernel reports in dir. It returns when ctx ends, or
// when dir cannot be watched, or is gone.
func notifyOfChanges(ctx context.Context, dir string, notify func()) {
	descriptor, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return
	}
	events := os.NewFile(uintptr(descriptor), "inotify") // being non-blocking, it holds no thread
	defer events.Close()
	stop := context.AfterFunc(ctx, func() { _ = events.SetReadDeadline(time.Now()) })
	defer stop()
	const changes = unix.IN_MOVED_TO | unix.IN_CLOSE_WRITE | unix.IN_DELETE_SELF | unix.IN_MOVE_SELF
	buffer := make([]byte, 4<<10)
	for {
		// Adding the watch again costs little, and follows a folder that has been replaced.
		if _, err := unix.InotifyAddWatch(descriptor, dir, changes); err != nil {
			return
		}
		notify() // the first time, for what changed before the watch began
		if _, err := events.Read(buffer); err != nil {
			return
		}
	}
}
