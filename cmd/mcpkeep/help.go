package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// takes is cobra's argument check, with a message that shows the usage.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		return nil
	}
}

// addBuiltIns adds cobra's own two commands. Left as they come, they answer a mistake with help and exit status 0.
func addBuiltIns(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	help := subcommand(root, "help")
	help.Example = "  mcpkeep help doctor"
	help.Args = func(_ *cobra.Command, topic []string) error {
		_, _, err := root.Find(topic)
		return err
	}

	root.InitDefaultCompletionCmd()
	completion := subcommand(root, "completion")
	completion.Example = "  source <(mcpkeep completion bash)"
	completion.Args = cobra.ArbitraryArgs
	completion.RunE = func(cmd *cobra.Command, _ []string) error { // reached only if no shell's command matched
		var shells []string
		for _, shell := range cmd.Commands() {
			shells = append(shells, shell.Name())
		}
		return fmt.Errorf("usage: %s %s", cmd.CommandPath(), strings.Join(shells, "|"))
	}
}

func subcommand(root *cobra.Command, name string) *cobra.Command {
	all := root.Commands()
	return all[slices.IndexFunc(all, func(cmd *cobra.Command) bool { return cmd.Name() == name })]
}
