package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/mcpkeep/mcpkeep/config"
)

// A roll is a file in which processes write their ids.
type roll string

func newRoll(t *testing.T) roll { return roll(filepath.Join(t.TempDir(), "roll")) }

// sleeper is a shell command that signs the roll, and then sleeps through SIGTERM.
func (r roll) sleeper() string {
	return fmt.Sprintf(`/bin/sh -c 'trap "" TERM; echo $$ >>%s; exec /bin/sleep 120' <&- >&- 2>&-`, r)
}

func (r roll) pids() []string {
	text, _ := os.ReadFile(string(r)) // nobody has signed a roll that does not exist
	return strings.Fields(string(text))
}

func (r roll) await(t *testing.T, count int) {
	t.Helper()
	eventually(t, fmt.Sprint(count, " processes"), func() bool { return len(r.pids()) >= count })
}

// after returns an entry that runs a line of shell, and then becomes the server.
func after(line string, server config.Server) config.Server {
	server.Args = append([]string{"-c", line + "\n" + `exec "$@"`, "sh", server.Command}, server.Args...)
	server.Command = "sh"
	return server
}

// runaways has a server start processes that leave its group in each way that real ones do.
func runaways(t *testing.T) (entry config.Server, r roll, count int) {
	r = newRoll(t)
	ways := []string{
		"setsid %s &",
		"(setsid %s &)",      // a daemon, whose parent is gone at once
		"env -i setsid %s &", // as a launcher that clears the environment
		"(sleep 0.2; env -i setsid %s &) &",
	}
	line := strings.ReplaceAll(strings.Join(ways, "\n"), "%s", r.sleeper())
	server, _ := child(t, script{})
	return after(line, server), r, len(ways)
}

// startHost returns a host that runs until it is killed.
func startHost(t *testing.T, entry config.Server) (kill func()) {
	host := hostProcess(t, entry, "", 0)
	_, err := host.StdinPipe()
	must(t, err)
	must(t, host.Start())
	return func() {
		must(t, host.Process.Kill())
		_ = host.Wait() // it was killed
	}
}

func TestSetsidGrandchildrenGoWithTheirServer(t *testing.T) {
	t.Run("on Close", func(t *testing.T) {
		entry, roll, count := runaways(t)
		f := start(t, entry).proven()
		roll.await(t, count)
		f.close()
		equal(t, "all are gone", allGone(roll.pids()), true)
	})
	t.Run("on a crash", func(t *testing.T) {
		entry, roll, count := runaways(t)
		f := start(t, entry).proven()
		roll.await(t, count)
		must(t, syscall.Kill(f.status().PID, syscall.SIGKILL))
		roll.await(t, count+1)
		equal(t, "all are gone before the next server starts", allGone(roll.pids()[:count]), true)
	})
	t.Run("when the host is killed", func(t *testing.T) {
		entry, roll, count := runaways(t)
		kill := startHost(t, entry)
		roll.await(t, count)
		kill()
		eventually(t, "the end of all", func() bool { return allGone(roll.pids()) })
	})
	t.Run("when the server is itself a host", func(t *testing.T) {
		entry, roll, count := runaways(t)
		inner := hostProcess(t, entry, "", 0)
		withOpenStdin := append([]string{"-c", `sleep 120 | "$@"`, "sh"}, inner.Args...)
		f := start(t, config.Server{Command: "sh", Args: withOpenStdin})
		roll.await(t, count)
		f.close()
		equal(t, "all are gone", allGone(roll.pids()), true)
	})
}

// bystander starts a process with the environment of one on the roll, as a terminal would if the server
// asked it for a window.
func bystander(t *testing.T, r roll) (pid string) {
	var environ []byte
	eventually(t, "the server's environment", func() bool {
		return slices.ContainsFunc(r.pids(), func(pid string) bool {
			environ, _ = os.ReadFile("/proc/" + pid + "/environ")
			return strings.Contains(string(environ), "GORACE")
		})
	})
	cmd := exec.CommandContext(t.Context(), "sleep", "120")
	cmd.Env = strings.Split(strings.TrimSuffix(string(environ), "\x00"), "\x00")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the context kills it
	return strconv.Itoa(cmd.Process.Pid)
}

func TestOnlyAServersOwnDescendantsAreEnded(t *testing.T) {
	closed, closedRoll, count := runaways(t)
	killed, killedRoll, _ := runaways(t)
	kept, keptRoll, _ := runaways(t)
	f := start(t, closed).proven()
	killHost := startHost(t, killed)
	start(t, kept).proven()
	for _, roll := range []roll{closedRoll, killedRoll, keptRoll} {
		roll.await(t, count)
	}
	innocent := []string{bystander(t, closedRoll), bystander(t, killedRoll)}
	f.close()
	killHost()
	eventually(t, "the end of both", func() bool { return allGone(closedRoll.pids()) && allGone(killedRoll.pids()) })
	for _, pid := range append(innocent, keptRoll.pids()...) {
		equal(t, "process "+pid+" is gone", allGone([]string{pid}), false)
	}
}

// The server's first act is to kill its host, which is the earliest that a kill can come.
func TestNoChildIsLeftHoweverEarlyTheHostIsKilled(t *testing.T) {
	const hosts = 20
	roll := newRoll(t)
	line := fmt.Sprintf("trap '' TERM; kill -9 $PPID; (setsid %s &); exec env -i %s", roll.sleeper(), roll.sleeper())
	concurrently(hosts, func(int) {
		err := hostProcess(t, config.Server{Command: "sh", Args: []string{"-c", line}}, "", 0).Run()
		if err == nil || err.Error() != "signal: killed" {
			t.Errorf("the host: %v", err)
		}
	})
	eventually(t, "the end of every child", func() bool {
		yetToSign := anyProcessMentions(string(roll))
		return !yetToSign && allGone(roll.pids())
	})
}

func anyProcessMentions(text string) bool {
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range files {
		if line, _ := os.ReadFile(file); strings.Contains(string(line), text) {
			return true
		}
	}
	return false
}
