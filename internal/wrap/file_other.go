//go:build !unix

package wrap

import "os"

// takeOver has nothing to do where a file takes its permissions from its folder.
func takeOver(*os.File, os.FileInfo) error { return nil }
