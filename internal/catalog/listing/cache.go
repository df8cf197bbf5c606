package listing

import (
	"encoding/json"
	"path/filepath"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/base/textfile"
)

const (
	cacheVersion  = 1
	maxCacheBytes = 64 << 20
)

// A cacheFile's checksum covers the key and the bytes of the content, so that damage that leaves
// valid JSON, or a file under the wrong name, is a miss too.
type cacheFile struct {
	Version  int             `json:"version"`
	Checksum string          `json:"sha256"`
	Content  json.RawMessage `json:"content"`
}

type cacheContent struct {
	Expires   time.Time    `json:"expires,omitzero"`
	Resources bool         `json:"resources"`
	Prompts   bool         `json:"prompts"`
	Tools     []cachedTool `json:"tools"`
}

// A cachedTool keeps its schemas as strings, so that they come back byte for byte.
type cachedTool struct {
	Name         string `json:"name"`
	Title        string `json:"title,omitempty"`
	Description  string `json:"description,omitempty"`
	InputSchema  string `json:"input_schema"`
	OutputSchema string `json:"output_schema,omitempty"`
	Annotations  string `json:"annotations,omitempty"`
}

func cachePath(stateDir, key string) string { return filepath.Join(stateDir, "tools", key+".json") }

// Save stores l under key, which must be a digest.
func Save(stateDir, key string, l *Listing) error {
	content := cacheContent{Resources: l.Resources, Prompts: l.Prompts}
	if l.TTL > 0 {
		content.Expires = time.Now().Add(l.TTL).UTC()
	}
	for _, t := range l.Tools {
		content.Tools = append(content.Tools,
			cachedTool{t.Name, t.Title, t.Description, string(t.InputSchema), string(t.OutputSchema), string(t.Annotations)})
	}
	encoded, err := json.Marshal(content)
	if err != nil {
		return err
	}
	data, err := json.Marshal(cacheFile{cacheVersion, statefile.Digest(key, string(encoded)), encoded})
	if err != nil {
		return err
	}
	return statefile.Write(cachePath(stateDir, key), data)
}

// Load returns the list stored under key, or nil if there is none that is whole, current and of this version.
func Load(stateDir, key string) *Listing {
	var file cacheFile
	var content cacheContent
	data, err := textfile.ReadFile(cachePath(stateDir, key), maxCacheBytes)
	if err != nil || json.Unmarshal(data, &file) != nil || file.Version != cacheVersion ||
		file.Checksum != statefile.Digest(key, string(file.Content)) || json.Unmarshal(file.Content, &content) != nil ||
		!content.Expires.IsZero() && !time.Now().Before(content.Expires) {
		return nil
	}
	raw := func(text string) json.RawMessage { return append(json.RawMessage(nil), text...) }
	l := &Listing{Resources: content.Resources, Prompts: content.Prompts, Cached: true}
	for _, c := range content.Tools {
		// ReadOnly stays false: a cached hint never counts.
		t := Tool{Name: c.Name, Title: c.Title, Description: c.Description,
			InputSchema: raw(c.InputSchema), OutputSchema: raw(c.OutputSchema), Annotations: raw(c.Annotations)}
		t.Findings = scan(&t)
		l.Tools = append(l.Tools, t)
	}
	return l
}
