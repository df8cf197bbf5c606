// Package assert holds the assertions that the tests of several packages share.
package assert

import (
	"strings"
	"testing"
)

// NoError ends the test if err is not nil.
func NoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Contains fails the test for each of wants that is not in text.
func Contains(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("no %#q in:\n%.4000s", want, text)
		}
	}
}

// Lacks fails the test for each of unwanted that is in text.
func Lacks(t *testing.T, text string, unwanted ...string) {
	t.Helper()
	for _, each := range unwanted {
		if strings.Contains(text, each) {
			t.Errorf("%#q in:\n%.4000s", each, text)
		}
	}
}
