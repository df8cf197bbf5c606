// Package guard calls the host's functions on mcpkeep's own goroutines, where the host could not
// recover a panic, and where a function that never returns must not hold up a server.
package guard

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

// Call returns what call returns, or its panic as an error.
func Call[T any](call func() (T, error)) (value T, err error) {
	defer func() {
		if recovered := recover(); recovered != nil {
			err = fmt.Errorf("a function of the host's panicked: %v", recovered)
		}
	}()
	return call()
}

// Run is Call for a function with no value.
func Run(run func() error) error {
	_, err := Call(func() (struct{}, error) { return struct{}{}, run() })
	return err
}

var errGoexit = errors.New("a function of the host's ended its goroutine")

// Await is Call on a goroutine of its own. Once ctx has ended it waits for grace more, and then
// leaves call running and returns the context's error.
func Await[T any](ctx context.Context, grace time.Duration, call func() (T, error)) (T, error) {
	return AwaitResource(ctx, grace, call, nil)
}

// AwaitResource is Await for a value that must be released. One that comes too late goes to release.
func AwaitResource[T any](
	ctx context.Context, grace time.Duration, call func() (T, error), release func(T) error,
) (T, error) {
	var value T
	err := errGoexit
	returned := make(chan struct{})
	go func() {
		defer close(returned)
		value, err = Call(call)
	}()
	select {
	case <-returned:
		return value, err
	case <-ctx.Done():
	}
	if timing.Await(returned, grace) {
		return value, err
	}
	if release != nil {
		go func() {
			<-returned
			if err == nil {
				_ = Run(func() error { return release(value) }) // nobody is left to tell
			}
		}()
	}
	var none T
	return none, ctx.Err()
}
