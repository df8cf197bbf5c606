//go:build !linux

package oauth

import "context"

// notifyOfChanges returns at once, since only Linux's reports are used.
func notifyOfChanges(context.Context, string, func()) {}
