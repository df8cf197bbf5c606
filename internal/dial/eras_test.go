package dial

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
)

func TestVersion1OfTheErasOpensWhole(t *testing.T) {
	all, _ := readEras("testdata/eras-v1.json")
	until := all[eraKey(config.Server{Command: "uvx", Args: []string{"mcp-server-old"}})]
	if !until.Equal(time.Date(2000, 1, 1, 12, 0, 0, 0, time.UTC)) {
		t.Errorf("got %v", all)
	}
}

func TestTheErasAreBounded(t *testing.T) {
	path, soon := filepath.Join(t.TempDir(), "eras.json"), time.Now().Add(time.Hour)
	text := `{"version":1,"legacy_until":{"lapsed":"2000-01-01T00:00:00Z"`
	for i := range maxEras {
		text += fmt.Sprintf(`,"%d":%q`, i, soon.Add(time.Duration(i)*time.Second).Format(time.RFC3339))
	}
	assert.NoError(t, statefile.Write(path, []byte(text+"}}")))
	assert.NoError(t, writeEra(t.Context(), path, "new", soon.Add(time.Hour)))
	all, _ := readEras(path)
	if len(all) != maxEras || all["new"].IsZero() || !all["0"].IsZero() || !all["lapsed"].IsZero() {
		t.Errorf("%d are kept", len(all))
	}
}

func TestDamagedErasAreReplacedAndALaterReleasesAreLeft(t *testing.T) {
	path := filepath.Join(t.TempDir(), "eras.json")
	for text, isLeft := range map[string]bool{`{"version":1,"leg`: false, `{"version":1}`: false, `{"version":2}`: true} {
		assert.NoError(t, statefile.Write(path, []byte(text)))
		assert.NoError(t, writeEra(t.Context(), path, "new", time.Now().Add(time.Hour)))
		data, err := os.ReadFile(path)
		if err != nil || (string(data) == text) != isLeft {
			t.Errorf("%s became %s: %v", text, data, err)
		}
	}
}
