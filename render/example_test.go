package render_test

import (
	"context"
	"fmt"
	"log"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/render"
)

func Example() {
	result := &mcp.CallToolResult{
		Content: []mcp.Content{
			&mcp.TextContent{Text: "Sales rose in May."},
			&mcp.ImageContent{MIMEType: "image/png", Data: make([]byte, 2048)},
		},
		StructuredContent: map[string]int{"april": 40, "may": 52},
	}
	var renderer render.Renderer // with a Dir, it would save the image
	text, failed := renderer.Text(result, nil)
	fmt.Println(text)
	fmt.Println("failed:", failed)
	// Output:
	// Sales rose in May.
	// [image, image/png, 2048 bytes, not saved]
	// {"april":40,"may":52}
	// failed: false
}

// Text takes both of a call's results, so that a model hears of failures too.
func ExampleRenderer_Text() {
	ctx := context.Background()
	sup, err := mcpkeep.New(nil, nil)
	if err != nil {
		log.Fatal(err)
	}
	text, _ := render.Renderer{MaxCharacters: 50_000}.Text(sup.Call(ctx, "mcp__made__up", nil))
	fmt.Println(text)
	if err := sup.Close(ctx); err != nil {
		log.Fatal(err)
	}
	// Output:
	// Error: mcpkeep: tool "mcp__made__up": not sent: no server offers this tool
	// The call did not run. Do not make it again.
}
