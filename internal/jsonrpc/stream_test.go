package jsonrpc

import (
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
)

func TestWhatAChildPrintsInPlaceOfAnyMessageExplainsItsEnd(t *testing.T) {
	for stdout, want := range map[string]string{
		"Error: API_KEY is not set\r\n":                               "exited; stdout: Error: API_KEY is not set",
		"1\n2\n3\n\n4\n5\n" + strings.Repeat("x", 500):                "exited; stdout: 2\n3\n4\n5",
		"a banner\n" + `{"jsonrpc":"2.0","method":"m"}` + "\na log\n": "exited",
	} {
		stream := NewStream(strings.NewReader(stdout), 1<<10, func(Message) {}, func() {})
		for err := error(nil); err == nil; {
			err = stream.ReadLine()
		}
		if got := stream.Explain(fault.New(fault.Lost, fault.ChildExited, "exited")).Error(); got != want {
			t.Errorf("%.40q: got %q, want %q", stdout, got, want)
		}
	}
}
