// Package browsertest tests the status page in a headless Chromium. It is a module of its own, so that
// the browser's driver stays out of an importer's module graph.
package browsertest
