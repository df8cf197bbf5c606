package inbound

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

func (h *Handler) sample(ctx context.Context, params *mcp.CreateMessageWithToolsParams, connection *timing.Pauses) (*mcp.CreateMessageWithToolsResult, error) {
	h.Requests.Add(1)
	result, err := h.sampleWithinLimits(ctx, params, connection)
	if err = h.forServer(err); err != nil {
		h.Errors.Add(1)
		h.Logger.Warn("a sampling request failed", "error", err)
		return nil, err
	}
	h.ToolUses.Add(int64(toolUses(result.Content)))
	return result, nil
}

func (h *Handler) sampleWithinLimits(ctx context.Context, asked *mcp.CreateMessageWithToolsParams, connection *timing.Pauses) (*mcp.CreateMessageWithToolsResult, error) {
	policy, host, params := h.Server.Sampling, h.hostOf(ctx), *asked
	if !h.withinRate() {
		return nil, fmt.Errorf("more than %d sampling requests in a minute (sampling.max_rpm)", policy.MaxPerMinute)
	}
	model, err := h.chooseModel(params.ModelPreferences)
	if err != nil {
		return nil, err
	}
	if params.MaxTokens <= 0 || params.MaxTokens > int64(policy.MaxTokens) {
		params.MaxTokens = int64(policy.MaxTokens)
	}
	if rounds := toolRounds(params.Messages); rounds > *policy.MaxToolRounds || rounds == *policy.MaxToolRounds && offersTools(&params) {
		return nil, fmt.Errorf("tool use is limited to %d rounds (sampling.max_tool_rounds)", *policy.MaxToolRounds)
	}
	if h.Server.Untrusted {
		end := pause(ctx, connection)
		_, err := ask(ctx, h, h.Server.Elicitation.Timeout, func(ctx context.Context) (struct{}, error) { return struct{}{}, host.Approve(ctx, &params) })
		if end(); err != nil {
			return nil, fmt.Errorf("sampling was not approved: %w", err)
		}
	}
	h.Logger.Log(ctx, slogLevel(policy.LogLevel), "sampling", "model", h.Secrets.Excerpt(model, 100), "max_tokens", params.MaxTokens, "messages", len(params.Messages))
	result, err := ask(ctx, h, policy.Timeout, func(ctx context.Context) (*mcp.CreateMessageWithToolsResult, error) {
		return host.Sample(ctx, model, &params)
	})
	if err == nil && result == nil {
		err = errors.New("the host returned no result")
	}
	return result, err
}

func (h *Handler) withinRate() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.recent = slices.DeleteFunc(h.recent, func(at time.Time) bool { return time.Since(at) >= time.Minute })
	if len(h.recent) >= h.Server.Sampling.MaxPerMinute {
		return false
	}
	h.recent = append(h.recent, time.Now())
	return true
}

// chooseModel takes the configured model, else the first allowed hint, else the first allowed model.
func (h *Handler) chooseModel(preferences *mcp.ModelPreferences) (string, error) {
	policy := h.Server.Sampling
	var candidates []string
	if policy.Model != "" {
		candidates = []string{policy.Model}
	} else if preferences != nil {
		for _, hint := range preferences.Hints {
			if hint != nil && hint.Name != "" {
				candidates = append(candidates, hint.Name)
			}
		}
	}
	if len(candidates) == 0 {
		candidates = slices.Concat(policy.AllowedModels, []string{""})
	}
	for _, model := range candidates {
		if len(policy.AllowedModels) == 0 || slices.Contains(policy.AllowedModels, model) {
			return model, nil
		}
	}
	return "", fmt.Errorf("model %q is not allowed (sampling.allowed_models)", candidates[0])
}

func offersTools(params *mcp.CreateMessageWithToolsParams) bool {
	return len(params.Tools) > 0 && (params.ToolChoice == nil || params.ToolChoice.Mode != "none")
}

// toolRounds reads the rounds off the conversation, so that concurrent ones do not share a count.
func toolRounds(messages []*mcp.SamplingMessageV2) (rounds int) {
	for _, message := range messages {
		if message != nil && toolUses(message.Content) > 0 {
			rounds++
		}
	}
	return rounds
}

func toolUses(content []mcp.Content) (uses int) {
	for _, block := range content {
		if _, ok := block.(*mcp.ToolUseContent); ok {
			uses++
		}
	}
	return uses
}
