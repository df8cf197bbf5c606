package catalog

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
)

const (
	maxNameLength = 64
	hashLength    = 8
	serverShare   = 20 // of a hashed name, however long the tool's own is
	separator     = "__"
)

func legal(text string) string {
	return strings.Map(func(r rune) rune {
		if r >= '0' && r <= '9' || r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' {
			return r
		}
		return '_'
	}, text)
}

func prefixOf(server string) string { return "mcp" + separator + legal(server) + separator }

// claimants returns the servers whose prefix a name begins with: longest prefix first, then by raw name.
func (c *Catalog) claimants(name string) (servers []string) {
	for end := len(name); end > 0; end-- {
		if strings.HasSuffix(name[:end], separator) {
			servers = append(servers, c.prefixes[name[:end]]...)
		}
	}
	return servers
}

// plainName returns the unhashed name, if the server may have it. That is settled by the names of
// the configured servers, and so never by which of them connects first.
func (c *Catalog) plainName(server, tool string) (string, bool) {
	name := prefixOf(server) + legal(tool)
	if _, taken := c.names[name]; taken || len(name) > maxNameLength {
		return "", false
	}
	return name, c.claimants(name)[0] == server && !c.couldBeAnothersHash(server, name)
}

var hashSuffix = regexp.MustCompile(`_[0-9a-f]{` + strconv.Itoa(hashLength) + `}$`)

// couldBeAnothersHash keeps a server that connects early from taking, as the plain name of one of
// its tools, the hashed name that another server's tool is due.
func (c *Catalog) couldBeAnothersHash(server, name string) bool {
	if hashSuffix.MatchString(name[max(len(name)-hashLength-1, 0):]) {
		for prefix, servers := range c.prefixes {
			if couldBegin(prefix, name) && (len(servers) > 1 || servers[0] != server) {
				return true
			}
		}
	}
	return false
}

func (c *Catalog) hashedName(server, tool string) string {
	const room = maxNameLength - len("mcp____") - len("_") - hashLength
	s, t := legal(server), legal(tool)
	s = s[:min(len(s), max(serverShare, room-len(t)))] // a long server name must not crowd the tool's out
	stem := prefixOf(s) + t[:min(len(t), room-len(s))] + "_"
	for attempt := 0; ; attempt++ {
		name := stem + statefile.Digest(server, tool, strconv.Itoa(attempt))[:hashLength]
		if _, taken := c.names[name]; !taken {
			return name
		}
	}
}

// CouldSupply reports whether name could turn out to be one of server's.
func CouldSupply(server, name string) bool { return couldBegin(prefixOf(server), name) }

func couldBegin(prefix, name string) bool {
	const surelyKept = len("mcp__") + serverShare
	return strings.HasPrefix(name, prefix[:min(len(prefix), surelyKept)])
}

// Declare makes servers known before any of them lists its tools.
func (c *Catalog) Declare(servers ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, server := range servers {
		if c.servers[server] == nil {
			c.servers[server] = &shelf{holders: map[string]*holder{}}
			prefix := prefixOf(server)
			at, _ := slices.BinarySearch(c.prefixes[prefix], server)
			c.prefixes[prefix] = slices.Insert(c.prefixes[prefix], at, server)
		}
	}
}
