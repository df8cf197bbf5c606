package dial

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
)

// withHelperHeaders runs the entry's headers helper, if it has one, and returns the entry with the
// headers that it printed. A failure never quotes the helper or its output: either can hold a secret.
func withHelperHeaders(ctx context.Context, name string, server config.Server) (config.Server, *fault.Error) {
	if server.HeadersHelper == "" || server.URL == "" {
		return server, nil
	}
	failed := func(err error) (config.Server, *fault.Error) {
		return server, fault.New(fault.Lost, fault.ResolveFailed, "the headers helper %w", err)
	}
	output, err := runHelper(ctx, name, server.HeadersHelper, server)
	if err != nil {
		return failed(err)
	}
	var printed map[string]string
	err = json.Unmarshal(output, &printed)
	if err != nil || printed == nil {
		return failed(errors.New(`must print one JSON object of strings, such as {"Authorization": "Bearer …"}`))
	}
	if (config.Server{URL: server.URL, Headers: printed}).Validate() != nil {
		return failed(errors.New("printed a header twice, or one whose name or value HTTP does not allow"))
	}
	return mergeHeaders(server, printed), nil
}

// mergeHeaders shares nothing that it changes with the caller's entry, which the next dial starts from.
func mergeHeaders(server config.Server, printed map[string]string) config.Server {
	headers := map[string]string{}
	maps.Copy(headers, server.Headers)
	secrets := slices.Clone(server.Secrets)
	for name, value := range printed {
		maps.DeleteFunc(headers, func(other, _ string) bool { return strings.EqualFold(other, name) })
		headers[name] = strings.TrimSpace(value)
		secrets = append(secrets, redact.InSetting(name, value)...)
	}
	server.Headers, server.Secrets = headers, secrets
	return server
}
