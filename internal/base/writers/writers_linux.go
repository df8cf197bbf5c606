package writers

import (
	"errors"

	"golang.org/x/sys/unix"
)

// Of asks for a read lease, which the kernel refuses while the file has a writer, and gives it back at once.
func Of(path string) State {
	file, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return Unknown
	}
	defer func() { _ = unix.Close(file) }()
	switch _, err := unix.FcntlInt(uintptr(file), unix.F_SETLEASE, unix.F_RDLCK); {
	case errors.Is(err, unix.EAGAIN):
		return Some
	case err != nil:
		return Unknown
	}
	_, _ = unix.FcntlInt(uintptr(file), unix.F_SETLEASE, unix.F_UNLCK) // a child being forked would keep it past Close
	return None
}
