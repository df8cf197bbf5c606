// Package fleet reaches all of a user's running gateways through their sockets, and has the types in which they answer.
package fleet

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/states"
)

// Recent is how long a failure keeps a server that works among those to check, as on the status page.
const Recent = 5 * time.Minute

// A Gateway is one running program. All but ID and Error is its own answer.
type Gateway struct {
	ID     string `json:"-"`
	PID    int    `json:"pid"`
	Name   string `json:"name,omitempty"`
	Folder string `json:"folder,omitempty"`
	// Error says why it gave no answer.
	Error string `json:"error,omitempty"`
	// These three are from the status page's program.json.
	Waiting     bool     `json:"waiting,omitempty"`
	ConfigError string   `json:"config_error,omitempty"`
	Warnings    []string `json:"warnings,omitempty"`

	Servers []Row `json:"servers,omitempty"`
}

// A Row is one instance's status, with what only its gateway knows.
type Row struct {
	mcpkeep.Report
	// Gateway is the gateway's process id, and Folder its working directory.
	Gateway int    `json:"gateway"`
	Folder  string `json:"folder,omitempty"`
	// FailedCalls counts the calls that have failed within [Recent].
	FailedCalls int `json:"failed_calls,omitempty"`
	// Retry is the command that restarts it.
	Retry string `json:"retry,omitempty"`
	// Key names it on the page of all gateways.
	Key string `json:"key,omitempty"`
}

// Failing reports whether the server cannot take a call now, for a reason that nobody chose.
func (r Row) Failing(now time.Time) bool {
	switch r.State {
	case states.Stopped:
		return r.Cause == fault.InvalidConfig
	case states.Degraded, states.Suspect, states.Parked:
		return true
	default:
		return r.Error != "" || r.BreakerOpenUntil.After(now) || !r.ThrottledUntil.IsZero()
	}
}

// JSON serves what answer returns.
func JSON[T any](answer func(*http.Request) T) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(answer(r)) // fails only if the client has gone
	})
}

// UsualStateDir is the command line's when nothing names another. It is empty for a user who has no home.
func UsualStateDir() string {
	base, err := userStateDir()
	if err != nil {
		return ""
	}
	return filepath.Join(base, "mcpkeep")
}

func userStateDir() (string, error) {
	if runtime.GOOS == "windows" || runtime.GOOS == "darwin" {
		return os.UserConfigDir()
	}
	if dir := os.Getenv("XDG_STATE_HOME"); dir != "" {
		return dir, nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "state"), err
}
