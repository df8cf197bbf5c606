package dial

import (
	"context"
	"encoding/json"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/base/textfile"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

const (
	erasVersion  = 1
	maxEras      = 512
	maxErasBytes = 1 << 20
	erasLockWait = time.Second
)

// eras is the stored list of the servers that ignore server/discover or die of it. It is only a cache: a server that
// refuses initialize is sent server/discover all the same.
type eras struct {
	Version int `json:"version"`
	// LegacyUntil is keyed by eraKey.
	LegacyUntil map[string]time.Time `json:"legacy_until"`
}

// eraKey says which program answers, and shows no secret of its URL or arguments.
func eraKey(server config.Server) string {
	return statefile.Digest(server.URL, server.Command, server.Cwd, statefile.Digest(server.Args...))
}

// readEras takes a file that is missing or damaged for an empty one. isOurs is false for a later release's.
func readEras(path string) (legacyUntil map[string]time.Time, isOurs bool) {
	var stored eras
	data, err := textfile.ReadFile(path, maxErasBytes)
	if err != nil || json.Unmarshal(data, &stored) != nil || stored.Version != erasVersion || stored.LegacyUntil == nil {
		return map[string]time.Time{}, stored.Version <= erasVersion
	}
	return stored.LegacyUntil, true
}

// writeEra notes one server, or forgets it if until has passed. Past the limit, those that lapse first are dropped.
func writeEra(ctx context.Context, path, key string, until time.Time) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), erasLockWait)
	defer cancel()
	unlock, err := statefile.Lock(ctx, path+".lock")
	if err != nil {
		return err
	}
	defer unlock()
	all, isOurs := readEras(path)
	if !isOurs {
		return nil
	}
	all[key] = until.UTC()
	latestFirst := slices.SortedFunc(maps.Keys(all), func(a, b string) int { return all[b].Compare(all[a]) })
	for i, key := range latestFirst {
		if i >= maxEras || all[key].Before(time.Now()) {
			delete(all, key)
		}
	}
	data, err := json.Marshal(eras{erasVersion, all})
	if err != nil {
		return err
	}
	return statefile.Write(path, data)
}

// open shakes hands with what other processes have learnt of the server's era, and stores what this one learns.
func (d *dial) open(ctx context.Context, cfg client.Config) (*client.Client, *fault.Error) {
	if d.StateDir == "" || d.server.Transport == config.Custom || d.server.Protocol != "" {
		return client.Open(ctx, cfg)
	}
	path, key := filepath.Join(d.StateDir, "eras.json"), eraKey(d.server)
	all, _ := readEras(path)
	if left := time.Until(all[key]); left > 0 && left <= d.Waits.EraMemory { // a later time is a wrong clock's
		d.memory.Recall(all[key])
	}
	before := d.memory.LegacyUntil()
	opened, failure := client.Open(ctx, cfg)
	until := d.memory.LegacyUntil()
	if time.Now().Before(until) {
		d.Tolerated.Add(jsonrpc.ProbeUnanswered)
	}
	if !until.Equal(before) {
		if err := writeEra(ctx, path, key, until); err != nil {
			d.logger.Debug("the server's protocol era could not be stored", "error", err)
		}
	}
	return opened, failure
}
