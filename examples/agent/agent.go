package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/packages/param"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/render"
)

const (
	maxTurns       = 20
	maxTokens      = 4096
	maxResultChars = 100_000
)

type agent struct {
	claude anthropic.Client
	model  anthropic.Model
	sup    *mcpkeep.Supervisor
}

// answer lets the model use tools until it has nothing more to ask.
func (a agent) answer(ctx context.Context, prompt string) (string, error) {
	messages := []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock(prompt))}
	var tools []mcpkeep.Tool
	for range maxTurns {
		// Servers come and go between turns. Old tools keep their places, so the prompt cache survives.
		tools = mcpkeep.UpdateTools(tools, a.sup.Tools())
		reply, err := a.claude.Messages.New(ctx, anthropic.MessageNewParams{
			Model: a.model, MaxTokens: maxTokens, Messages: messages, Tools: definitions(tools),
		})
		if err != nil {
			return "", err
		}
		var said strings.Builder
		var results []anthropic.ContentBlockParamUnion
		for _, block := range reply.Content {
			switch block := block.AsAny().(type) {
			case anthropic.TextBlock:
				said.WriteString(block.Text)
			case anthropic.ToolUseBlock:
				if reply.StopReason == anthropic.StopReasonToolUse { // or its arguments may be cut short
					results = append(results, a.use(ctx, block))
				}
			}
		}
		if len(results) == 0 {
			return said.String(), nil
		}
		messages = append(messages, reply.ToParam(), anthropic.NewUserMessage(results...))
	}
	return "", fmt.Errorf("the model was still using tools after %d turns", maxTurns)
}

// use gives a failure to the model too. Its text says whether calling again is safe.
func (a agent) use(ctx context.Context, request anthropic.ToolUseBlock) anthropic.ContentBlockParamUnion {
	text, failed := render.Renderer{MaxCharacters: maxResultChars}.Text(a.sup.Call(ctx, request.Name, request.Input))
	return anthropic.NewToolResultBlock(request.ID, text, failed)
}

func definitions(tools []mcpkeep.Tool) (all []anthropic.ToolUnionParam) {
	for _, tool := range tools {
		schema, _ := tool.PortableSchema()
		all = append(all, anthropic.ToolUnionParam{OfTool: &anthropic.ToolParam{
			Name:        tool.Name,
			Description: anthropic.String(tool.Description),
			InputSchema: param.Override[anthropic.ToolInputSchemaParam](schema),
		}})
	}
	return all
}
