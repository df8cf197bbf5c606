// Package e2e tests the public API against faulty servers: real child processes, real loopback
// servers, and in-memory ones on a fake clock. It holds only tests.
package e2e
