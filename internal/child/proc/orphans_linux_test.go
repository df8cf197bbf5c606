package proc

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

var hasty = &timing.Waits{StdinGrace: time.Millisecond, TermGrace: time.Millisecond, KillGrace: patience}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("never: " + what)
		}
	}
}

// standInEngine stands in for docker, so no engine is needed. A container is a file in $ENGINE, named by its id,
// that holds its state, name and label. Like a real one, it does not care what becomes of the client.
const standInEngine = `#!/bin/sh
[ "$1 $2" = "--context far" ] || exit 1
verb=$3; shift 3; cd "$ENGINE" || exit 1
for last; do :; done
case $verb in
run)
	while [ $# -gt 0 ]; do case $1 in --name) name=$2 ;; --label) label=$2 ;; esac; shift; done
	! grep -qsx "name=$name" * || { echo taken; exit 125; }
	printf 'running\nname=%s\nlabel=%s\n' "$name" "$label" >id$$
	trap '' TERM; echo started; exec sleep 600 ;;
ps) grep -lsx "$last" * ;;
kill) sed -i s/running/stopped/ $(ls "$last" || grep -lx "name=$last" *) ;;
rm) rm $(ls "$last" || grep -lx "name=$last" *) ;;
esac`

// hostVariable makes the test binary a host. Its value is the child's command line, a word to a line.
const hostVariable = "PROC_TEST_CHILD"

// TestAsHost is what startHost runs. It repeats each child's first line, and stays until it is killed.
func TestAsHost(t *testing.T) {
	line := strings.Split(os.Getenv(hostVariable), "\n")
	if line[0] == "" {
		t.Skip("only other tests run this")
	}
	children, _ := strconv.Atoi(os.Getenv("CHILDREN"))
	var kept []*Process
	for range max(children, 1) {
		p, err := Start(line[0], line[1:], os.Environ(), "", func(*Process) {})
		must(t, err)
		first, _ := bufio.NewReader(p.Stdout).ReadString('\n')
		fmt.Print(first)
		kept = append(kept, p)
	}
	time.Sleep(patience)
	t.Fatal("nobody killed the host of", kept)
}

// startHost returns a host that is killed when the test ends, if not before, and its output.
func startHost(t *testing.T, terminal *os.File, env []string, line ...string) (*os.Process, *bufio.Scanner) {
	host := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestAsHost$")
	host.Env = slices.Concat(env, []string{"PATH=" + os.Getenv("PATH"), hostVariable + "=" + strings.Join(line, "\n")})
	if terminal != nil {
		host.Stdin, host.SysProcAttr = terminal, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	}
	output, err := host.StdoutPipe()
	must(t, err)
	must(t, host.Start())
	t.Cleanup(func() { _ = host.Wait() })
	return host.Process, bufio.NewScanner(output)
}

func TestAContainerGoesHoweverTheHostEnds(t *testing.T) {
	program := filepath.Join(t.TempDir(), "docker")
	must(t, os.WriteFile(program, []byte(standInEngine), 0o700))
	for _, c := range []struct{ options, first, left string }{
		{"--rm", "started", "running"},
		{"--rm --name mine", "started", "running"},
		{"", "started", "running stopped"},
		{"--rm --name theirs", "taken", "running"},
	} {
		for _, end := range []string{"stopped", "killed"} {
			t.Run(end+" "+c.options, func(t *testing.T) {
				t.Parallel()
				engine := t.TempDir()
				must(t, os.WriteFile(filepath.Join(engine, "another"), []byte("running\nname=theirs\n"), 0o600))
				isAsWanted := func() bool {
					var states []string
					files, _ := filepath.Glob(filepath.Join(engine, "*"))
					for _, file := range files {
						text, _ := os.ReadFile(file)
						state, _, _ := strings.Cut(string(text), "\n")
						states = append(states, state)
					}
					return strings.Join(states, " ") == c.left
				}
				env := []string{"ENGINE=" + engine, "PATH=" + os.Getenv("PATH")}
				args := strings.Fields("--context far run -i " + c.options + " image")
				if end == "killed" {
					host, lines := startHost(t, nil, env, append([]string{program}, args...)...)
					if !lines.Scan() || lines.Text() != c.first {
						t.Fatal(lines.Text())
					}
					must(t, host.Kill())
					eventually(t, "only these are left: "+c.left, isAsWanted)
					return
				}
				p, err := Start(program, args, env, "", func(*Process) {})
				must(t, err)
				defer p.CloseOutput()
				first, _ := bufio.NewReader(p.Stdout).ReadString('\n')
				must(t, p.Stop(hasty))
				if first != c.first+"\n" || !isAsWanted() {
					t.Errorf("the client said %q, and the containers are not %s", first, c.left)
				}
			})
		}
	}
}

