package server

import "github.com/mcpkeep/mcpkeep/config"

// Warnings returns those of the config that the entry came from, whichever entry they are about.
func (d *Definition) Warnings() []config.Problem { return d.source.Load().Warnings }
