// Package activity tells what a process and its descendants are doing. Only Linux shows that;
// elsewhere every sample is empty.
package activity

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// maxProcesses bounds the walk of one tree.
const maxProcesses = 64

// Sample describes a tree of processes at one moment.
type Sample struct {
	// Known is false where the system does not say.
	Known bool
	// Working is set if some thread is running, or waiting for a core or the disk.
	Working bool
	// Stopped is set if some process has been stopped by a signal.
	Stopped bool
}

// Of looks at the tree whose root has this process id.
func Of(root int) (sample Sample) {
	queue := []string{strconv.Itoa(root)}
	for i := 0; i < len(queue) && i < maxProcesses; i++ {
		threads, _ := filepath.Glob("/proc/" + queue[i] + "/task/*") // the pattern is well formed
		for _, thread := range threads {
			state := stateOf(thread)
			sample.Known = sample.Known || state != ""
			sample.Working = sample.Working || state == "R" || state == "D"
			sample.Stopped = sample.Stopped || state == "T"
			children, _ := os.ReadFile(thread + "/children") // a thread may end at any time
			queue = append(queue, strings.Fields(string(children))...)
		}
	}
	return sample
}

// stateOf returns the letter that follows the name, which is in brackets and may hold any character.
func stateOf(thread string) string {
	stat, _ := os.ReadFile(thread + "/stat")
	afterName := string(stat[strings.LastIndexByte(string(stat), ')')+1:])
	state, _, _ := strings.Cut(strings.TrimSpace(afterName), " ")
	return state
}
