package render_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/render"
)

func resultOf(content ...mcp.Content) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: content}
}

func TestResults(t *testing.T) {
	text := func(s string) string { return fmt.Sprintf(`"content":[{"type":"text","text":%q}]`, s) }
	const image = `{"type":"image","mimeType":"image/png","data":"AAAA"}`
	const described = "[image, image/png, 3 bytes, not saved]"
	for _, c := range []struct{ name, members, want string }{
		{"nothing", ``, "(no content)"},
		{"blocks", `"content":[{"type":"text","text":"a"},{"type":"text","text":""},` + image +
			`,{"type":"text","text":"b"}]`, "a\n" + described + "\nb"},
		{"audio", `"content":[{"type":"audio","mimeType":"not a type","data":"AAAA"}]`,
			"[audio, unknown type, 3 bytes, not saved]"},
		{"link", `"content":[{"type":"resource_link","name":"n","uri":"u:1","description":"d"}]`,
			"[resource link n: u:1] d"},
		{"resource", `"content":[{"type":"resource","resource":{"uri":"u:1","text":"t","blob":""}},` +
			`{"type":"resource"}]`, "[resource u:1]\nt"},
		{"nested blocks", `"content":[{"type":"tool_result","content":[` + image + `]}]`, described},
		{"the tool's own failure", text("no such row") + `,"isError":true`, "no such row"},

		{"only structured", `"structuredContent":{"id":9007199254740993,"s":"<&>"}`,
			`{"id":9007199254740993,"s":"<&>"}`},
		{"structured adds something", text("2 rows") + `,"structuredContent":{"rows":[1,2]}`,
			"2 rows\n" + `{"rows":[1,2]}`},
		{"structured differs by a digit", text(`[9007199254740992]`) + `,"structuredContent":[9007199254740993]`,
			"[9007199254740992]\n[9007199254740993]"},
		{"structured repeats JSON", text(`{ "b": 2, "a": 1 }`) + `,"structuredContent":{"a":1,"b":2}`,
			`{ "b": 2, "a": 1 }`},
		{"structured wraps the text", text("hi") + `,"structuredContent":{"result":"hi"}`, "hi"},
		{"structured copies an image", `"content":[` + image + `],"structuredContent":{"content":[` + image + `]}`,
			described},
		{"structured is null", text("hi") + `,"structuredContent":null`, "hi"},

		{"reserved _meta", text("hi") + `,"_meta":{"io.modelcontextprotocol/a":1,"modelcontextprotocol.io/a":1,` +
			`"dev.mcp/a":1,"tools.mcp.com/a":1,"progressToken":1}`, "hi"},
		{"the tool's _meta", `"_meta":{"com.example.mcp/a":1,"mcp":2,"traceparent":3}`,
			`_meta: {"com.example.mcp/a":1,"mcp":2}`},
		{"tag characters", `"content":[{"type":"text","text":"a\udb40\udc41\u200d😀"}],` +
			`"structuredContent":["b\udb40\udc7f"]`, "a\u200d😀\n" + `["b"]`},
	} {
		t.Run(c.name, func(t *testing.T) {
			var result mcp.CallToolResult
			if err := json.Unmarshal([]byte("{"+c.members+"}"), &result); err != nil {
				t.Fatal(err)
			}
			entries := len(result.Meta)
			got, failed := render.Renderer{}.Text(&result, nil)
			if got != c.want || failed != result.IsError || len(result.Meta) != entries {
				t.Errorf("%q, %t, _meta %v; want %q", got, failed, result.Meta, c.want)
			}
		})
	}
	if got, failed := (render.Renderer{}).Text(nil, nil); got == "" || failed {
		t.Errorf("no result: %q, %t", got, failed)
	}
}

func TestAttachmentsAreSavedUnderSafeNames(t *testing.T) {
	t.Chdir(t.TempDir())
	dir, _ := filepath.Abs("new")
	data := []byte("\x00data")
	for extension, content := range map[string]mcp.Content{
		"png": &mcp.ImageContent{MIMEType: "IMAGE/PNG; name=x.exe", Data: data},
		"mp3": &mcp.AudioContent{MIMEType: "audio/mpeg", Data: data},
		"bin": &mcp.EmbeddedResource{Resource: &mcp.ResourceContents{
			URI: "file:///../../run.sh", MIMEType: "text/html", Blob: data,
		}},
	} {
		text, _ := render.Renderer{Dir: "new"}.Text(resultOf(content), nil)
		path := regexp.MustCompile(regexp.QuoteMeta(dir) + `.[0-9a-f]+\.` + extension).FindString(text)
		saved, err := os.ReadFile(path)
		if err != nil || string(saved) != string(data) {
			t.Fatalf("%s: %q, %v", text, saved, err)
		}
		if info, _ := os.Stat(path); runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
			t.Errorf("mode %v", info.Mode())
		}
	}
}

