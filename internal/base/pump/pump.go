// Package pump hands items to a consumer in order, without ever blocking the producer.
// Any goroutine may push. The consumer runs on the pump's own goroutine, with no lock held.
package pump

import (
	"sync"

	"github.com/mcpkeep/mcpkeep/internal/base/guard"
)

// Pump is a queue with one consumer goroutine, which exists only while there is work.
type Pump[T any] struct {
	limit   int
	consume func(item T, missed int)
	// size is nil unless the items together are held to maxBytes.
	size     func(T) int
	maxBytes int

	mu       sync.Mutex
	queue    []T
	bytes    int
	missed   int
	consumer guard.Goroutine
	idle     chan struct{} // nil unless the consumer runs; closed when it stops
}

// New returns a pump that holds up to limit items, or any number if limit is zero. When it is full
// the oldest item goes, and consume learns how many were lost just before the one it is given.
func New[T any](limit int, consume func(item T, missed int)) *Pump[T] {
	return &Pump[T]{limit: limit, consume: consume}
}

// NewSized is New for a pump that is also full when its items have more than maxBytes in all.
func NewSized[T any](limit, maxBytes int, size func(T) int, consume func(item T, missed int)) *Pump[T] {
	return &Pump[T]{limit: limit, consume: consume, size: size, maxBytes: maxBytes}
}

// Push adds an item.
func (p *Pump[T]) Push(item T) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queue, p.bytes = append(p.queue, item), p.bytes+p.sizeOf(item)
	for p.limit > 0 && len(p.queue) > p.limit || p.bytes > p.maxBytes && len(p.queue) > 1 {
		p.pop()
		p.missed++
	}
	if p.idle == nil {
		p.idle = make(chan struct{})
		go p.run()
	}
}

func (p *Pump[T]) sizeOf(item T) int {
	if p.size == nil {
		return 0
	}
	return p.size(item)
}

func (p *Pump[T]) pop() T {
	var zero T
	item := p.queue[0]
	p.queue[0], p.queue = zero, p.queue[1:]
	p.bytes -= p.sizeOf(item)
	return item
}

func (p *Pump[T]) run() {
	drained := false
	defer func() {
		if !drained { // the consumer has ended this goroutine, as t.Fatal does
			go p.run()
		}
	}()
	p.drain()
	drained = true
}

func (p *Pump[T]) drain() {
	self := guard.Self()
	p.mu.Lock()
	p.consumer = self
	for len(p.queue) > 0 {
		item, missed := p.pop(), p.missed
		p.missed = 0
		p.mu.Unlock()
		p.consume(item, missed)
		p.mu.Lock()
	}
	close(p.idle)
	p.queue, p.idle = nil, nil
	p.mu.Unlock()
}

// Idle reports whether every item so far has been consumed.
func (p *Pump[T]) Idle() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.idle == nil
}

// Flush waits until the queue is empty and consumed, and reports false if giveUp closes first.
// The consumer itself does not wait, since nothing more can be consumed until it returns.
func (p *Pump[T]) Flush(giveUp <-chan struct{}) bool {
	p.mu.Lock()
	idle, consumer := p.idle, p.consumer
	p.mu.Unlock()
	if idle == nil || consumer == guard.Self() {
		return true
	}
	select {
	case <-idle:
		return true
	case <-giveUp:
		return false
	}
}

// Guarded returns a consumer that survives the panics of consume, which is the host's, and reports them.
func Guarded[T any](consume func(item T, missed int), report func(error)) func(T, int) {
	return func(item T, missed int) {
		err := guard.Run(func() error {
			consume(item, missed)
			return nil
		})
		if err != nil {
			report(err)
		}
	}
}
