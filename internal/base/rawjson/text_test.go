package rawjson_test

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

// checkString puts any bytes between quotes. encoding/json must agree on whether that is a string, and on its text.
func checkString(t *testing.T, inside []byte) {
	quoted := []byte(`"` + string(inside) + `"`)
	var want string
	isString := json.Unmarshal(quoted, &want) == nil
	if got, ok := rawjson.Text(quoted); ok != isString || got != want {
		t.Fatalf("the text of %q: got %q, %t, want %q, %t", quoted, got, ok, want, isString)
	}
	if !isString {
		return
	}
	for _, after := range []string{"", `,"\"next\""]`} {
		if end, _ := rawjson.ValueEnd([]byte(string(quoted)+after), 0); end != len(quoted) {
			t.Fatalf("%q before %q ends at %d, want %d", quoted, after, end, len(quoted))
		}
	}
	if end, _ := rawjson.ValueEnd(quoted[:len(quoted)-1], 0); end != -1 {
		t.Fatalf("%q ends at %d without its last quote", quoted, end)
	}
	escaped := rawjson.ASCII(quoted)
	isASCII := !bytes.ContainsFunc(escaped, func(c rune) bool { return c > 0x7f })
	if !isASCII || valueOf(t, escaped) != want {
		t.Fatalf("%q in ASCII is %q", quoted, escaped)
	}
}

var (
	properPieces = []string{
		"a", "u", " ", "!#[]", "\x7f", "eight ch", "a run of more than two words", "é", "日本語", "🎉", "\uFFFD",
		`\"`, `\\`, `\\\"`, `\/`, `\b`, `\f`, `\n`, `\r`, `\t`, `\u0000`, `\u00e9`, `\uFFFD`, `\ud83c\uDF89`,
		`\ud83c`, `\udf89`, "\xff", "\xa2", "\xdc", "\xe6\x97", "\xed\xa0\x80",
	}
	brokenPieces = []string{
		`"`, `\`, `\x`, `\'`, `\u12`, `\u12g4`, `\u+123`, `\U0041`, `\ud83c\udfzz`, "\n", "\x00", "\x1f",
	}
)

func TestRandomStringsAreReadAsTheLibraryDoes(t *testing.T) {
	random := mcptest.NewRandom(2)
	for range 10_000 {
		var inside []byte
		for range random.IntN(16) {
			pieces := properPieces
			if random.IntN(30) == 0 {
				pieces = brokenPieces
			}
			inside = append(inside, random.Pick(pieces...)...)
		}
		checkString(t, inside)
	}
}

func TestEveryByteIsReadAsTheLibraryDoesAtEveryPlaceInAWord(t *testing.T) {
	for c := range 256 {
		for place := range 18 {
			inside := []byte(`\"` + strings.Repeat("x", 18))
			inside[2+place] = byte(c)
			checkString(t, inside)
		}
	}
}

func TestLongStringsAreReadAsTheLibraryDoes(t *testing.T) {
	plain := strings.Repeat("x", 300<<10)
	for _, last := range []string{"", `\n`, "é", "\n", `\`} {
		checkString(t, []byte(plain+last))
	}
}

func FuzzString(f *testing.F) {
	f.Add([]byte(strings.Join(properPieces, "")))
	for _, piece := range brokenPieces {
		f.Add([]byte(`some \"text\" ` + piece))
	}
	f.Fuzz(checkString)
}

func BenchmarkLargeString(b *testing.B) {
	random := mcptest.NewRandom(3)
	var code strings.Builder
	for code.Len() < 1<<20 {
		code.WriteString(random.Pick("\tif err != nil {\n", "\t\treturn err\n\t}\n", "\tf(\"naïve\", `C:\\tmp`)\n",
			"\t// a comment that goes on for most of its line\n", "\tlog.Info(\"done\", \"status\", status)\n"))
	}
	for name, text := range map[string]string{
		"source": code.String(), "plain": strings.Repeat("x", 1<<20), "Japanese": strings.Repeat("日本語の文章。", 50_000),
	} {
		quoted := rawjson.Quote(text)
		for job, work := range map[string]func(){
			"Text":     func() { rawjson.Text(quoted) },
			"ValueEnd": func() { rawjson.ValueEnd(quoted, 0) },
			"ASCII":    func() { rawjson.ASCII(quoted) },
		} {
			b.Run(job+"/"+name, func(b *testing.B) {
				b.SetBytes(int64(len(quoted)))
				for b.Loop() {
					work()
				}
			})
		}
	}
}
