package catalog

import (
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
)

// A filteredList is one list of a server's, seen through its entry's filters. It is immutable.
type filteredList struct {
	list       *listing.Listing
	filters    config.Tools
	parallel   bool
	candidates []candidate // the server's tools by name, and then the utility tools
	warnings   []string    // about the filters
}

type candidate struct {
	*listing.Tool
	shown    *listing.Tool // what a model is given
	digests  listing.Digests
	utility  bool // it is ours, and so is never pinned
	forModel bool // it passes the filters, and is not reserved for an app
}

func filter(server string, entry *config.Server, list *listing.Listing) *filteredList {
	f := &filteredList{
		list: list, filters: entry.Tools, parallel: entry.ParallelCalls,
		warnings: misspelt(server, entry.Tools, list),
	}
	tools := withUtilities(entry.Tools, list)
	f.candidates = make([]candidate, len(tools))
	for i, tool := range tools {
		f.candidates[i] = candidate{
			Tool: tool, shown: tool.WithoutTags(), digests: tool.Digests(),
			utility:  i >= len(list.Tools),
			forModel: Allowed(entry.Tools, tool.Name) && !tool.AppOnly,
		}
	}
	return f
}

// withUtilities returns a list's tools, and then the utility tools that go with it.
func withUtilities(filters config.Tools, list *listing.Listing) []*listing.Tool {
	tools := make([]*listing.Tool, 0, len(list.Tools)+len(utilities))
	for i := range list.Tools {
		tools = append(tools, &list.Tools[i])
	}
	for _, u := range utilities {
		if UtilityFor(filters, list, u.Name) != nil {
			tools = append(tools, &u.Tool)
		}
	}
	return tools
}
