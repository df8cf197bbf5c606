package listing

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/base/textfile"
)

const (
	// cacheVersion 2 added private, mended, and each tool's meta, icons and execution.
	// Version 3 added record. A file of an earlier version reads as one that has none of them.
	cacheVersion       = 3
	oldestCacheVersion = 1
	maxCacheBytes      = 64 << 20
)

// A cacheFile's checksum covers the key and the bytes of the content, so that damage that leaves
// valid JSON, or a file under the wrong name, is a miss too.
type cacheFile struct {
	Version  int             `json:"version"`
	Checksum string          `json:"sha256"`
	Content  json.RawMessage `json:"content"`
}

// checksum covers the version too, from version 3 on.
func (f cacheFile) checksum(key string) string {
	if f.Version < 3 {
		return statefile.Digest(key, string(f.Content))
	}
	return statefile.Digest(key, string(f.Content), strconv.Itoa(f.Version))
}

type cacheContent struct {
	Expires   time.Time    `json:"expires,omitzero"`
	Resources bool         `json:"resources"`
	Prompts   bool         `json:"prompts"`
	Private   bool         `json:"private,omitempty"`
	Mended    bool         `json:"mended,omitempty"`
	Tools     []cachedTool `json:"tools"`
	Record    *Record      `json:"record,omitempty"`
}

// A cachedTool keeps its JSON parts as strings, so that they come back byte for byte.
type cachedTool struct {
	Name         string `json:"name"`
	Title        string `json:"title,omitempty"`
	Description  string `json:"description,omitempty"`
	InputSchema  string `json:"input_schema"`
	OutputSchema string `json:"output_schema,omitempty"`
	Annotations  string `json:"annotations,omitempty"`
	Meta         string `json:"meta,omitempty"`
	Icons        string `json:"icons,omitempty"`
	Execution    string `json:"execution,omitempty"`
}

func toCached(t Tool) cachedTool {
	return cachedTool{
		Name: t.Name, Title: t.Title, Description: t.Description,
		InputSchema: string(t.InputSchema), OutputSchema: string(t.OutputSchema), Annotations: string(t.Annotations),
		Meta: string(t.Meta), Icons: string(t.Icons), Execution: string(t.Execution),
	}
}

// tool leaves ReadOnly false: a cached hint never counts.
func (c cachedTool) tool() Tool {
	raw := func(text string) json.RawMessage { return append(json.RawMessage(nil), text...) }
	t := Tool{
		Name: c.Name, Title: c.Title, Description: c.Description,
		InputSchema: raw(c.InputSchema), OutputSchema: raw(c.OutputSchema), Annotations: raw(c.Annotations),
		Meta: raw(c.Meta), Icons: raw(c.Icons), Execution: raw(c.Execution),
	}
	t.derive()
	return t
}

func cachePath(stateDir, key string) string { return filepath.Join(stateDir, "tools", key+".json") }

// Save stores l under key, which must be a digest.
func Save(stateDir, key string, l *Listing) error {
	content := cacheContent{Resources: l.Resources, Prompts: l.Prompts, Private: l.Private, Mended: l.Mended, Record: l.Record}
	if l.TTL > 0 {
		content.Expires = time.Now().Add(l.TTL).UTC()
	}
	for _, t := range l.Tools {
		content.Tools = append(content.Tools, toCached(t))
	}
	encoded, err := json.Marshal(content)
	if err != nil {
		return err
	}
	file := cacheFile{Version: cacheVersion, Content: encoded}
	file.Checksum = file.checksum(key)
	data, err := json.Marshal(file)
	if err != nil {
		return err
	}
	return statefile.Write(cachePath(stateDir, key), data)
}

// Forget removes what is stored under key, if anything is.
func Forget(stateDir, key string) error {
	if err := os.Remove(cachePath(stateDir, key)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Load returns the list stored under key, or nil if there is none that is whole, current and of a known version.
func Load(stateDir, key string) *Listing {
	content, ok := readCache(stateDir, key)
	expired := !content.Expires.IsZero() && !time.Now().Before(content.Expires)
	if !ok || expired {
		return nil
	}
	statefile.Touch(cachePath(stateDir, key))
	l := &Listing{
		Resources: content.Resources, Prompts: content.Prompts, Private: content.Private, Mended: content.Mended,
		Cached: true, Record: content.Record,
	}
	for _, cached := range content.Tools {
		t := cached.tool()
		for _, part := range t.jsonParts() {
			if nestsDeeperThan(maxNesting, *part) { // version 1 had no such limit
				return nil
			}
		}
		l.Tools = append(l.Tools, t)
	}
	return l
}

func readCache(stateDir, key string) (content cacheContent, ok bool) {
	var file cacheFile
	data, err := textfile.ReadFile(cachePath(stateDir, key), maxCacheBytes)
	if err != nil || json.Unmarshal(data, &file) != nil {
		return content, false
	}
	knownVersion := file.Version >= oldestCacheVersion && file.Version <= cacheVersion
	intact := file.Checksum == file.checksum(key)
	if !knownVersion || !intact {
		return content, false
	}
	err = json.Unmarshal(file.Content, &content)
	return content, err == nil
}
