package catalog

import "testing"

// The fixture is never rewritten. A note that could not be read would count as that of a project that has stayed.
func TestProjectNoteVersion1Opens(t *testing.T) {
	if !hasMoved("testdata/project-v1") || hasMoved("testdata/v1") {
		t.Error("only the folder with a note is of a project that has moved")
	}
}
