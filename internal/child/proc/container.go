package proc

import (
	"context"
	"crypto/rand"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// engineWait bounds all that an engine is asked to do for one container.
const engineWait = 4 * time.Second

var (
	engines = []string{"docker", "podman", "podman-remote", "nerdctl"}
	// wrappers run the rest of their arguments, so they reach the same engine when they are run again.
	wrappers = []string{"env", "sudo", "doas", "wsl", "cmd", "flatpak-spawn"}
	// switches are those options before "run" that take no value.
	switches = strings.Fields(`
		-D --debug --debug-full --tls --tlsverify -r --remote --syslog --noout --transient-store --insecure-registry
		--compatibility --dry-run --all-resources`)
)

// A container is what "docker run" starts. The child is then only the engine's client: the container is no
// descendant of ours, and outlives a client that is killed. So the engine is asked to end it.
// A nil container does nothing.
//
// It is known by a random name. If the entry gives a name, that may be in use by a container that is
// not ours, so ours gets a random label instead, by which the engine tells us its id.
type container struct {
	engine      []string // the command line, up to the subcommand
	env         []string
	dir         string
	name, label string // one of them is empty
	disposable  bool   // it was run with --rm
	watchdog    *watchdog
}

// containerOf returns the container that a command would run, if any, and the arguments that make it known.
func containerOf(path string, args, env []string, dir string) (_ *container, marked []string) {
	line := append([]string{path}, args...)
	engine := engineIn(line)
	if engine < 0 {
		return nil, args
	}
	subcommand := skipOptions(line, engine+1)
	run := subcommand
	if run < len(line) && (line[run] == "container" || line[run] == "compose") {
		run = skipOptions(line, run+1)
	}
	if run >= len(line) || line[run] != "run" {
		return nil, args
	}
	rest := line[run+1:]
	c := &container{engine: line[:subcommand:subcommand], env: env, dir: dir}
	c.disposable = slices.Contains(rest, "--rm") || slices.Contains(rest, "--rm=true")
	id := strings.ToLower(rand.Text())
	if slices.ContainsFunc(rest, func(word string) bool { return word == "--name" || strings.HasPrefix(word, "--name=") }) {
		c.label = "mcpkeep.child=" + id
		return c, slices.Concat(line[1:run+1], []string{"--label", c.label}, rest)
	}
	c.name = "mcpkeep-" + id
	return c, slices.Concat(line[1:run+1], []string{"--name", c.name}, rest)
}

// engineIn returns the index of the word that runs an engine, or -1. A wrapper's own arguments can look like one,
// as in "sudo -g docker" and "env DOCKER_CONFIG=/etc/docker".
func engineIn(line []string) int {
	switch {
	case isOneOf(engines, line[0]):
		return 0
	case !isOneOf(wrappers, line[0]):
		return -1
	}
	for i := 1; i < len(line); i++ {
		isWrappersOwn := strings.Contains(line[i], "=") || slices.Contains([]string{"-u", "--user", "-g", "--group"}, line[i-1])
		if isOneOf(engines, line[i]) && !isWrappersOwn {
			return i
		}
	}
	return -1
}

func isOneOf(programs []string, path string) bool {
	return slices.Contains(programs, strings.TrimSuffix(strings.ToLower(filepath.Base(path)), ".exe"))
}

// skipOptions returns the index of the first word, from i on, that is neither an option nor the value of one.
func skipOptions(line []string, i int) int {
	for ; i < len(line) && strings.HasPrefix(line[i], "-"); i++ {
		word := line[i]
		holdsValue := strings.Contains(word, "=") || len(word) > len("-H") && word[1] != '-'
		if !holdsValue && !slices.Contains(switches, word) {
			i++
		}
	}
	return i
}

// end kills the container once its client has gone. One that was run without --rm is left stopped, as it would
// have been. Most have ended already, so it is no error if the engine refuses.
func (c *container) end() error {
	if c == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), engineWait)
	defer cancel()
	ask := func(args ...string) string {
		cmd := exec.CommandContext(ctx, c.engine[0], slices.Concat(c.engine[1:], args)...)
		cmd.Env, cmd.Dir, cmd.WaitDelay = c.env, c.dir, time.Second
		hideWindow(cmd)
		output, _ := cmd.Output()
		return string(output)
	}
	ours := c.name
	if ours == "" {
		ours = ask("ps", "-a", "-q", "--filter", "label="+c.label)
	}
	for id := range strings.FieldsSeq(ours) {
		ask("kill", id)
		if c.disposable { // which also frees its name for the next one
			ask("rm", "-f", "-v", id)
		}
	}
	if ctx.Err() != nil {
		c.watchdog.unleash() // it is more patient
		c.watchdog = nil
		return fmt.Errorf("the container %s may still be running: its engine did not answer within %s",
			c.name+c.label, engineWait)
	}
	return nil
}

func (c *container) release() {
	if c != nil {
		c.watchdog.dismiss()
	}
}
