package e2e

import (
	"fmt"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/states"
)

// The children are idle while they share a download. One that has had five beside it never finishes.
func TestChildrenThatTimeOutTogetherStartAFewAtATime(t *testing.T) {
	const children, mostUsers, download = 16, 5, 1500 * time.Millisecond
	var mu sync.Mutex
	isStarved := map[net.Conn]bool{}
	entry := pipedChild(t, func(conn net.Conn) {
		mu.Lock()
		isStarved[conn] = false
		for user := range isStarved {
			isStarved[user] = isStarved[user] || len(isStarved) > mostUsers
		}
		mu.Unlock()
		time.Sleep(download)
		mu.Lock()
		starved := isStarved[conn]
		delete(isStarved, conn)
		mu.Unlock()
		if starved {
			_, _ = io.Copy(io.Discard, conn)
		} else {
			newOddServer().serveLines(conn)
		}
	})
	entry.ConnectTimeout, entry.Retry, entry.Protocol = 5*time.Second, quickRetry(), config.Legacy
	cfg := &config.Config{Servers: servers{}}
	for i := range children {
		cfg.Servers[fmt.Sprint("s", i)] = entry
	}
	f := startAll(t, cfg, quick)
	eventually(t, "all connected", func() bool {
		return f.countServers(func(state states.State, _ string) bool { return state == states.Connected }) == children
	})
}
