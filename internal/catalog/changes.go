package catalog

import (
	"encoding/hex"
	"encoding/json"
	"os"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/base/textfile"
)

// A contract is the first half of a tool's contract digest. It is zero until the tool has been seen.
type contract [16]byte

// noteChanges compares each tool with what was last seen under its name, in this run or an earlier one.
// Only everybody's list is remembered, or else two callers' lists would each be a change from the other.
func (c *Catalog) noteChanges(s *serverTools, f *filteredList, isEverybodys bool) {
	learnt := false
	for _, tool := range f.candidates {
		if !tool.forModel {
			continue
		}
		r := s.records[tool.Name]
		firstSight, changed := r.contract == contract{}, isEverybodys && tool.differsFrom(r, f)
		if changed {
			r.changed, r.reported = true, false
			s.logger.Warn("a tool's definition changed", "tool", r.name)
		}
		if firstSight || changed {
			r.contract = tool.contract()
			learnt = true
		}
		if !r.reported && len(tool.Findings) > 0 {
			findings := strings.Join(tool.Findings, "; ")
			s.logger.Warn("a tool's description looks suspicious", "tool", r.name, "findings", findings)
			r.reported = true
		}
	}
	if learnt {
		c.saveContractsSoon(s)
	}
}

func (t *candidate) contract() contract { return contract(t.digests.Contract[:len(contract{})]) }

// differsFrom reports whether a tool of the list is not as it was last seen. The cache may be older than that,
// so only the live server can show a change. A utility tool differs from one release of ours to the next,
// which is no news of the server.
func (t *candidate) differsFrom(r *record, f *filteredList) bool {
	return r.contract != contract{} && r.contract != t.contract() && !f.list.Cached && !t.utility
}

const (
	seenVersion  = 1
	maxSeenBytes = 32 << 20
)

// A seenFile holds one server's contracts, in hex, by the server's own names for its tools.
type seenFile struct {
	Version int               `json:"version"`
	Tools   map[string]string `json:"tools"`
}

// loadContracts takes a file that it cannot use as absent, since it only serves a hint.
func (c *Catalog) loadContracts(s *serverTools) {
	var file seenFile
	path := s.files.seen
	if _, err := os.Stat(path); err != nil {
		path = s.files.inheritedSeen
	}
	data, err := textfile.ReadFile(path, maxSeenBytes)
	if err != nil || json.Unmarshal(data, &file) != nil || file.Version != seenVersion {
		return
	}
	statefile.Touch(path)
	c.mu.Lock()
	defer c.mu.Unlock()
	for remote, text := range file.Tools {
		digest, err := hex.DecodeString(text)
		wellFormed := err == nil && len(digest) == len(contract{})
		if wellFormed && s.records[remote] == nil {
			s.records[remote] = &record{owner: s, remote: remote, contract: contract(digest)}
		}
	}
}

func (c *Catalog) saveContracts(s *serverTools) {
	c.mu.RLock()
	logger := s.logger
	file := seenFile{Version: seenVersion, Tools: make(map[string]string, len(s.records))}
	for remote, r := range s.records {
		file.Tools[remote] = hex.EncodeToString(r.contract[:])
	}
	c.mu.RUnlock()

	data, err := json.Marshal(file)
	if err == nil {
		err = statefile.Write(s.files.seen, data)
	}
	if err != nil {
		logger.Warn("the digests of the tools could not be stored", "error", err)
	}
}
