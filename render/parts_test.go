package render_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/render"
)

const png = "\x89PNG\r\n\x1a\n"

func image(mimeType, data string) mcp.Content {
	return &mcp.ImageContent{MIMEType: mimeType, Data: []byte(data)}
}

func words(text string) mcp.Content { return &mcp.TextContent{Text: text} }

func outline(parts []render.Part) string {
	var all []string
	for _, part := range parts {
		all = append(all, part.Text+part.MIMEType)
	}
	return strings.Join(all, "|")
}

func TestPartsHaveTheImagesThatAModelCanTake(t *testing.T) {
	blob := &mcp.EmbeddedResource{Resource: &mcp.ResourceContents{URI: "u:1", Blob: []byte("GIF89a")}}
	for want, content := range map[string][]mcp.Content{
		"(no content)": nil,
		"a\nb\n[image, image/png, 8 bytes]|image/png|\nc": {words("a\U000E0041"), words("b"), image("image/png", png), words("c")},
		"[image, image/png, 8 bytes]|image/png":           {image("image/jpeg", png), words(" ")},
		"[resource u:1, image/gif, 6 bytes]|image/gif":    {blob},
		"[image, image/svg+xml, 6 bytes, not saved]":      {image("image/svg+xml", "<svg/>")},
		"[image, image/png, 0 bytes, not saved]":          {image("image/png", "")},
		"[image, image/png, 4000008 bytes, not saved]":    {image("image/png", png+strings.Repeat("x", 4_000_000))},
	} {
		if parts, failed := (render.Renderer{}).Parts(resultOf(content...), nil); outline(parts) != want || failed {
			t.Errorf("%q, want %q", outline(parts), want)
		}
	}
	parts, _ := render.Renderer{}.Parts(resultOf(slices.Repeat([]mcp.Content{image("image/png", png)}, 21)...), nil)
	if len(parts) != 41 || string(parts[39].Image) != png || !strings.Contains(parts[40].Text, "not saved") {
		t.Errorf("21 images: %q", outline(parts))
	}
	if parts, failed := (render.Renderer{}).Parts(nil, errors.New("boom")); !failed || !strings.Contains(parts[0].Text, "boom") {
		t.Errorf("an error: %q, %t", outline(parts), failed)
	}
}

func TestACutLosesNoImageAndKeepsItsLimit(t *testing.T) {
	long, picture := words(strings.Repeat("é", 300)), image("image/png", png)
	for limit := 1; limit < 750; limit++ {
		parts, _ := render.Renderer{MaxCharacters: limit}.Parts(resultOf(picture, long, picture, long, picture), nil)
		images, length := 0, 0
		for _, part := range parts {
			if (part.Text == "") == (part.Image == nil) || !utf8.ValidString(part.Text) {
				t.Fatalf("%d: %+v", limit, part)
			}
			images, length = images+len(part.Image)/len(png), length+utf8.RuneCountInString(part.Text)
		}
		if images != 3 || length > limit {
			t.Fatalf("%d: %q", limit, outline(parts))
		}
	}
}

func TestTheModelIsToldWhereTheRestIs(t *testing.T) {
	var lines []string
	for i := range 30_000 {
		lines = append(lines, fmt.Sprint("é", i))
	}
	whole := strings.Join(lines, "\n")
	text, _ := render.Renderer{Dir: t.TempDir()}.Text(resultOf(words(whole)), nil)
	notice := regexp.MustCompile(`\n\[\d+ characters left out. The whole text is in (.+), where they begin on line (\d+), at byte (\d+)`)
	match := notice.FindStringSubmatch(text)
	if match == nil || utf8.RuneCountInString(text) > 50_000 {
		t.Fatalf("%d bytes, with the notice %q", len(text), match)
	}
	saved, _ := os.ReadFile(match[1])
	head, _, _ := strings.Cut(text, match[0])
	if string(saved) != whole || match[2] != strconv.Itoa(strings.Count(head, "\n")+1) || match[3] != strconv.Itoa(len(head)) {
		t.Errorf("%q, after %d bytes; %d were saved", match[0], len(head), len(saved))
	}
	for dir, want := range map[string]string{"": "out. To get them, ask for less", filepath.Join(os.Args[0], "x"): "could not be saved"} {
		if text, _ := (render.Renderer{Dir: dir}).Text(resultOf(words(whole)), nil); !strings.Contains(text, want) {
			t.Errorf("with the folder %q, it does not say %q", dir, want)
		}
	}
}
