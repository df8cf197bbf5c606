package render

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"path/filepath"
	"slices"

	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
)

const (
	maxAttachmentBytes = 50 << 20
	maxAttachments     = 500 // each file is synced to disk, and a result may have 100,000 blocks
	maxImages          = 20
	maxImageBytes      = 5_000_000 / 4 * 3
)

// attach describes binary content, saves it, and shows it too if it is an image that a model can take.
func (d *draft) attach(kind, mimeType string, data []byte) {
	mediaType, _, _ := mime.ParseMediaType(mimeType)
	actualType := http.DetectContentType(data)
	shown := d.imagesLeft > 0 && len(data) <= maxImageBytes &&
		slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp"}, actualType)
	if shown {
		mediaType = actualType
	}
	label := fmt.Sprintf("%s, %s, %d bytes", kind, cmp.Or(mediaType, "unknown type"), len(data))
	switch path, err := d.saveAttachment(mediaType, data); {
	case err != nil:
		label += ", not saved: " + err.Error()
	case path != "":
		label += ", saved as " + path
	case !shown:
		label += ", not saved"
	}
	d.add("[" + label + "]")
	if shown {
		d.imagesLeft--
		d.images = append(d.images, placedImage{Part{Image: data, MIMEType: mediaType}, len(d.blocks) - 1})
	}
}

func (d *draft) saveAttachment(mediaType string, data []byte) (path string, _ error) {
	if d.attachments++; d.attachments > maxAttachments && d.Dir != "" {
		return "", fmt.Errorf("over the limit of %d files for one result", maxAttachments)
	}
	return d.save(mediaType, data)
}

// save returns no path if there is no Dir. Nothing that the server says reaches the file's name.
func (r Renderer) save(mediaType string, data []byte) (path string, _ error) {
	switch {
	case r.Dir == "":
		return "", nil
	case len(data) > maxAttachmentBytes:
		return "", errors.New("over the limit of 50 MiB")
	}
	sum := sha256.Sum256(data)
	// The tool that opens the file may have another working directory.
	path, err := filepath.Abs(filepath.Join(r.Dir, fmt.Sprintf("%x%s", sum[:12], extension(mediaType))))
	if err != nil {
		return "", err
	}
	return path, statefile.Write(path, data)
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
