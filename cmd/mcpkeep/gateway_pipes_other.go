//go:build !unix

package main

import "os"

func protocolStreams() (in, out *os.File, restore func()) { return os.Stdin, os.Stdout, func() {} }
