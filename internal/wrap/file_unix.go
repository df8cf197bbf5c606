//go:build unix

package wrap

import (
	"errors"
	"os"
	"syscall"
)

// takeOver readies a new file to stand in for an old one.
func takeOver(file *os.File, old os.FileInfo) error {
	stat, ok := old.Sys().(*syscall.Stat_t)
	if !ok {
		return nil
	}
	if stat.Nlink > 1 {
		return errors.New("it has other hard links, which would keep the old content")
	}
	if info, err := file.Stat(); err == nil {
		if own, ok := info.Sys().(*syscall.Stat_t); ok && own.Uid == stat.Uid && own.Gid == stat.Gid {
			return nil // some file systems refuse even a change to the same owner
		}
	}
	return file.Chown(int(stat.Uid), int(stat.Gid))
}
