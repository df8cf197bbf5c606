package main

import (
	"os"
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep/states"
)

func TestGeneratedFilesAreCurrent(t *testing.T) {
	t.Chdir("../..")
	want, err := texts()
	if err != nil {
		t.Fatal(err)
	}
	for path, text := range want {
		if got, err := os.ReadFile(path); err != nil || string(got) != text {
			t.Errorf("%s is stale (%v); run make generate", path, err)
		}
	}
	index, err := os.ReadFile(folder + "README.md")
	if err != nil {
		t.Fatal(err)
	}
	for path, source := range drawings(want) {
		if got, err := os.ReadFile(path); err != nil || !strings.HasSuffix(string(got), stamp(source)) {
			t.Errorf("%s is stale (%v); run make generate", path, err)
		}
		name, inFolder := strings.CutPrefix(path, folder)
		if inFolder && !strings.Contains(string(index), "("+name+")") {
			t.Errorf("the index has no link to %s", name)
		}
	}
}

func TestAPictureThatIsOutOfDateIsAnError(t *testing.T) {
	t.Chdir("../..")
	unexplained := states.Spec()
	unexplained.Guards = append(unexplained.Guards, "sunny")
	for want, generate := range map[string]generator{
		`no state "asleep"`:       machine(states.Spec(), picture{source: "states/vocabulary.go", path: "asleep"}),
		`"sunny" needs a comment`: machine(unexplained, picture{source: "states/vocabulary.go"}),
	} {
		if _, err := generate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
