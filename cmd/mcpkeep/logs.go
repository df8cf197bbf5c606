package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/catalog/pins"
	"github.com/mcpkeep/mcpkeep/internal/child/stderrlog"
	"github.com/mcpkeep/mcpkeep/internal/control/fleet"
	"github.com/mcpkeep/mcpkeep/states"
)

// maxLogRead is more than a log's file ever holds.
const maxLogRead = 4 << 20

type tailFlags struct {
	follow bool
	count  int
	pid    int
}

func (f *tailFlags) addTo(cmd *cobra.Command, name string, count int) {
	cmd.Flags().BoolVarP(&f.follow, "follow", "f", false, "go on printing new "+name+" until Ctrl-C")
	cmd.Flags().IntVarP(&f.count, "last", "n", count, "the `number` of earlier "+name+" to print")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if f.count < 0 {
			return fmt.Errorf("--last must not be negative, and is %d", f.count)
		}
		return nil
	}
}

func (a *app) logsCommand() *cobra.Command {
	var flags tailFlags
	cmd := &cobra.Command{
		Use:   "logs SERVER",
		Short: "Print a server's stderr, even after its gateway has gone",
		Long: `Print what a child server has written to stderr, with secrets masked.
Each project has a log of its own. If several have a server of that name, the working directory's comes first.

Exit status: 0 success, 2 the name fits several, 3 there is no such server and no such log.`,
		Example:           "  mcpkeep logs files\n  mcpkeep logs -f files",
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeName(loggedServers),
		RunE:              func(cmd *cobra.Command, names []string) error { return a.logs(cmd.Context(), names[0], flags) },
	}
	flags.addTo(cmd, "lines", 200)
	a.gatewayFlag(cmd, &flags.pid)
	return cmd
}

// loggedServers returns the names that can be read back from the names of their logs.
func loggedServers(stateDir string) (names []string) {
	entries, _ := os.ReadDir(filepath.Dir(stderrlog.Path(stateDir, ""))) // there may be no folder yet
	for _, entry := range entries {
		name := entry.Name()[:max(strings.LastIndexByte(entry.Name(), '-'), 0)]
		if strings.HasPrefix(entry.Name(), statefile.Name(name)) {
			names = append(names, name)
		}
	}
	return names
}

func (a *app) logs(ctx context.Context, typed string, flags tailFlags) error {
	f, err := a.fleet()
	if err != nil {
		return err
	}
	gateways, err := a.gateways(ctx, flags.pid, briefWait)
	if err != nil && flags.pid != 0 { // without --gateway, a stored log can be found though none is running
		return err
	}
	server, path, err := a.runningLog(gateways, typed)
	switch {
	case err != nil, server != "":
	case flags.pid != 0:
		err = noSuch("that gateway has no server", typed, labelsIn(gateways))
	default:
		server, path, err = storedLog(f.StateDir, typed, labelsIn(gateways))
	}
	if err != nil || path == "" {
		return err
	}
	log := &logReader{path: path}
	printLast := func(count int) error {
		lines, err := log.newLines()
		for _, line := range lines[max(len(lines)-count, 0):] {
			a.printLogLine(server, line)
		}
		return err
	}
	if err := printLast(flags.count); err != nil {
		return err
	}
	if log.file == nil {
		a.errs.line(pins.Visible(server) + " has written nothing to stderr yet")
	}
	if !flags.follow {
		return nil
	}
	return follow(ctx, func() error { return printLast(maxLogRead) })
}

// runningLog finds the log of a running server, and of several that of the working directory.
// It returns no server if none fits, and no path if the server is not a child.
func (a *app) runningLog(gateways []fleet.Gateway, typed string) (server, path string, _ error) {
	name, err := resolve(typed, labelsIn(gateways))
	if err != nil {
		return "", "", err
	}
	var fitting, own []fleet.Row
	for _, g := range gateways {
		rows := rowsCalled(g, name)
		if len(rows) == 0 || rows[0].State == states.Stopped ||
			slices.ContainsFunc(fitting, func(other fleet.Row) bool { return other.Log == rows[0].Log }) {
			continue
		}
		if fitting = append(fitting, rows[0]); sameFile(".", g.Folder) {
			own = append(own, rows[0])
		}
	}
	switch {
	case len(fitting) == 0:
		return "", "", nil
	case len(own) == 1:
		fitting = own
	case len(fitting) > 1:
		return "", "", fmt.Errorf("%d gateways have a server %q; add one of:%s", len(fitting), name, gatewayChoices(fitting))
	}
	row := fitting[0]
	switch {
	case row.Log == "":
		a.errs.line(pins.Visible(row.Server) + " is not a child process, so it has no stderr here; try mcpkeep calls")
	case len(own) == 0:
		a.errs.line(a.errs.paint(dim, "the log of "+pins.Visible(row.Server)+", "+whose(row)))
	}
	return row.Server, row.Log, nil
}

// storedLog finds the log of a server whose gateway has gone.
func storedLog(stateDir, typed string, running []string) (server, path string, err error) {
	logged := loggedServers(stateDir)
	if server, err = resolve(typed, logged); err != nil {
		return "", "", err
	}
	path = stderrlog.Path(stateDir, server)
	if _, err := os.Stat(path); err != nil {
		return "", "", noSuch("there is no log of a server", typed, append(running, logged...))
	}
	return server, path, nil
}

func (a *app) printLogLine(server, line string) {
	if !a.json {
		a.out.line(redact.Printable(line))
		return
	}
	_ = printJSON(a.out, struct { // strings always encode
		Server string `json:"server"`
		Line   string `json:"line"`
	}{server, line}, "")
}

// A logReader follows a log as its file is moved aside. It keeps no file open, since Windows could then not move it.
type logReader struct {
	path string
	// file is the one that was read last, or nil, and offset is how far.
	file   fs.FileInfo
	offset int64
}

func (r *logReader) newLines() (lines []string, _ error) {
	var files []*os.File
	var infos []fs.FileInfo
	for _, path := range []string{r.path, r.path + stderrlog.PreviousSuffix} {
		file, err := os.Open(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		defer file.Close()
		info, err := file.Stat()
		if err != nil {
			return nil, err
		}
		files, infos = append(files, file), append(infos, info)
		if os.SameFile(info, r.file) {
			break
		}
	}
	for i, file := range slices.Backward(files) {
		if !os.SameFile(infos[i], r.file) || infos[i].Size() < r.offset {
			r.file, r.offset = infos[i], 0
		}
		data, err := io.ReadAll(io.NewSectionReader(file, r.offset, maxLogRead))
		if err != nil {
			return lines, err
		}
		for line := range bytes.Lines(data[:bytes.LastIndexByte(data, '\n')+1]) {
			lines, r.offset = append(lines, string(line[:len(line)-1])), r.offset+int64(len(line))
		}
	}
	return lines, nil
}
