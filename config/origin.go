package config

import "bytes"

// An Origin is what another program needs in order to load an entry as this one did.
type Origin struct {
	// Path is absolute.
	Path string
	// Dialect is empty if it was detected.
	Dialect Dialect
	// Project is the folder to work in, for a file that holds the servers of many. It is otherwise empty.
	Project string
}

// Origin returns where the named entry was read from. It reports false for an entry that the program added.
func (c *Config) Origin(server string) (Origin, bool) {
	from := c.source
	if from == nil {
		return Origin{}, false
	}
	if _, listed := from.loaded[server]; !listed {
		return Origin{}, false
	}
	origin := Origin{Path: from.absolute, Dialect: from.loader.Dialect}
	if c.Dialect == Claude && bytes.Contains(from.text, []byte(`"projects"`)) {
		origin.Project = from.project
	}
	return origin, true
}
