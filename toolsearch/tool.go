package toolsearch

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
)

// Name is the name of [Tool]. No tool of a supervisor's can have it, since theirs begin with "mcp__".
const Name = "search_tools"

const (
	defaultFinds = 5
	maxFinds     = 20
	// summaryLength bounds a description in an answer. The model gets the whole with the definition.
	summaryLength = 200
)

// Tool returns the definition to offer a model in place of the indexed tools.
func Tool() mcpkeep.Tool {
	return mcpkeep.Tool{
		Name: Name, ReadOnly: true,
		Description: "Find more tools. Only some of your tools are listed, so search before you conclude that you lack one. " +
			"Search once for each thing that you need to do. What is found can then be called by its own name.",
		InputSchema: fmt.Appendf(nil, `{"type":"object","properties":{`+
			`"query":{"type":"string","description":"A few words for what the tool does and to what, or its exact name."},`+
			`"limit":{"type":"integer","minimum":1,"maximum":%d,"description":"How many to find. The default is %d."}`+
			`},"required":["query"]}`, maxFinds, defaultFinds),
	}
}

// Answer runs a model's call of [Tool]. Give the model the result, and add found to the tools that it is sent.
// Bad arguments give a result with IsError, which tells the model what is wrong.
func (x *Index) Answer(arguments json.RawMessage) (result *mcp.CallToolResult, found []mcpkeep.Tool) {
	request := struct {
		Query string  `json:"query"`
		Limit float64 `json:"limit"`
	}{Limit: defaultFinds}
	if json.Unmarshal(arguments, &request) != nil || strings.TrimSpace(request.Query) == "" || request.Limit < 1 {
		result = textResult(`The arguments must be an object whose "query" is text that is not empty, ` +
			`and whose "limit", if it has one, is a number of at least 1.`)
		result.IsError = true
		return result, nil
	}
	found = x.Search(request.Query, int(min(request.Limit, maxFinds)))
	if len(found) == 0 {
		return textResult("No tool has any of those words. Try others, or the name of the service."), nil
	}
	lines := []string{"These tools can now be called by name, the best match first:"}
	for _, tool := range found {
		lines = append(lines, tool.Name+": "+redact.Clip(strings.Join(strings.Fields(tool.Description), " "), summaryLength))
	}
	return textResult(strings.Join(lines, "\n")), found
}

func textResult(text string) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}
}
