//go:build unix

package proc

import (
	"os/exec"
	"slices"
	"strconv"
)

// containerScript does what container.end does, and gives up after a minute. It does so twice: the engine
// may have been starting the container, for a client that is killed only a second after the host.
// Its variables have a prefix, since it has the environment of the client.
const containerScript = `read -r mcpkeep_never
pause() { PATH=/usr/bin:/bin:$PATH sleep "$1"; }
(pause 60; kill -s KILL 0) &
mcpkeep_name=$1 mcpkeep_label=$2 mcpkeep_disposable=$3
shift 3
for mcpkeep_delay in 1 2; do
	pause $mcpkeep_delay
	for mcpkeep_id in ${mcpkeep_name:-$("$@" ps -a -q --filter "label=$mcpkeep_label")}; do
		"$@" kill "$mcpkeep_id"
		[ "$mcpkeep_disposable" = false ] || "$@" rm -f -v "$mcpkeep_id"
	done
done
kill -s KILL 0`

// watch gives the container a watchdog of its own, which is not killed with the client's group.
func (c *container) watch() (err error) {
	if c == nil {
		return nil
	}
	args := slices.Concat([]string{c.name, c.label, strconv.FormatBool(c.disposable)}, c.engine)
	cmd := watchdogCommand(systemShell, containerScript, args...)
	cmd.Env, cmd.Dir = c.env, c.dir
	c.watchdog, err = startWatchdog(cmd)
	return err
}

func hideWindow(*exec.Cmd) {}
