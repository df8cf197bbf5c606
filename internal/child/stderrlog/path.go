package stderrlog

import (
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
)

// PreviousSuffix follows the path of a log that was full, and has been moved aside.
const PreviousSuffix = ".1"

const digestLength = 8

// OwnPath returns where this process logs a server. Projects often use one name for different servers, so the
// path also depends on the working directory, and on the config file, if there is one.
func OwnPath(stateDir, server, configFile string) string {
	name := statefile.Name(server) + thisFolder() + statefile.Digest(statefile.RealPath(configFile))[:digestLength]
	return filepath.Join(stateDir, "logs", name+".log")
}

// Path returns the log that a reader means by a server's name: the latest of the working directory, or else the latest
// of all. With none, it is the one that an earlier release would have written.
func Path(stateDir, server string) string {
	folder, name := filepath.Join(stateDir, "logs"), statefile.Name(server)
	entries, _ := os.ReadDir(folder) // there may be no folder yet
	for _, prefix := range []string{name + thisFolder(), name + "."} {
		latest, latestAt := "", time.Time{}
		for _, entry := range entries {
			if !strings.HasPrefix(entry.Name(), prefix) || !strings.HasSuffix(entry.Name(), ".log") {
				continue
			}
			if info, err := entry.Info(); err == nil && info.ModTime().After(latestAt) {
				latest, latestAt = entry.Name(), info.ModTime()
			}
		}
		if latest != "" {
			return filepath.Join(folder, latest)
		}
	}
	return filepath.Join(folder, name+".log")
}

func thisFolder() string {
	folder, _ := os.Getwd() // one that is gone is as good a project as any
	return "." + statefile.Digest(statefile.RealPath(folder))[:digestLength] + "."
}
