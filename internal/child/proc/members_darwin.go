package proc

import "golang.org/x/sys/unix"

func liveMembers(group int) ([]int, error) {
	const zombie = 5 // SZOMB
	members, err := unix.SysctlKinfoProcSlice("kern.proc.pgrp", group)
	var live []int
	for _, member := range members {
		if member.Proc.P_stat != zombie {
			live = append(live, int(member.Proc.P_pid))
		}
	}
	return live, err
}
