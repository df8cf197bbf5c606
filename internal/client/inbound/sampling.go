package inbound

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/guard"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

func (h *Handler) sample(ctx context.Context, q question) (json.RawMessage, error) {
	if q.host.Sample == nil && q.host.Answer == nil {
		return nil, unsupported(q.method)
	}
	h.Requests.Add(1)
	run := h.sampleWithinLimits
	if q.host.Answer != nil {
		run = h.relayIfApproved
	}
	result, err := guard.Call(func() (json.RawMessage, error) { return run(ctx, q) })
	if err != nil {
		h.Errors.Add(1)
		q.host.Logger.Warn("a sampling request failed", "error", h.Secrets.Excerpt(err.Error(), maxLogCharacters))
	}
	return result, err
}

func (h *Handler) relayIfApproved(ctx context.Context, q question) (json.RawMessage, error) {
	if q.host.Untrusted() {
		params, err := readSampling(q.params)
		if err != nil {
			return nil, err
		}
		if err := h.approve(ctx, q, params); err != nil {
			return nil, err
		}
	}
	return h.relay(ctx, q)
}

func (h *Handler) sampleWithinLimits(ctx context.Context, q question) (json.RawMessage, error) {
	policy := h.Server.Sampling
	if !h.withinRate() {
		return nil, fmt.Errorf("more than %d sampling requests in a minute (sampling.max_rpm)", policy.MaxPerMinute)
	}
	params, err := readSampling(q.params)
	if err != nil {
		return nil, err
	}
	model, err := h.chooseModel(params.ModelPreferences)
	if err != nil {
		return nil, err
	}
	if params.MaxTokens <= 0 || params.MaxTokens > int64(policy.MaxTokens) {
		params.MaxTokens = int64(policy.MaxTokens)
	}
	rounds := toolRounds(params.Messages)
	if offersTools(params) {
		rounds++
	}
	if rounds > *policy.MaxToolRounds {
		return nil, fmt.Errorf("tool use is limited to %d rounds (sampling.max_tool_rounds)", *policy.MaxToolRounds)
	}
	if q.host.Untrusted() {
		if err := h.approve(ctx, q, params); err != nil {
			return nil, err
		}
	}
	q.host.Logger.Log(ctx, slogLevel(policy.LogLevel), "sampling",
		"model", h.Secrets.Excerpt(model, 100), "max_tokens", params.MaxTokens, "messages", len(params.Messages))
	result, err := ask(ctx, h, q, policy.Timeout, func(ctx context.Context) (*mcp.CreateMessageWithToolsResult, error) {
		return q.host.Sample(ctx, model, params)
	})
	if err != nil {
		return nil, err
	}
	if result == nil {
		return nil, errors.New("the host returned no result")
	}
	h.ToolUses.Add(int64(toolUses(result.Content)))
	return rawjson.Encode(result)
}

func readSampling(raw json.RawMessage) (*mcp.CreateMessageWithToolsParams, error) {
	if failure := jsonrpc.CheckDensity(raw); failure != nil {
		return nil, invalidParams("%s", failure.Error())
	}
	params := &mcp.CreateMessageWithToolsParams{}
	if err := json.Unmarshal(raw, params); err != nil {
		return nil, invalidParams("the sampling request is malformed: %v", err)
	}
	params.Messages = slices.DeleteFunc(params.Messages, func(m *mcp.SamplingMessageV2) bool { return m == nil })
	return params, nil
}

func (h *Handler) approve(ctx context.Context, q question, params *mcp.CreateMessageWithToolsParams) error {
	resume := q.clock.Begin()
	defer resume()
	_, err := ask(ctx, h, q, h.Server.Elicitation.Timeout, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, q.host.Approve(ctx, params)
	})
	if err != nil {
		return fmt.Errorf("sampling was not approved: %w", err)
	}
	return nil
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
		if toolUses(message.Content) > 0 {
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
