package main

import (
	"encoding/json"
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
	size  int
	large bool
}

type record struct {
	Number int      `json:"number"`
	Title  string   `json:"title"`
	Open   bool     `json:"open"`
	Score  float64  `json:"score"`
	Labels []string `json:"labels"`
}

func payloads() []payload {
	const kib, mib = 1 << 10, 1 << 20
	const source = "\tif err := f(\"naïve\"); err != nil { // 日本語 <b> & C:\\tmp\n\t\treturn err\n\t}\n"
	return []payload{
		text("32 B", "x", 32), text("1 MiB", "x", mib),
		text("2 KiB escaped", source, 2*kib), text("1 MiB escaped", source, mib),
		records("2 KiB structured", 2*kib), records("1 MiB structured", mib),
	}
}

func text(name, unit string, bytes int) payload {
	value := strings.Repeat(unit, bytes/len(unit))
	return payload{name, arguments{V: value}, len(value), bytes >= 1<<20}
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
	return payload{name, arguments{V: map[string][]record{"records": all}}, len(all), bytes >= 1<<20}
}

// recordsIn counts the records of structured content, as either library decodes it.
func recordsIn(content any) int {
	object, _ := content.(map[string]any)
	list, _ := object["records"].([]any)
	return len(list)
}
