package render

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"mime"
	"path/filepath"

	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
)

const maxAttachmentBytes = 50 << 20

// attachment saves binary content and refers to it. Nothing that the server says reaches the file's name.
func (r Renderer) attachment(kind, mimeType string, data []byte) string {
	mediaType, _, _ := mime.ParseMediaType(mimeType)
	label := fmt.Sprintf("%s, %s, %d bytes", kind, cmp.Or(mediaType, "unknown type"), len(data))
	switch {
	case r.Dir == "":
		return "[" + label + ", not saved]"
	case len(data) > maxAttachmentBytes:
		return "[" + label + ", not saved: over the limit of 50 MiB]"
	}
	sum := sha256.Sum256(data)
	// The tool that opens the file may have another working directory.
	path, err := filepath.Abs(filepath.Join(r.Dir, fmt.Sprintf("%x%s", sum[:12], extension(mediaType))))
	if err == nil {
		err = statefile.Write(path, data)
	}
	if err != nil {
		return fmt.Sprintf("[%s, not saved: %v]", label, err)
	}
	return "[" + label + ", saved as " + path + "]"
}

// extension knows only types that opening cannot run.
func extension(mediaType string) string {
	return cmp.Or(map[string]string{
		"image/png": ".png", "image/jpeg": ".jpg", "image/gif": ".gif", "image/webp": ".webp",
		"audio/wav": ".wav", "audio/x-wav": ".wav", "audio/mpeg": ".mp3", "audio/ogg": ".ogg", "audio/flac": ".flac",
		"application/pdf": ".pdf", "application/json": ".json", "application/zip": ".zip", "application/gzip": ".gz",
		"text/plain": ".txt", "text/csv": ".csv",
	}[mediaType], ".bin")
}