func TestAnAttachmentThatIsNotSavedCostsOnlyItself(t *testing.T) {
	empty := t.TempDir()
	for dir, size := range map[string]int{empty: 50<<20 + 1, filepath.Join(os.Args[0], "not-a-folder"): 1} {
		result := resultOf(&mcp.ImageContent{Data: make([]byte, size)}, &mcp.TextContent{Text: "rest"})
		text, failed := render.Renderer{Dir: dir}.Text(result, nil)
		files, _ := os.ReadDir(empty)
		if failed || len(files) > 0 || !strings.Contains(text, "not saved: ") || !strings.HasSuffix(text, "rest") {
			t.Errorf("%q, %t, %v", text, failed, files)
		}
	}
}

func TestOneResultCannotFillTheFolder(t *testing.T) {
	const limit = 500
	result, dir := resultOf(), t.TempDir()
	for i := range limit + 1 {
		result.Content = append(result.Content, &mcp.AudioContent{Data: fmt.Append(nil, i)})
	}
	text, _ := render.Renderer{Dir: dir, MaxCharacters: 1000}.Text(result, nil)
	files, _ := os.ReadDir(dir)
	if len(files) != limit+1 || !strings.Contains(text, "The whole text is in") ||
		!strings.HasSuffix(text, "not saved: over the limit of 500 files for one result]") {
		t.Errorf("%d files, the whole text included, and %q", len(files), text)
	}
}

func TestTheCapKeepsHeadAndTail(t *testing.T) {
	marker := regexp.MustCompile(`\n\[(\d+) characters left out.*\]\n`)
	for _, c := range []struct{ limit, length, want int }{
		{0, 50_001, 50_000}, {-1, 500, 500}, {100, 100, 100}, {100, 101, 100}, {100, 5000, 100},
	} {
		whole := "«" + strings.Repeat("é", c.length-2) + "»"
		text, _ := render.Renderer{MaxCharacters: c.limit}.Text(resultOf(&mcp.TextContent{Text: whole}), nil)
		hasBothEnds := strings.HasPrefix(text, "«é") && strings.HasSuffix(text, "é»")
		if n := utf8.RuneCountInString(text); n > c.want || n < c.want-10 || !hasBothEnds || !utf8.ValidString(text) {
			t.Errorf("%+v: %d characters", c, n)
		}
		leftOut := fmt.Sprint(c.length - utf8.RuneCountInString(marker.ReplaceAllString(text, "")))
		if match := marker.FindStringSubmatch(text); text != whole && (match == nil || match[1] != leftOut) {
			t.Errorf("%+v: %q, but %s were left out", c, match, leftOut)
		}
	}
	text, _ := render.Renderer{MaxCharacters: 2}.Text(resultOf(&mcp.TextContent{Text: "日本語"}), nil)
	if text != "日本" {
		t.Errorf("with no room for a marker: %q", text)
	}
}

func TestAnErrorSaysWhetherToRetryAndWhen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failure := func(outcome error, cause string, wait time.Duration) error {
			err := &mcpkeep.Error{Server: "s", Cause: cause, NextAttempt: time.Now().Add(wait), Err: outcome}
			return fmt.Errorf("wrapped: %w", err)
		}
		own := &jsonrpc.Error{Code: -32603, Message: "boom"}
		for _, c := range []struct {
			err  error
			want string
			safe bool
		}{
			{failure(mcpkeep.ErrNotSent, "busy", -time.Second), "safe to make again.", true},
			{failure(mcpkeep.ErrNotSent, "rate_limited", 29500*time.Millisecond), "again, in 30s.", true},
			{failure(mcpkeep.ErrNotSent, "bad_arguments", 0), "other arguments", true},
			{failure(mcpkeep.ErrNotSent, "not_approved", time.Minute), "Do not make it again", false},
			{failure(mcpkeep.ErrNotSent, "unknown_tool", 0), "Do not make it again", false},
			{failure(mcpkeep.ErrNotSent, "login_needed", time.Minute), "logged in", false},
			{failure(mcpkeep.ErrOutcomeUnknown, "timeout", 0), "may have run", false},
			{failure(mcpkeep.ErrOutcomeUnknown, "child_exited", time.Minute), "again, in 1m0s.", false},
			{failure(errors.Join(mcpkeep.ErrOutcomeUnknown, own), "http_server_error", 0), "may have run", false},
			{failure(own, "server_error", 0), "The server answered", false},
			{errors.New("the host's own"), "may have run", false},
		} {
			text, failed := render.Renderer{}.Text(nil, c.err)
			explains := strings.Contains(text, c.err.Error()) && strings.Contains(text, c.want)
			if !failed || !explains || strings.Contains(text, "is safe") != c.safe {
				t.Errorf("%q, %t; want %q", text, failed, c.want)
			}
		}
	})
}
