package guard

import (
	"bytes"
	"runtime"
)

// Goroutine tells one goroutine from every other. The zero value is none.
type Goroutine string

// Self returns the caller's. It is only for finding out that a function of the host's has called back,
// and would wait for itself: such a function need not have a context, or pass it on.
func Self() Goroutine {
	var buffer [32]byte
	trace := buffer[:runtime.Stack(buffer[:], false)]
	name, _, _ := bytes.Cut(trace, []byte(" [")) // as in "goroutine 7 [running]:"
	return Goroutine(name)
}
