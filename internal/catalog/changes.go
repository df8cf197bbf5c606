package catalog

import (
	"encoding/hex"
	"encoding/json"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/base/textfile"
)

// A contract is the first half of a tool's contract digest. It is zero until the tool has been seen.
type contract [16]byte

// noteChanges compares each tool with what was last seen under its name, in this run or an earlier one.
func (c *Catalog) noteChanges(s *shelf, o *offer) {
	learnt := false
	for _, tool := range o.candidates {
		if !tool.forModel {
			continue
		}
		r := s.records[tool.Name]
		current := contract(tool.digests.Contract[:len(contract{})])
		firstSight := r.contract == contract{}
		// The cache may be older than what was last seen, so only the live server can show a change.
		// A utility tool differs from one release of ours to the next, which is no news of the server.
		changed := !firstSight && r.contract != current && !o.list.Cached && !tool.utility
		if changed {
			r.changed, r.reported = true, false
			s.logger.Warn("a tool's definition changed", "tool", r.name)
		}
		if firstSight || changed {
			r.contract = current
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
func (c *Catalog) loadContracts(s *shelf) {
	var file seenFile
	data, err := textfile.ReadFile(c.disk.seenPath(s.server), maxSeenBytes)
	if err != nil || json.Unmarshal(data, &file) != nil || file.Version != seenVersion {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for remote, text := range file.Tools {
		digest, err := hex.DecodeString(text)
		wellFormed := err == nil && len(digest) == len(contract{})
		if wellFormed && s.records[remote] == nil {
			s.records[remote] = &record{shelf: s, remote: remote, contract: contract(digest)}
		}
	}
}

func (c *Catalog) saveContracts(s *shelf) {
	c.mu.RLock()
	logger := s.logger
	file := seenFile{Version: seenVersion, Tools: make(map[string]string, len(s.records))}
	for remote, r := range s.records {
		file.Tools[remote] = hex.EncodeToString(r.contract[:])
	}
	c.mu.RUnlock()

	data, err := json.Marshal(file)
	if err == nil {
		err = statefile.Write(c.disk.seenPath(s.server), data)
	}
	if err != nil {
		logger.Warn("the digests of the tools could not be stored", "error", err)
	}
}
