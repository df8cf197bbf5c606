//go:build unix

package main

import (
	"io/fs"
	"os"
	"syscall"
)

// protocolStreams returns stdin and stdout, and a function that leaves them as they were found.
//
// Pipes are handed to the runtime's poller, so that no thread blocks on them and has to be woken for each message.
func protocolStreams() (in, out *os.File, restore func()) {
	if !isPipe(os.Stdin) || !isPipe(os.Stdout) {
		return os.Stdin, os.Stdout, func() {}
	}
	setNonblocking(true)
	in, out = os.NewFile(uintptr(syscall.Stdin), "stdin"), os.NewFile(uintptr(syscall.Stdout), "stdout")
	return in, out, func() { setNonblocking(false) }
}

func isPipe(file *os.File) bool {
	info, err := file.Stat()
	return err == nil && info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) != 0
}

func setNonblocking(on bool) {
	// A stream that refuses stays as it is, and still works.
	_ = syscall.SetNonblock(syscall.Stdin, on)
	_ = syscall.SetNonblock(syscall.Stdout, on)
}
