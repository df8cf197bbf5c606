package catalog

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
)

// BenchmarkList is what one list of 100 tools costs, from its bytes to the catalog.
func BenchmarkList(b *testing.B) {
	const tool = `{"name":"t%d","description":"Reads a file, and returns its text.","inputSchema":{"type":"object",` +
		`"properties":{"path":{"type":"string","description":"Where the file is, relative to the root."},` +
		`"head":{"type":"number","description":"How many lines to return."}},"required":["path"]},` +
		`"annotations":{"readOnlyHint":true}}`
	tools := make([]string, 100)
	for i := range tools {
		tools[i] = fmt.Sprintf(tool, i)
	}
	page := []byte(`{"tools":[` + strings.Join(tools, ",") + `]}`)
	b.ReportAllocs()
	for b.Loop() {
		var list listing.Listing
		if _, err := list.AddPage(page); err != nil {
			b.Fatal(err)
		}
		list.Finish()
		declared("s").Set(Key{Server: "s"}, &config.Server{}, &list, quiet)
	}
}
