package pins

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"syscall"

	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/base/textfile"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
)

const (
	fileVersion  = 1
	maxFileBytes = 64 << 20
)

// errDamaged marks a file that can be read, but holds no pins of any version.
var errDamaged = errors.New("it is damaged")

// File is the path of one server's pins. Any number of processes may use it: writers take turns
// under a lock, and replace it atomically.
//
// It has no checksum. Damage that leaves a valid file can only spoil a definition, which then
// matches no tool.
type File string

type fileContent struct {
	Version int                 `json:"version"`
	Tools   []json.RawMessage   `json:"tools"`
	Earlier map[string][]string `json:"earlier"` // see pin.earlier
}

// Refresh returns what the file holds now. If that is what known was read from, it returns known.
// It does so too if there is no file, so that losing the file unpins nothing in a running program.
func (f File) Refresh(known *Set) *Set {
	info, err := os.Stat(string(f))
	switch {
	case isAbsent(err):
		return known
	case err != nil:
		return f.unusable(err, nil)
	case known != nil && isSameFile(known.source, info):
		return known
	case !info.Mode().IsRegular():
		return f.unusable(errors.New("it is not a regular file"), info)
	}
	data, err := textfile.ReadFile(string(f), maxFileBytes)
	if errors.As(err, new(*fs.PathError)) {
		return f.unusable(err, nil) // with no source, the next Refresh tries again
	}
	if err != nil {
		return f.unusable(fmt.Errorf("%w: %w", errDamaged, err), info)
	}
	read, err := decode(data)
	if err != nil {
		return f.unusable(err, info)
	}
	read.source = info
	return read
}

// RefreshOr is Refresh, but until f exists it reads the pins that are inherited from another file.
// Nothing writes to that one: the first Accept stores them in f.
func (f File) RefreshOr(inherited File, known *Set) *Set {
	own := f.Refresh(known)
	hasOwn := own != nil && !own.inherited && !own.Unsaved()
	if hasOwn {
		return own
	}
	set := inherited.Refresh(known)
	if set != known {
		set.inherited = true
	}
	return set
}

func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

func isSameFile(a, b fs.FileInfo) bool {
	return a != nil && os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}

func (f File) unusable(reason error, source fs.FileInfo) *Set {
	return &Set{Err: fmt.Errorf("the pin file %s is unusable: %w", f, reason), source: source}
}

func decode(data []byte) (*Set, error) {
	var content fileContent
	err := json.Unmarshal(data, &content)
	switch {
	case content.Version > fileVersion:
		return nil, fmt.Errorf("it has version %d, and needs a newer mcpkeep", content.Version)
	case err != nil:
		return nil, fmt.Errorf("%w: %w", errDamaged, err)
	case content.Version != fileVersion || content.Tools == nil:
		return nil, fmt.Errorf("%w: it lacks a version or a list of tools", errDamaged)
	}
	read := &Set{byName: make(map[string]pin, len(content.Tools))}
	for i, definition := range content.Tools {
		tool, err := listing.ParseDefinition(definition)
		if err != nil {
			return nil, fmt.Errorf("%w: tool %d: %w", errDamaged, i+1, err)
		}
		read.byName[tool.Name] = pin{tool: tool, digest: tool.Digests().Whole, earlier: content.Earlier[tool.Name]}
	}
	return read, nil
}

// Create stores a server's first pins, and returns what the file then holds. If another process
// got there first, its pins stand.
func (f File) Create(ctx context.Context, first *Set) (*Set, error) {
	unlock, err := f.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if existing := f.Refresh(nil); existing != nil {
		return existing, nil
	}
	return f.write(first)
}

// Accept adds tools to the file's pins or, if there is no file, to known. It returns what the file
// then holds. A damaged file is first copied aside; one that is unusable for another reason is an error.
func (f File) Accept(ctx context.Context, known *Set, tools []listing.Tool) (*Set, error) {
	unlock, err := f.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	current := f.Refresh(nil)
	switch {
	case current == nil:
		current = known
	case errors.Is(current.Err, errDamaged):
		if err := f.keepDamaged(); err != nil {
			return nil, fmt.Errorf("keeping a copy of the damaged pin file: %w", err)
		}
	case current.Err != nil:
		return nil, current.Err
	}
	return f.write(current.With(tools))
}

func (f File) lock(ctx context.Context) (unlock func(), err error) {
	return statefile.Lock(ctx, string(f)+".lock")
}

// keepDamaged copies the file, where a rename would leave a moment with none, which means first use.
func (f File) keepDamaged() error {
	data, err := statefile.Read(string(f))
	if err != nil {
		return err
	}
	const distinct = 12
	return statefile.Write(string(f)+".damaged-"+statefile.Digest(string(data))[:distinct], data)
}

// encode puts each tool on a line of its own.
func encode(s *Set) []byte {
	var lines [][]byte
	earlier := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(s.byName)) {
		lines = append(lines, s.Definition(name))
		if digests := s.byName[name].earlier; len(digests) > 0 {
			earlier[name] = digests
		}
	}
	encodedEarlier, _ := json.Marshal(earlier) // plain data
	const layout = `{"version":%d,"tools":[` + "\n%s\n" + `],"earlier":%s}` + "\n"
	return fmt.Appendf(nil, layout, fileVersion, bytes.Join(lines, []byte(",\n")), encodedEarlier)
}

// write needs the lock.
func (f File) write(s *Set) (*Set, error) {
	data := encode(s)
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("the pin file %s would pass the limit of %d MiB", f, maxFileBytes>>20)
	}
	if err := statefile.Write(string(f), data); err != nil {
		return nil, err
	}
	info, err := os.Stat(string(f))
	if err != nil {
		return nil, err
	}
	return &Set{byName: s.byName, source: info}, nil
}
