//go:build interop && unix

package interop_test

import (
	"context"
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const legacy, modern = "2025-11-25", "2026-07-28"

// object is a JSON object in another program's format.
type object = map[string]any

func encode(t *testing.T, value any) string {
	t.Helper()
	text, err := json.Marshal(value)
	must(t, err)
	return string(text)
}

func writeFile(t *testing.T, path, text string) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

func freeAddress(t *testing.T) string {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	must(t, listener.Close())
	return listener.Addr().String()
}

// A daemon is a program that listens on an address until its test ends.
type daemon struct {
	t       *testing.T
	address string
	command []string
	log     *os.File
	process *exec.Cmd
	exited  chan struct{}
}

// startDaemon returns once the program listens. If the test fails, it shows what the program wrote.
func startDaemon(t *testing.T, address string, command ...string) *daemon {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	d := &daemon{t: t, address: address, command: command, log: log}
	t.Cleanup(func() {
		d.stop(syscall.SIGKILL)
		if t.Failed() {
			t.Logf("%v wrote:\n%s", command, readFile(t, log.Name()))
		}
		must(t, log.Close())
	})
	d.start()
	return d
}

func (d *daemon) start() {
	d.t.Helper()
	process := exec.CommandContext(context.Background(), d.command[0], d.command[1:]...)
	process.Stdout, process.Stderr = d.log, d.log
	must(d.t, process.Start())
	exited := make(chan struct{})
	d.process, d.exited = process, exited
	go func() {
		_ = process.Wait()
		close(exited)
	}()
	await(d.t, "a listener at "+d.address, func() bool {
		select {
		case <-exited:
			d.t.Fatalf("%v has ended: %v", d.command, process.ProcessState)
		default:
		}
		conn, err := new(net.Dialer).DialContext(d.t.Context(), "tcp", d.address)
		return err == nil && conn.Close() == nil
	})
}

func (d *daemon) stop(signal syscall.Signal) {
	if d.process != nil {
		_ = d.process.Process.Signal(signal)
		<-d.exited
	}
}

func (d *daemon) url() string { return "http://" + d.address + "/mcp" }

// gatewayCommand is `mcpkeep run` or `mcpkeep serve` for one stdio server, which `serve` knows as "s".
func gatewayCommand(t *testing.T, mode string, server []string, flags ...string) []string {
	t.Helper()
	scratch := t.TempDir()
	command := append([]string{binary(t), mode, "--state-dir", scratch}, flags...)
	if mode == "run" {
		return append(append(command, "--"), server...)
	}
	file := object{"mcpServers": object{"s": object{"command": server[0], "args": server[1:]}}}
	return append(command, "-c", writeFile(t, filepath.Join(scratch, "mcp.json"), encode(t, file)))
}

// startGateway serves one stdio server over HTTP.
func startGateway(t *testing.T, mode string, server []string, flags ...string) *daemon {
	t.Helper()
	address := freeAddress(t)
	return startDaemon(t, address, gatewayCommand(t, mode, server, append(flags, "--http", address, "--no-auth")...)...)
}

// connect opens a session of the go-sdk's client.
func connect(t *testing.T, url, version string, opts *mcp.ClientOptions, roots ...*mcp.Root) *mcp.ClientSession {
	t.Helper()
	client := mcp.NewClient(&mcp.Implementation{Name: "editor", Version: "1"}, opts)
	client.AddRoots(roots...)
	session, err := client.Connect(t.Context(), &mcp.StreamableClientTransport{Endpoint: url},
		&mcp.ClientSessionOptions{ProtocolVersion: version})
	must(t, err)
	t.Cleanup(func() { _ = session.Close() }) // the test may have ended the gateway
	return session
}

// callText returns a tool's whole result, as JSON.
func callText(t *testing.T, session *mcp.ClientSession, tool string, arguments object) string {
	t.Helper()
	result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: arguments})
	must(t, err)
	return encode(t, result)
}
