package socket

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

// On Windows the socket is a named pipe, which has an access list of its own and no limit on the folder's path.

func pipeName(id string) string { return `\\.\pipe\mcpkeep-` + id }

// makePrivate has nothing to close, since the folder holds only empty locks.
func makePrivate(dir string) error {
	_, err := os.Stat(dir)
	return err
}

// A pipeListener always has one instance of the pipe waiting, so that the name is never free for another to take.
type pipeListener struct {
	name   string
	access *windows.SecurityAttributes
	// closing is an event, which ends an Accept so that Close can have mu.
	closing windows.Handle
	once    sync.Once

	mu      sync.Mutex
	waiting windows.Handle // zero once closed
}

func listen(_ context.Context, _, id string) (net.Listener, error) {
	user, err := windows.GetCurrentProcessToken().GetTokenUser()
	if err != nil {
		return nil, err
	}
	onlyUser, err := windows.SecurityDescriptorFromString("D:P(A;;GA;;;" + user.User.Sid.String() + ")")
	if err != nil {
		return nil, err
	}
	l := &pipeListener{name: pipeName(id), access: &windows.SecurityAttributes{SecurityDescriptor: onlyUser}}
	l.access.Length = uint32(unsafe.Sizeof(*l.access))
	if l.closing, err = windows.CreateEvent(nil, 1, 0, nil); err != nil {
		return nil, err
	}
	if l.waiting, err = l.newInstance(windows.FILE_FLAG_FIRST_PIPE_INSTANCE); err != nil {
		return nil, errors.Join(err, windows.CloseHandle(l.closing))
	}
	return l, nil
}

func (l *pipeListener) newInstance(flags uint32) (windows.Handle, error) {
	const buffer = 64 << 10
	pipe, err := windows.CreateNamedPipe(windows.StringToUTF16Ptr(l.name),
		flags|windows.PIPE_ACCESS_DUPLEX|windows.FILE_FLAG_OVERLAPPED, windows.PIPE_REJECT_REMOTE_CLIENTS,
		windows.PIPE_UNLIMITED_INSTANCES, buffer, buffer, 0, l.access)
	if err != nil {
		return 0, fmt.Errorf("creating %s: %w", l.name, err)
	}
	return pipe, nil
}

func (l *pipeListener) Accept() (net.Conn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.waiting == 0 {
		return nil, net.ErrClosed
	}
	if err := l.awaitClient(); err != nil {
		return nil, err
	}
	next, err := l.newInstance(0)
	if err != nil {
		return nil, err
	}
	conn := pipeConn{os.NewFile(uintptr(l.waiting), l.name)}
	l.waiting = next
	return conn, nil
}

func (l *pipeListener) awaitClient() error {
	connected, err := windows.CreateEvent(nil, 1, 0, nil)
	if err != nil {
		return err
	}
	defer func() { _ = windows.CloseHandle(connected) }()
	operation := &windows.Overlapped{HEvent: connected}
	err = windows.ConnectNamedPipe(l.waiting, operation)
	if errors.Is(err, windows.ERROR_IO_PENDING) {
		first, _ := windows.WaitForMultipleObjects([]windows.Handle{connected, l.closing}, false, windows.INFINITE)
		if first != windows.WAIT_OBJECT_0 {
			_ = windows.CancelIoEx(l.waiting, operation) // it may have just ended
		}
		err = windows.GetOverlappedResult(l.waiting, operation, new(uint32), true)
	}
	switch {
	case errors.Is(err, windows.ERROR_OPERATION_ABORTED):
		return net.ErrClosed
	case errors.Is(err, windows.ERROR_PIPE_CONNECTED), errors.Is(err, windows.ERROR_NO_DATA): // it came first, and may have gone
		return nil
	}
	return err
}

func (l *pipeListener) Close() (err error) {
	l.once.Do(func() {
		err = windows.SetEvent(l.closing)
		l.mu.Lock()
		defer l.mu.Unlock()
		err = errors.Join(err, windows.CloseHandle(l.waiting), windows.CloseHandle(l.closing))
		l.waiting = 0
	})
	return err
}

func (l *pipeListener) Addr() net.Addr { return pipeAddr(l.name) }

func dial(ctx context.Context, _, id string) (net.Conn, error) {
	const (
		flags = windows.FILE_FLAG_OVERLAPPED | windows.SECURITY_SQOS_PRESENT | windows.SECURITY_IDENTIFICATION
		pause = 5 * time.Millisecond
	)
	for name := pipeName(id); ; {
		pipe, err := windows.CreateFile(windows.StringToUTF16Ptr(name),
			windows.GENERIC_READ|windows.GENERIC_WRITE, 0, nil, windows.OPEN_EXISTING, flags, 0)
		switch {
		case err == nil:
			return pipeConn{os.NewFile(uintptr(pipe), name)}, nil
		case errors.Is(err, windows.ERROR_FILE_NOT_FOUND):
			return nil, ErrGone
		case !errors.Is(err, windows.ERROR_PIPE_BUSY):
			return nil, fmt.Errorf("opening %s: %w", name, err)
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(pause):
		}
	}
}

// A pipeConn has its deadlines from os.File, which gives them to a handle that is opened for overlapped I/O.
type pipeConn struct{ *os.File }

// Read returns a deadline's error bare, since net/http knows its own interruption of a read only as a net.Error.
func (c pipeConn) Read(p []byte) (int, error) {
	n, err := c.File.Read(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = os.ErrDeadlineExceeded
	}
	return n, err
}

func (c pipeConn) LocalAddr() net.Addr  { return pipeAddr(c.Name()) }
func (c pipeConn) RemoteAddr() net.Addr { return pipeAddr(c.Name()) }

type pipeAddr string

func (pipeAddr) Network() string  { return "pipe" }
func (a pipeAddr) String() string { return string(a) }
