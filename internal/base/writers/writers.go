// Package writers tells whether a program has a file open for writing.
package writers

// State is what is known of a file's writers.
type State int

// The states. Some systems cannot say, and Linux says only to the file's owner.
const (
	Unknown State = iota
	None
	Some
)
