package main

import (
	"encoding/json"
	"math/rand/v2"
	"strconv"
	"strings"
)

// arguments is what every client is given to encode. z marks the end of v for the server.
type arguments struct {
	V any `json:"v"`
	Z int `json:"z"`
}

type payload struct {
	name string
	arguments
	// size is that of the text, or the number of records, that must come back.
	size int
}

type record struct {
	Number int      `json:"number"`
	Title  string   `json:"title"`
	Open   bool     `json:"open"`
	Score  float64  `json:"score"`
	Labels []string `json:"labels"`
}

const kib, mib = 1 << 10, 1 << 20

func smallText() payload { return text("32 B", strings.Repeat("x", 32)) }
func largeText() payload { return text("1 MiB of plain text", strings.Repeat("x", mib)) }

func text(name, value string) payload { return payload{name, arguments{V: value}, len(value)} }

// statements have more quotes, backslashes and text that is not ASCII than most code has.
var statements = []string{
	"\tif err := f(\"naïve\"); err != nil { // 日本語 <b> & C:\\tmp\n\t\treturn err\n\t}\n",
	"\tfor i, name := range names {\n\t\tfmt.Fprintf(w, \"%d\\t%q\\n\", i, name)\n\t}\n",
	"\tpattern := regexp.MustCompile(`^\\s*\"(\\w+)\"\\s*:\\s*(\\d+)$`)\n",
	"\t// The café closes at 22:00 — see the notes by José.\n",
	"\tswitch unit {\n\tcase \"µs\", \"ms\":\n\t\tscale /= 1000\n\tdefault:\n\t\tok = false\n\t}\n",
	"\tpath := filepath.Join(\"C:\\\\Users\", user.Name, \"settings.json\")\n",
	"\tbody := \"{\\\"status\\\": \\\"done ✅\\\", \\\"mood\\\": \\\"🎉\\\"}\"\n",
	"\tif len(queue) > 0 && attempts < limit {\n\t\tnext, queue = queue[0], queue[1:]\n\t}\n",
	"\treturn nil\n}\n\n// load reads what an earlier run has saved.\nfunc load(ctx context.Context) error {\n",
	"\tlog.Info(\"request finished\", \"method\", r.Method, \"status\", status)\n",
}

// source draws statements in a fixed but irregular order, since a processor learns one that repeats.
func source(name string, bytes int) payload {
	random := rand.New(rand.NewPCG(1, 1))
	var code strings.Builder
	for code.Len() < bytes {
		code.WriteString(statements[random.IntN(len(statements))])
	}
	return text(name, code.String())
}

func largeSource() payload { return source("1 MiB of source code", mib) }

// denseSource is the hardest case for mcpkeep, which escapes all that is not ASCII for a child.
func denseSource() payload {
	return text("1 MiB of one statement repeated", strings.Repeat(statements[0], mib/len(statements[0])))
}

func records(name string, bytes int) payload {
	var all []record
	for size := 0; size < bytes; {
		n := len(all)
		all = append(
			all,
			record{
				n,
				"Crash in the café's \"export\" step " + strconv.Itoa(n),
				n%3 == 0,
				float64(n) / 8,
				[]string{"bug", "ui"},
			},
		)
		encoded, _ := json.Marshal(all[n])
		size += len(encoded)
	}
	return payload{name, arguments{V: map[string][]record{"records": all}}, len(all)}
}

// recordsIn counts the records of structured content, as either library decodes it.
func recordsIn(content any) int {
	object, _ := content.(map[string]any)
	list, _ := object["records"].([]any)
	return len(list)
}
