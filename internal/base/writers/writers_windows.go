package writers

import (
	"errors"

	"golang.org/x/sys/windows"
)

// Of opens the file for a moment without sharing it with writers, which fails while it has one.
func Of(path string) State {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return Unknown
	}
	const shared = windows.FILE_SHARE_READ | windows.FILE_SHARE_DELETE
	switch file, err := windows.CreateFile(name, windows.GENERIC_READ, shared, nil, windows.OPEN_EXISTING, 0, 0); {
	case errors.Is(err, windows.ERROR_SHARING_VIOLATION):
		return Some
	case err != nil:
		return Unknown
	default:
		_ = windows.CloseHandle(file)
		return None
	}
}
