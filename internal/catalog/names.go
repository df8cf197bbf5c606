package catalog

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
)

// A tool's plain name is mcp__SERVER__TOOL. Where that is too long, or could be another tool's, it
// gets a hashed name: the same, shortened, with _HASH at the end.
const (
	maxNameLength = 64
	hashLength    = 8
	serverShare   = 20 // of a hashed name, however long the tool's own is
	separator     = "__"
)

// maxRemembered bounds the records of one server. Past it, those no longer listed are forgotten.
const maxRemembered = 5 * listing.MaxTools

// legal replaces each character that some model provider refuses in a name.
func legal(text string) string {
	return strings.Map(func(r rune) rune {
		isDigit := r >= '0' && r <= '9'
		isLetter := r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z'
		if isDigit || isLetter {
			return r
		}
		return '_'
	}, redact.WithoutTags(text))
}

// NamePrefix begins each name. The gateway leaves it out, since a client adds a prefix of its own.
const NamePrefix = "mcp" + separator

func prefixOf(server string) string { return NamePrefix + legal(server) + separator }

// giveNames names each tool that a model may see and that has no name yet. The plain names go out
// first, in the list's order, so that a hashed one never displaces one.
func (c *Catalog) giveNames(s *serverTools, f *filteredList, isEverybodys bool) {
	var needHashes []*record
	for _, tool := range f.candidates {
		r := s.records[tool.Name]
		if r == nil && tool.forModel {
			r = &record{owner: s, remote: tool.Name}
			s.records[tool.Name] = r
		}
		if r == nil {
			continue
		}
		if tool.AppOnly || isEverybodys { // it may have had a name before it was reserved
			r.appOnly = tool.AppOnly
		}
		if !tool.forModel || r.name != "" {
			continue
		}
		if name, free := c.plainName(s.server, tool.Name); free {
			c.assign(r, name)
		} else {
			needHashes = append(needHashes, r)
		}
	}
	for _, r := range needHashes {
		c.assign(r, c.hashedName(s.server, r.remote))
	}
	if len(s.records) > maxRemembered {
		c.forgetUnlisted(s, f)
	}
}

func (c *Catalog) assign(r *record, name string) {
	r.name = name
	c.names[name] = r
}

func (c *Catalog) forgetUnlisted(s *serverTools, f *filteredList) {
	listed := make(map[string]*record, len(f.candidates))
	for _, tool := range f.candidates {
		if r := s.records[tool.Name]; r != nil {
			listed[tool.Name] = r
		}
	}
	for remote, r := range s.records {
		if listed[remote] == nil {
			delete(c.names, r.name)
		}
	}
	s.records = listed
}

// plainName returns the unhashed name, if the server may have it. That is settled by the names of
// the configured servers, and so never by which of them connects first.
func (c *Catalog) plainName(server, tool string) (name string, free bool) {
	name = prefixOf(server) + legal(tool)
	if c.names[name] != nil || len(name) > maxNameLength {
		return "", false
	}
	return name, c.rightfulOwner(name) == server && !c.couldBeAnothersHash(server, name)
}

// rightfulOwner returns the server with the longest prefix that name begins with. Of several with
// one prefix, it returns the first by raw name.
func (c *Catalog) rightfulOwner(name string) string {
	for end := len(name); end > 0; end-- {
		if !strings.HasSuffix(name[:end], separator) {
			continue
		}
		if servers := c.prefixes[name[:end]]; len(servers) > 0 {
			return servers[0]
		}
	}
	return ""
}

var hashSuffix = regexp.MustCompile(`_[0-9a-f]{` + strconv.Itoa(hashLength) + `}$`)

// couldBeAnothersHash keeps a server that connects early from taking, as the plain name of one of
// its tools, the hashed name that another server's tool is due.
func (c *Catalog) couldBeAnothersHash(server, name string) bool {
	ending := name[max(len(name)-hashLength-1, 0):]
	if !hashSuffix.MatchString(ending) {
		return false
	}
	for prefix, servers := range c.prefixes {
		hasAnother := len(servers) > 1 || servers[0] != server
		if hasAnother && couldBegin(prefix, name) {
			return true
		}
	}
	return false
}

func (c *Catalog) hashedName(server, tool string) string {
	const room = maxNameLength - len("mcp____") - len("_") - hashLength
	// A long server name must not crowd the tool's out.
	serverPart := cut(legal(server), max(serverShare, room-len(legal(tool))))
	toolPart := cut(legal(tool), room-len(serverPart))
	for attempt := 0; ; attempt++ {
		hash := statefile.Digest(server, tool, strconv.Itoa(attempt))[:hashLength]
		name := prefixOf(serverPart) + toolPart + "_" + hash
		if c.names[name] == nil {
			return name
		}
	}
}

func cut(ascii string, length int) string { return ascii[:min(len(ascii), length)] }

// CouldSupply reports whether name could turn out to be one of server's.
func CouldSupply(server, name string) bool { return couldBegin(prefixOf(server), name) }

func couldBegin(prefix, name string) bool {
	const surelyKept = len(NamePrefix) + serverShare
	return strings.HasPrefix(name, cut(prefix, surelyKept))
}
