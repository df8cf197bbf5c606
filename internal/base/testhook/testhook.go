// Package testhook lets this module's tests reach settings that are not public.
package testhook

import "github.com/mcpkeep/mcpkeep/internal/base/timing"

// Overrides are the private settings of one mcpkeep.Options.
type Overrides struct {
	// Waits replaces the fixed waits, so that tests with real processes are quick.
	Waits *timing.Waits
	// OSVEndpoint points the malware check at a mock.
	OSVEndpoint string
}

// Of returns the overrides of a *mcpkeep.Options, a type that this layer cannot name.
// Package mcpkeep sets it.
var Of func(options any) *Overrides
