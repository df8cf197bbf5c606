package socket

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
)

const listenIn = "MCPKEEP_TEST_LISTEN_IN"

var must = assert.NoError

func TestMain(m *testing.M) {
	if dir := os.Getenv(listenIn); dir != "" {
		id := NewID()
		l, err := Listen(context.Background(), dir, id)
		if err != nil {
			panic(err)
		}
		fmt.Println(id)
		_, _ = io.Copy(io.Discard, os.Stdin)
		_ = l.Close()
		return
	}
	goleak.VerifyTestMain(m)
}

func finds(t *testing.T, dir string, want ...string) {
	t.Helper()
	ids, err := Find(dir)
	must(t, err)
	if !slices.Equal(ids, want) {
		t.Errorf("found %q, want %q", ids, want)
	}
	if left, _ := os.ReadDir(filepath.Join(dir, folder)); len(want) == 0 && len(left) > 0 {
		t.Errorf("these files are left: %v", left)
	}
}

func TestManyReachAListenerWhateverTheLengthOfItsPath(t *testing.T) {
	for _, within := range []string{"", strings.Repeat("long", 30)} {
		dir, id := filepath.Join(t.TempDir(), within), NewID()
		finds(t, dir)
		l, err := Listen(t.Context(), dir, id)
		must(t, err)
		big := strings.Repeat("x", 1<<20)
		server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, big) })}
		var serving, asking sync.WaitGroup
		serving.Go(func() { _ = server.Serve(l) })
		finds(t, dir, id)
		for i := range 8 {
			asking.Go(func() {
				conn, err := Dial(t.Context(), dir, id)
				if err != nil {
					t.Error(err)
					return
				}
				defer func() { _ = conn.Close() }()
				if i%2 == 0 { // some leave at once
					return
				}
				fmt.Fprint(conn, "GET / HTTP/1.0\r\n\r\n")
				if answer, err := io.ReadAll(conn); err != nil || !strings.HasSuffix(string(answer), big) {
					t.Errorf("got %d bytes, and %v", len(answer), err)
				}
			})
		}
		asking.Wait()
		must(t, server.Close())
		serving.Wait()
		finds(t, dir)
		if _, err := Dial(t.Context(), dir, id); !errors.Is(err, ErrGone) {
			t.Errorf("after Close: %v", err)
		}
	}
}

func TestWhatAKilledProcessLeavesIsCleared(t *testing.T) {
	dir := t.TempDir()
	self, err := os.Executable()
	must(t, err)
	child := exec.CommandContext(t.Context(), self)
	child.Env = append(os.Environ(), listenIn+"="+dir)
	_, err = child.StdinPipe()
	must(t, err)
	out, err := child.StdoutPipe()
	must(t, err)
	must(t, child.Start())
	id, err := bufio.NewReader(out).ReadString('\n')
	must(t, err)
	finds(t, dir, strings.TrimSpace(id))
	must(t, child.Process.Kill())
	_ = child.Wait()
	finds(t, dir)
}

func TestAnOpenFolderIsClosedToOtherUsers(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("there the pipe has its own access list")
	}
	dir, id := t.TempDir(), NewID()
	running := filepath.Join(dir, folder)
	must(t, os.Mkdir(running, 0o700))
	must(t, os.Chmod(running, 0o777))
	l, err := Listen(t.Context(), dir, id)
	must(t, err)
	defer func() { _ = l.Close() }()
	for _, path := range []string{running, filepath.Join(running, id+socketSuffix)} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s: %v, %v", path, info, err)
		}
	}
}

func TestAnotherUsersFolderIsRefused(t *testing.T) {
	dir := t.TempDir()
	running := filepath.Join(dir, folder)
	must(t, os.Mkdir(running, 0o700))
	if err := os.Chown(running, os.Geteuid()+1, -1); err != nil {
		t.Skip("only root can give a folder away")
	}
	_, err := Listen(t.Context(), dir, NewID())
	assert.Contains(t, fmt.Sprint(err), "belongs to another user")
}
