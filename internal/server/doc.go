// Package server supervises a set of servers, and takes each request to one of them.
//
// A [Registry] holds a [Definition] for each entry of the config. A definition holds a [Lease] on each of
// its running copies: a main one, and one for each caller who has a copy of their own. An [Instance] is such
// a copy: one lifecycle machine, and one connection at a time. Only a [Pool] gives an instance several leases.
//
// A request goes down these files, and its reply back up:
//
//	send.go       finds the caller's lease
//	call.go       waits for a connection
//	authorize.go  applies the entry's policy, and picks a handler from handlers.go
//	attempt.go    passes the connection's gate, slots and breaker, and sends
//	follow.go     does what the call's table says of the reply: resend, ask, or follow a task
//
// The package makes no lifecycle decision of its own. loop.go turns what happens into events, and
// carries out the effects that the table returns.
//
// The registry's lock guards the definitions and their leases. Each instance's loop owns its machines, its timers and
// its epoch, and publishes a [Snapshot] after each step. A call runs on its caller's goroutine, reads snapshots, and
// shares only its connection's gate and health, under that connection's lock.
package server
