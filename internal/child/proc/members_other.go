//go:build unix && !linux && !darwin

package proc

import "errors"

func liveMembers(int) ([]int, error) { return nil, errors.ErrUnsupported }
