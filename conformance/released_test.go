package conformance_test

import (
	"bytes"
	"os"
	"testing"

	"github.com/mcpkeep/mcpkeep/conformance"
)

// The fixture uses every word of the format as first released, and must never change.
func TestVersion1OpensWhole(t *testing.T) {
	released, err := os.ReadFile("testdata/released/v1.trace")
	if err != nil {
		t.Fatal(err)
	}
	trace, err := conformance.Parse(bytes.NewReader(released))
	if err != nil {
		t.Fatal(err)
	}
	if err := conformance.Replay(trace, conformance.Reference()); err != nil {
		t.Error(err)
	}
	if trace.String() != string(released) {
		t.Errorf("written again, the trace is\n%s", trace)
	}
}