func openTerminal(t *testing.T) *os.File {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	if err != nil {
		t.Skip("no terminals here: ", err)
	}
	must(t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	must(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	must(t, err)
	t.Cleanup(func() { closeAll(master, terminal) })
	return terminal
}

// awaitEndOf fails unless each process that a line names goes.
func awaitEndOf(t *testing.T, line string) {
	t.Helper()
	for word := range strings.FieldsSeq(line) {
		pid, err := strconv.Atoi(word)
		must(t, err)
		eventually(t, "the end of "+word, func() bool { return !isLive(pid) })
	}
}

func TestAnInteractiveShellStartsUnderATerminalAndGoesWithTheHost(t *testing.T) {
	bash, err := exec.LookPath("bash")
	if err != nil {
		t.Skip(err)
	}
	const server = `trap '' TERM HUP; sleep 600 & a=$!; setsid sleep 600 & echo $$ $a $!; exec sleep 600`
	host, lines := startHost(t, openTerminal(t), nil, bash, "--norc", "-ic", server)
	stuck := time.AfterFunc(patience, func() { _ = host.Kill() })
	if !lines.Scan() || !stuck.Stop() {
		t.Fatal("the shell never ran its command")
	}
	must(t, host.Kill())
	awaitEndOf(t, lines.Text())
}

func TestUnderATerminalAChildGoesHoweverEarlyTheHostIsKilled(t *testing.T) {
	var pids string
	for range 10 {
		file := filepath.Join(t.TempDir(), "pid")
		const server = `trap '' TERM; kill -9 $PPID; echo $$ >"$0"; exec env -i sleep 90`
		host, _ := startHost(t, openTerminal(t), nil, systemShell, "-c", server, file)
		awaitEndOf(t, strconv.Itoa(host.Pid))
		eventually(t, "the child's id", func() bool {
			pid, _ := os.ReadFile(file)
			pids += string(pid)
			return len(pid) > 0
		})
	}
	awaitEndOf(t, pids)
}

func TestOneWatchdogSearchesForTheStraysOfAllTrees(t *testing.T) {
	const children = 12
	const server = `trap '' TERM; setsid sleep 600 & echo $$ $!; exec sleep 600`
	host, lines := startHost(t, nil, []string{fmt.Sprint("CHILDREN=", children)}, systemShell, "-c", server)
	var pids string
	for i := 0; i < children && lines.Scan(); i++ {
		pids += " " + lines.Text()
	}
	all, err := processes()
	must(t, err)
	searchers := slices.DeleteFunc(all, func(pid int) bool {
		status, _ := statusOf(pid)
		if status.parent != host.Pid {
			return true
		}
		line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		return !strings.Contains(string(line), "/proc/")
	})
	must(t, host.Kill())
	awaitEndOf(t, pids)
	if len(searchers) != 1 || len(strings.Fields(pids)) != 2*children {
		t.Errorf("%d watchdogs would search /proc for %s", len(searchers), pids)
	}
}

func TestTheEnginesSettingsComeWithItsAddress(t *testing.T) {
	settings := []string{"DOCKER_HOST=tcp://127.0.0.1:1", "DOCKER_TLS_VERIFY=1", "DOCKER_CERT_PATH=/certs", "CONTAINER_HOST=unix:///p"}
	for _, pair := range append(settings, "DOCKER_PASSWORD=secret") {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
	command, err := Resolve(systemShell, "", nil)
	must(t, err)
	isMissing := func(pair string) bool { return !slices.Contains(command.Env, pair) }
	if slices.ContainsFunc(settings, isMissing) || !isMissing("DOCKER_PASSWORD=secret") {
		t.Error(command.Env)
	}
}
