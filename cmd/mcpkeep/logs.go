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

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/catalog/pins"
	"github.com/mcpkeep/mcpkeep/internal/child/stderrlog"
)

// maxLogRead is more than a log's file ever holds.
const maxLogRead = 4 << 20

type tailFlags struct {
	follow bool
	count  int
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
All servers and instances of one name share a log.

Exit status: 0 success, 3 there is no such server and no such log.`,
		Example:           "  mcpkeep logs files\n  mcpkeep logs -f files",
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeName(loggedServers),
		RunE:              func(cmd *cobra.Command, names []string) error { return a.logs(cmd.Context(), names[0], flags) },
	}
	flags.addTo(cmd, "lines", 200)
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
	server := typed
	if _, err := os.Stat(stderrlog.Path(f.StateDir, server)); err != nil {
		if server, err = a.serverToLog(ctx, f.StateDir, typed); err != nil {
			return err
		}
	}
	log := &logReader{path: stderrlog.Path(f.StateDir, server)}
	printLast := func(count int) error {
		lines, err := log.newLines()
		for _, line := range lines[max(len(lines)-count, 0):] {
			a.printLogLine(server, line)
		}
		return err
	}
	if err := printLast(flags.count); err != nil || !flags.follow {
		return err
	}
	return follow(ctx, func() error { return printLast(maxLogRead) })
}

// serverToLog asks the gateways about a name that has no log: it may be an instance's, or a silent server's.
func (a *app) serverToLog(ctx context.Context, stateDir, typed string) (string, error) {
	gateways, _ := a.gateways(ctx, 0, answerWait) // without them, it is just a name with no log
	logged := loggedServers(stateDir)
	name, err := resolve(typed, labelsIn(gateways))
	if err == nil && !slices.Contains(labelsIn(gateways), name) { // a running server comes before one that has gone
		name, err = resolve(typed, logged)
	}
	if err != nil {
		return "", err
	}
	for _, g := range gateways {
		rows := rowsCalled(g, name)
		if len(rows) == 0 {
			continue
		}
		server := rows[0].Server
		switch _, err := os.Stat(stderrlog.Path(stateDir, server)); {
		case rows[0].Transport != config.Stdio:
			a.errs.line(pins.Visible(server) + " is not a child process, so it has no stderr here; try mcpkeep calls")
		case err != nil:
			a.errs.line(pins.Visible(server) + " has written nothing to stderr yet")
		}
		return server, nil
	}
	if slices.Contains(logged, name) {
		return name, nil
	}
	return "", noSuch("there is no log of a server", typed, append(labelsIn(gateways), logged...))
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
