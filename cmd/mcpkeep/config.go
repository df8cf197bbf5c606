package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mcpkeep/mcpkeep/config"
)

func (a *app) configCommand() *cobra.Command {
	var schema, all bool
	cmd := &cobra.Command{
		Use:   "config [SERVER...]",
		Short: "Show the config as it is understood, starting nothing",
		Long: `Show the file's dialect, each entry's effective values with secrets hidden, and any warnings.
Times are in seconds.`,
		Example: `  mcpkeep config -c ~/.gemini/settings.json
  mcpkeep config --schema > mcpkeep.schema.json`,
		ValidArgsFunction: a.completeServers,
		RunE: func(_ *cobra.Command, names []string) error {
			if schema {
				a.out.line(strings.TrimSpace(string(config.Schema())))
				return nil
			}
			cfg, err := a.loadConfig(names...)
			if err != nil {
				return err
			}
			return a.showConfig(cfg, all)
		},
	}
	cmd.Flags().BoolVar(&schema, "schema", false, "print the native format's JSON Schema instead")
	cmd.Flags().BoolVar(&all, "all", false, "show every default too, as --json always does")
	return cmd
}

func (a *app) showConfig(cfg *config.Config, all bool) (result error) {
	shown := struct {
		Dialect config.Dialect                        `json:"dialect"`
		Servers map[string]map[string]json.RawMessage `json:"servers"`
		Errors  map[string]string                     `json:"errors,omitempty"`
	}{cfg.Dialect, map[string]map[string]json.RawMessage{}, map[string]string{}}
	lines := []string{fmt.Sprintf("%s: %s dialect", cell(cfg.Path), cfg.Dialect)}
	for _, name := range serverNames(cfg) {
		server := cfg.Servers[name]
		lines = append(lines, "", a.out.paint(bold, cell(name)))
		if server.Err != nil {
			shown.Errors[name], result = server.Err.Error(), failure{}
			lines = append(lines, "  "+a.out.paint(red, "error: ")+block(server.Err.Error()))
			continue
		}
		shown.Servers[name] = map[string]json.RawMessage{}
		for _, setting := range server.Settings() {
			shown.Servers[name][setting.Key] = setting.Value
			unitMayMislead := setting.Key == "timeout" || setting.Key == "connect_timeout"
			if all || !setting.Default || unitMayMislead {
				lines = append(lines, "  "+setting.Key+": "+block(string(setting.Value)))
			}
		}
	}
	if a.json {
		return cmp.Or(printJSON(a.out, shown, "  "), result)
	}
	a.out.line(strings.Join(lines, "\n"))
	return result
}
