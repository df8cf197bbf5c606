// Command specclient is the client that the official MCP conformance suite tests. It uses only
// mcpkeep's public API. The suite passes the server's URL, and the scenario in the environment.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
)

const server = "suite"

// scenario is what the suite tells its client.
type scenario struct {
	name         string
	ClientID     string `json:"client_id"`
	ClientSecret string `json:"client_secret"`
	PrivateKey   string `json:"private_key_pem"`
	WorkloadJWT  string `json:"valid_jwt"`
	IDToken      string `json:"idp_id_token"`
	IDPIssuer    string `json:"idp_issuer"`
	IDPClientID  string `json:"idp_client_id"`
	ToolCalls    []struct {
		Name      string
		Arguments json.RawMessage
	}
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run() error {
	s := scenario{name: os.Getenv("MCP_CONFORMANCE_SCENARIO")}
	if err := json.Unmarshal([]byte(cmp.Or(os.Getenv("MCP_CONFORMANCE_CONTEXT"), "{}")), &s); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "specclient-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	entry := config.Server{URL: os.Args[len(os.Args)-1], Retry: config.Retry{FirstRetries: new(0)}}
	if entry.OAuth, err = s.oauth(dir); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 25*time.Second)
	defer cancel()
	sup, err := mcpkeep.New(
		&config.Config{Servers: map[string]config.Server{server: entry}},
		&mcpkeep.Options{Login: browse, Elicit: accept},
	)
	if err != nil {
		return err
	}
	if err = sup.WaitReady(ctx); err == nil {
		err = s.play(ctx, sup)
	}
	return errors.Join(err, sup.Close(ctx))
}

func (s scenario) oauth(dir string) (*config.OAuth, error) {
	if !strings.HasPrefix(s.name, "auth/") {
		return nil, nil //nolint:nilnil // nil is the config's way to say no OAuth
	}
	o := &config.OAuth{
		ClientID:          s.ClientID,
		ClientSecret:      s.ClientSecret,
		ClientMetadataURL: "https://conformance-test.local/client-metadata.json",
	}
	file := filepath.Join(dir, "credential")
	switch {
	case s.IDToken != "":
		o.Flow, o.AssertionFile = config.Enterprise, file
		o.IDPIssuer, o.IDPClientID = s.IDPIssuer, s.IDPClientID
	case s.WorkloadJWT != "":
		o.Flow, o.AssertionFile = config.JWTBearer, file
	case s.PrivateKey != "":
		o.Flow, o.PrivateKeyFile = config.ClientCredentials, file
	case strings.Contains(s.name, "client-credentials"):
		o.Flow = config.ClientCredentials
	}
	return o, os.WriteFile(file, []byte(s.IDToken+s.WorkloadJWT+s.PrivateKey), 0o600)
}

// browse is a browser: the suite's authorization server redirects it straight to our callback.
func browse(ctx context.Context, _, authURL string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, authURL, nil)
	if err != nil {
		return "", err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", err
	}
	return "", resp.Body.Close()
}

func accept(_ context.Context, _ string, params *mcp.ElicitParams) (*mcp.ElicitResult, error) {
	answer := &mcp.ElicitResult{Action: "accept", Content: map[string]any{}}
	if schema, _ := json.Marshal(params.RequestedSchema); strings.Contains(string(schema), `"confirmed"`) {
		answer.Content["confirmed"] = true
	}
	return answer, nil
}

// play makes the scenario's calls, or else calls every tool, as an agent might.
func (s scenario) play(ctx context.Context, sup *mcpkeep.Supervisor) error {
	for _, c := range s.ToolCalls {
		call(ctx, sup, c.Name, c.Arguments)
	}
	arguments := map[string]json.RawMessage{"add_numbers": json.RawMessage(`{"a":5,"b":3}`)}
	tools := sup.Tools()
	for _, tool := range tools {
		if tool.RemoteName == "json_schema_2020_12_tool" {
			arguments["json_schema_echo"] = json.RawMessage(`{"schema":` + string(tool.InputSchema) + `}`)
		} else if strings.Contains(string(tool.InputSchema), `"region"`) {
			arguments[tool.RemoteName] = json.RawMessage(`{"region":"us-west1"}`)
		}
	}
	for _, tool := range tools {
		if len(s.ToolCalls) == 0 && tool.RemoteName != "json_schema_2020_12_tool" {
			call(ctx, sup, tool.RemoteName, arguments[tool.RemoteName])
		}
	}
	if s.name != "http-standard-headers" {
		return nil
	}
	return sup.Do(ctx, server, useResourcesAndPrompts)
}

// call logs in again if the server wants that. The suite judges by what reaches its server.
func call(ctx context.Context, sup *mcpkeep.Supervisor, tool string, arguments json.RawMessage) {
	_, err := sup.CallRemote(ctx, server, tool, arguments)
	if detail, ok := errors.AsType[*mcpkeep.Error](err); ok &&
		slices.Contains([]string{"insufficient_scope", "login_needed", "unauthorized"}, detail.Cause) {
		if err = sup.Login(ctx, server); err == nil {
			_, err = sup.CallRemote(ctx, server, tool, arguments)
		}
	}
	fmt.Fprintln(os.Stderr, tool+":", err)
}

func useResourcesAndPrompts(ctx context.Context, session *mcp.ClientSession) error {
	resources, err := session.ListResources(ctx, nil)
	if err == nil && len(resources.Resources) > 0 {
		_, err = session.ReadResource(ctx, &mcp.ReadResourceParams{URI: resources.Resources[0].URI})
	}
	if err != nil {
		return err
	}
	prompts, err := session.ListPrompts(ctx, nil)
	if err == nil && len(prompts.Prompts) > 0 {
		_, err = session.GetPrompt(ctx, &mcp.GetPromptParams{Name: prompts.Prompts[0].Name})
	}
	return err
}
