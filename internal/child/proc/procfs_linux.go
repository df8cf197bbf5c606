package proc

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"syscall"
)

// processes lists every process.
func processes() ([]int, error) {
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return nil, errors.New("/proc is missing, or numbers the processes of another namespace")
	}
	folder, err := os.Open("/proc")
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	names, err := folder.Readdirnames(-1)
	var pids []int
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids, err
}

// processesSince lists the processes whose ids were given out after first. Ids wrap around.
func processesSince(first int) []int {
	all, _ := processes() // with no /proc, none can be found
	last := lastPID()
	return slices.DeleteFunc(all, func(pid int) bool {
		if last < first {
			return last < pid && pid <= first
		}
		return pid <= first || last < pid
	})
}

// lastPID returns the id that was given out last, or 0 if that is unknown.
func lastPID() int {
	load, _ := os.ReadFile("/proc/loadavg")
	lastField := load[bytes.LastIndexByte(load, ' ')+1:]
	pid, _ := strconv.Atoi(string(bytes.TrimSpace(lastField)))
	return pid
}

type status struct {
	state         string
	parent, group int
}

func statusOf(pid int) (status, error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return status{}, err
	}
	afterName := stat[bytes.LastIndexByte(stat, ')')+1:] // a name may hold any character
	var s status
	_, err = fmt.Sscan(string(afterName), &s.state, &s.parent, &s.group)
	return s, err
}

// isLive looks past zombies, which a container with no init never reaps.
func isLive(pid int) bool {
	status, err := statusOf(pid)
	return err == nil && status.state != "Z"
}

func isInGroup(pid, group int) bool {
	pgid, err := syscall.Getpgid(pid)
	return err == nil && pgid == group
}
