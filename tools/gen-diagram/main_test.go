package main

import (
	"os"
	"strings"
	"testing"
)

func TestGeneratedFilesAreCurrent(t *testing.T) {
	t.Chdir("../..")
	want := texts()
	for path, text := range want {
		if got, err := os.ReadFile(path); err != nil || string(got) != text {
			t.Errorf("%s is stale (%v); run make generate", path, err)
		}
	}
	for path, source := range drawings() {
		if got, err := os.ReadFile(path); err != nil || !strings.HasSuffix(string(got), stamp(want[source])) {
			t.Errorf("%s is stale (%v); run make generate", path, err)
		}
	}
}
