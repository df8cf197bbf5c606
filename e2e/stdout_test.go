package e2e

import "testing"

func TestAnErrorOnStdoutIsShown(t *testing.T) {
	entry, _ := child(t, script{Stdout: "Error: API_KEY is not set\n", ExitCode: 1})
	start(t, entry).parksFor("child_exited", "stdout: Error: API_KEY is not set")
}
