package jsonrpc

import (
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// The protocol has two eras. A legacy connection begins with initialize, and a server may make requests on
// it. A modern one has no session: each request says who makes it, and a server asks by a result.
const (
	ModernVersion     = "2026-07-28"
	LastLegacyVersion = "2025-11-25"
	ThirdVersion      = "2025-06-18"
	SecondVersion     = "2025-03-26" // the only one that has batches
	FirstVersion      = "2024-11-05"
)

// LegacyVersions has the published ones, the latest first.
var LegacyVersions = []string{LastLegacyVersion, ThirdVersion, SecondVersion, FirstVersion}

// IsLegacy reports whether a version is one of LegacyVersions.
func IsLegacy(version string) bool { return slices.Contains(LegacyVersions, version) }

// ModernMetaKeys say in each modern request's _meta what a legacy client says once, for its session.
var ModernMetaKeys = []string{
	mcp.MetaKeyProtocolVersion, mcp.MetaKeyClientInfo, mcp.MetaKeyClientCapabilities, mcp.MetaKeyLogLevel,
}

// The names by which the modern era's capabilities, and both eras' _meta, speak of tasks.
const (
	TasksExtension = "io.modelcontextprotocol/tasks"
	RelatedTaskKey = "io.modelcontextprotocol/related-task"
)

// AppsExtension is declared by a client that can show a server's views, and by a server that has some.
const AppsExtension = "io.modelcontextprotocol/ui"

// LogLevels has the least severe first.
var LogLevels = []string{"debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"}

// Includes reports whether asking for logs from one level up brings those of another. "" includes all.
func Includes(asked, level string) bool {
	return slices.Index(LogLevels, asked) <= slices.Index(LogLevels, level)
}
