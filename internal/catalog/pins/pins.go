// Package pins holds the tool definitions that a user has accepted, stores them, and shows how
// another definition differs from one.
package pins

import (
	"encoding/hex"
	"encoding/json"
	"io/fs"
	"maps"
	"slices"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
)

// Set is one server's accepted definitions. It is immutable. A nil Set means that the server has
// never been pinned, and accepts nothing.
type Set struct {
	// Err says why the file is unusable. Such a Set accepts nothing.
	Err error

	byName map[string]pin
	source fs.FileInfo // of the file that it was read from; nil if it is only in memory
	// inherited is set if that file is not the server's own.
	inherited bool
}

type pin struct {
	tool   listing.Tool
	digest listing.Digest
	// earlier has the digests, in hex, of the definitions that this one replaced, oldest first.
	earlier []string
}

const maxEarlier = 8

// With returns a Set, not yet stored, that also accepts tools, in place of any others of their names.
func (s *Set) With(tools []listing.Tool) *Set {
	byName := make(map[string]pin, s.Len()+len(tools))
	if s != nil {
		maps.Copy(byName, s.byName)
	}
	for _, tool := range tools {
		old, replaces := byName[tool.Name]
		accepted := pin{tool: tool, digest: tool.Digests().Whole, earlier: old.earlier}
		if replaces && old.digest != accepted.digest {
			kept := old.earlier[max(0, len(old.earlier)-maxEarlier+1):]
			accepted.earlier = append(slices.Clone(kept), hex.EncodeToString(old.digest[:]))
		}
		byName[tool.Name] = accepted
	}
	return &Set{byName: byName}
}

// Len counts the accepted definitions.
func (s *Set) Len() int {
	if s == nil {
		return 0
	}
	return len(s.byName)
}

// Unsaved reports whether s holds pins that have never been in a file.
func (s *Set) Unsaved() bool { return s != nil && s.Err == nil && s.source == nil }

// Accepts reports whether the definition with this whole digest is the accepted one for name.
func (s *Set) Accepts(name string, whole listing.Digest) bool {
	if s == nil {
		return false
	}
	accepted, found := s.byName[name]
	return found && accepted.digest == whole
}

// OnceAccepted reports whether this definition was the accepted one for name, until a later one replaced it.
func (s *Set) OnceAccepted(name string, whole listing.Digest) bool {
	return s != nil && slices.Contains(s.byName[name].earlier, hex.EncodeToString(whole[:]))
}

// Definition returns the accepted definition for name, or nil.
func (s *Set) Definition(name string) json.RawMessage {
	if s == nil {
		return nil
	}
	accepted, found := s.byName[name]
	if !found {
		return nil
	}
	return Encode(&accepted.tool)
}

// Encode returns a tool's definition as the protocol writes it, on one line.
func Encode(tool *listing.Tool) json.RawMessage {
	encoded, _ := rawjson.Encode(tool) // a listed tool's parts are valid JSON
	return encoded
}
