// Package origin says how the command line can load an entry as a program did, for the hint to log in.
package origin

// File is where an entry came from.
type File struct {
	// Path is absolute. Dialect is empty if it was detected.
	Path, Dialect string
	// Project is the folder to work in, for a file that holds the servers of many. It is otherwise empty.
	Project string
}

// Of returns the file from which a *config.Config read the named entry, if it did. Package config
// sets it, since the answer is no part of its API.
var Of func(cfg any, server string) (File, bool)
