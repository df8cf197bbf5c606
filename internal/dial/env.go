package dial

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
)

// withHelperEnv runs a child's env helpers, one after another, and returns the entry with the values that they printed.
// No helper sees another's value. The result shares nothing that it changes with the caller's entry.
func withHelperEnv(ctx context.Context, name string, server config.Server) (config.Server, *fault.Error) {
	if len(server.EnvHelper) == 0 {
		return server, nil
	}
	if err := server.Validate(); err != nil { // the host's resolver may have returned anything
		return server, &fault.Error{Class: fault.Fatal, Cause: fault.InvalidConfig, Err: err}
	}
	env, secrets := map[string]string{}, slices.Clone(server.Secrets)
	maps.Copy(env, server.Env)
	for _, variable := range slices.Sorted(maps.Keys(server.EnvHelper)) {
		value, err := printedValue(runHelper(ctx, name, server.EnvHelper[variable], server))
		if err != nil {
			return server, fault.New(fault.Lost, fault.ResolveFailed, "the helper of %s %w", variable, err)
		}
		env[variable] = value
		secrets = append(append(secrets, redact.InSetting(variable, value)...), value) // however plain it looks
	}
	server.Env, server.Secrets = env, secrets
	return server, nil
}

// printedValue drops the line ends that follow the value, as a shell's $(...) does.
func printedValue(output []byte, err error) (string, error) {
	value := strings.TrimRight(string(output), "\r\n")
	switch {
	case err != nil:
		return "", err
	case strings.TrimSpace(value) == "":
		return "", errors.New("printed nothing; run it by hand to see why")
	}
	return value, nil
}
