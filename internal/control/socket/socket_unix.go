//go:build unix

package socket

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
)

// longestAddress is the limit on a socket's path on macOS, which has the lowest.
const longestAddress = 103

// makePrivate closes the folder to other users, and with it every socket inside.
func makePrivate(dir string) error {
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	if owner, ok := info.Sys().(*syscall.Stat_t); ok && int(owner.Uid) != os.Geteuid() {
		return fmt.Errorf("%s belongs to another user", dir)
	}
	if info.Mode().Perm()&0o077 == 0 {
		return nil
	}
	return os.Chmod(dir, 0o700)
}

func listen(ctx context.Context, dir, id string) (net.Listener, error) {
	address, done, err := addressOf(dir, id)
	if err != nil {
		return nil, err
	}
	defer done()
	l, err := new(net.ListenConfig).Listen(ctx, "unix", address)
	if err != nil {
		return nil, err
	}
	l.(*net.UnixListener).SetUnlinkOnClose(false) // the address may be a link that is gone by then
	if err := os.Chmod(address, 0o600); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func dial(ctx context.Context, dir, id string) (net.Conn, error) {
	address, done, err := addressOf(dir, id)
	if err != nil {
		return nil, err
	}
	defer done()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", address)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
		return nil, ErrGone
	}
	return conn, err
}

// addressOf returns a path to the socket that is short enough. It may lead through a link, which lasts until done.
func addressOf(dir, id string) (address string, done func(), err error) {
	if dir, err = filepath.Abs(dir); err != nil {
		return "", nil, err
	}
	name := id + socketSuffix
	if address = filepath.Join(dir, name); len(address) <= longestAddress {
		return address, func() {}, nil
	}
	const linkName, randomPart = "to", "mcpkeep-4294967295"
	temp := os.TempDir()
	if len(filepath.Join(temp, randomPart, linkName, name)) > longestAddress {
		temp = "/tmp"
	}
	if temp, err = os.MkdirTemp(temp, "mcpkeep-"); err != nil {
		return "", nil, fmt.Errorf("%s is too long for a socket, and no link to it could be made: %w", dir, err)
	}
	link := filepath.Join(temp, linkName)
	done = func() { _, _ = os.Remove(link), os.Remove(temp) }
	if err := os.Symlink(dir, link); err != nil {
		done()
		return "", nil, err
	}
	return filepath.Join(link, name), done, nil
}
