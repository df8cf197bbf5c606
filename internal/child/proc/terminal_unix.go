//go:build unix

package proc

import (
	"bytes"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"syscall"
)

func hasTerminal() bool {
	fd, err := syscall.Open("/dev/tty", syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	if err == nil {
		_ = syscall.Close(fd)
	}
	return err == nil
}

var shellVariable = regexp.MustCompile(`^[A-Za-z_]\w*=`)

// introduce has a child that will be in a session of its own tell the watchdog its id before it runs, since
// the host might die before it could do so itself. The child begins as a shell for that.
// It reports false, and changes nothing, if the shell would drop a variable or hide why the program cannot run.
func (w *watchdog) introduce(cmd *exec.Cmd, shell string) bool {
	isOdd := func(pair string) bool { return !shellVariable.MatchString(pair) }
	if w == nil || slices.ContainsFunc(cmd.Env, isOdd) || !looksRunnable(cmd.Path) {
		return false
	}
	cmd.Args = append([]string{shell, "-c", `echo $$ >&3 && exec "$0" "$@" 3>&-`, cmd.Path}, cmd.Args[1:]...)
	cmd.Path, cmd.ExtraFiles = shell, []*os.File{w.lifeline}
	return true
}

// looksRunnable reports whether path is a binary, or a script whose interpreter exists.
func looksRunnable(path string) bool {
	if _, err := exec.LookPath(path); err != nil {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer closeAll(file)
	head := make([]byte, 256)
	n, _ := file.Read(head) // an empty head is neither
	if script, isScript := bytes.CutPrefix(head[:n], []byte("#!")); isScript {
		script = bytes.TrimLeft(script, " \t")
		_, err := exec.LookPath(string(script[:max(bytes.IndexAny(script, " \t\n"), 0)]))
		return err == nil
	}
	const elf, machO, universal = "\x7fELF", "\xcf\xfa\xed\xfe", "\xca\xfe\xba\xbe"
	return slices.Contains([]string{elf, machO, universal}, string(head[:len(elf)]))
}
