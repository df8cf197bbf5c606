package mcpkeep

import "github.com/mcpkeep/mcpkeep/internal/base/timing"

// SetWaits replaces the fixed waits, so that tests with real processes are quick.
func (o *Options) SetWaits(waits *timing.Waits) { o.waits = waits }

// SetOSV points the malware check at a mock.
func (o *Options) SetOSV(endpoint string) { o.osvEndpoint = endpoint }
