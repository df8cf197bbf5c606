package server

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"sync"
)

const (
	bookmarkVersion  = 1
	maxBookmarkBytes = 4 << 20
)

// thisProcess tells this process's connections from those of any other that have the same ids.
var thisProcess = sync.OnceValue(rand.Text)

// A bookmark carries a conversation's knowledge of its connections to another process.
type bookmark struct {
	Version int `json:"version"`
	// Servers holds the connection whose state the caller knows, by server.
	Servers map[string]connectionName `json:"servers"`
}

// A connectionName is one that no other connection has, in any process.
type connectionName string

func nameOfConnection(id uint64) connectionName {
	return connectionName(fmt.Sprint(thisProcess(), "-", id))
}

// Bookmark returns what Resume takes.
func (c *Conversation) Bookmark() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	b := bookmark{Version: bookmarkVersion, Servers: map[string]connectionName{}}
	for server, id := range c.connections {
		b.Servers[server] = nameOfConnection(id)
	}
	maps.Copy(b.Servers, c.resumed)
	text, _ := json.Marshal(b) // plain data
	return string(text)
}

// Resume has the next result from each server of a bookmark compared with the connection that it names.
func (c *Conversation) Resume(text string) error {
	if text == "" {
		return nil
	}
	if len(text) > maxBookmarkBytes {
		return fmt.Errorf("it has more than %d bytes", maxBookmarkBytes)
	}
	var b bookmark
	switch err := json.Unmarshal([]byte(text), &b); {
	case b.Version > bookmarkVersion:
		return fmt.Errorf("it is in version %d, which a later release wrote", b.Version)
	case err != nil || b.Version < 1:
		return fmt.Errorf("it is not one that Bookmark returned (%d bytes)", len(text))
	case len(b.Servers) > maxRemembered:
		return fmt.Errorf("it names more than %d servers", maxRemembered)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.resumed = b.Servers
	return nil
}
