package config_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"gopkg.in/yaml.v3"

	"github.com/mcpkeep/mcpkeep/config"
)

func schema(t *testing.T) *jsonschema.Resolved {
	t.Helper()
	var s jsonschema.Schema
	if err := json.Unmarshal(config.Schema(), &s); err != nil {
		t.Fatal(err)
	}
	resolved, err := s.Resolve(nil)
	if err != nil {
		t.Fatal(err)
	}
	return resolved
}

// schemaKeys returns names such as "timeout" and "retry.delay".
func schemaKeys(t *testing.T) (keys []string) {
	for name, property := range schema(t).Schema().Defs["server"].Properties {
		if len(property.Properties) == 0 {
			keys = append(keys, name)
		}
		for inner := range property.Properties {
			keys = append(keys, name+"."+inner)
		}
	}
	return keys
}

// validate reads YAML as an editor does, without dates.
func validate(t *testing.T, text string) error {
	t.Helper()
	var document map[string]any
	if err := yaml.Unmarshal([]byte(strings.ReplaceAll(text, ": 2026-07-28", `: "2026-07-28"`)), &document); err != nil {
		t.Fatal(err)
	}
	return schema(t).Validate(document)
}

func TestThePublishedSchemaIsCurrent(t *testing.T) {
	if read(t, "../docs/config.schema.json") != strings.ReplaceAll(string(config.Schema()), "\r\n", "\n") {
		t.Error("docs/config.schema.json is stale; run make generate")
	}
}

// With the two tests below and TestEveryKey, this holds the schema and the loader to the same keys.
func TestTheSampleHasEveryKeyOfTheSchema(t *testing.T) {
	var file struct {
		Servers map[string]map[string]any `yaml:"mcp_servers"`
	}
	if err := yaml.Unmarshal([]byte(read(t, everyKeyFile)), &file); err != nil {
		t.Fatal(err)
	}
	used := map[string]bool{}
	for _, server := range file.Servers {
		for name, value := range server {
			used[name] = true
			section, _ := value.(map[string]any)
			for inner := range section {
				used[name+"."+inner] = true
			}
		}
	}
	for _, key := range schemaKeys(t) {
		if !used[key] && !strings.HasPrefix(key, "oauth.") { // those are tested with their flows
			t.Errorf("%s lacks %s", everyKeyFile, key)
		}
	}
}

func TestSchemaAccepts(t *testing.T) {
	for _, text := range []string{
		read(t, everyKeyFile), read(t, "testdata/mcpkeep.yaml"), "mcp_servers:\nmodel: other",
		native(local + "timeout: '90'\nconnect_timeout: 1m30s\nlazy: Yes\nenabled: 1\nprotocol:\ntools:\nenv: {A: 1}"),
		native(local + "timeout: ${NUMBER}\nlazy: ${OFF}\ntransport: ${T:-stdio}"),
	} {
		clean(t, parse(t, "c.yaml", text))
		if err := validate(t, text); err != nil {
			t.Errorf("%v, in\n%s", err, text)
		}
	}
}

func TestSchemaRejects(t *testing.T) {
	for _, body := range []string{"timout: 1", "timeout: soon", "timeout: -1", "lazy: maybe", "args: a b", "protocol: new", "tools: {exlude: a}"} {
		if validate(t, native(local+body)) == nil {
			t.Errorf("accepted %s", body)
		}
	}
}
