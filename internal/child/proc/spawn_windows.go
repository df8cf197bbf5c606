package proc

import (
	"cmp"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"unicode/utf16"
	"unsafe"

	"golang.org/x/sys/windows"
)

// jobListAttribute is PROC_THREAD_ATTRIBUTE_JOB_LIST, which Windows has had since version 10.
const jobListAttribute = 0x2000d

// startInJob is cmd.Start for a child that is in the job from its birth. Package exec can only add it
// afterwards, and a host that was killed in between would leave it behind.
func startInJob(cmd *exec.Cmd, job windows.Handle) error {
	program, line, err := commandLine(cmd)
	if err != nil {
		return err
	}
	var pipes []windows.Handle
	defer func() { closeHandles(pipes...) }()
	for _, pipe := range []any{cmd.Stdin, cmd.Stdout, cmd.Stderr} {
		handle, err := inheritable(pipe.(*os.File))
		if err != nil {
			return err
		}
		pipes = append(pipes, handle)
	}
	startup, err := startupInfo(pipes, &job)
	if err != nil {
		return err
	}
	defer startup.attributes.Delete()
	created, err := createProcess(program, line, cmd, &startup.info)
	runtime.KeepAlive(startup)
	if errors.Is(err, windows.ERROR_BAD_EXE_FORMAT) {
		return missing("command %q is not a program that Windows can run; give its interpreter as the command", program)
	}
	if err != nil {
		return &os.PathError{Op: "start", Path: program, Err: err}
	}
	defer closeHandles(created.Process, created.Thread) // until then, the id cannot pass to another process
	cmd.Process, err = os.FindProcess(int(created.ProcessId))
	return err
}

func commandLine(cmd *exec.Cmd) (program, line string, err error) {
	extension := strings.ToLower(filepath.Ext(cmd.Path))
	if extension != ".cmd" && extension != ".bat" {
		return cmd.Path, windows.ComposeCommandLine(cmd.Args), nil
	}
	args := append([]string{filepath.Clean(cmd.Path)}, cmd.Args[1:]...)
	if direct, ok := bypassBatch(args, cmd.Dir, searchPathOf(cmd.Env)); ok {
		return direct[0], windows.ComposeCommandLine(direct), nil
	}
	system, err := windows.GetSystemDirectory()
	if err != nil {
		return "", "", err
	}
	line, err = batchCommandLine(args)
	return filepath.Join(system, "cmd.exe"), line, err
}

func searchPathOf(env []string) string {
	for _, pair := range env {
		if name, value, _ := strings.Cut(pair, "="); canonical(name) == "PATH" {
			return value
		}
	}
	return ""
}

func inheritable(file *os.File) (handle windows.Handle, err error) {
	self, original := windows.CurrentProcess(), windows.Handle(file.Fd())
	err = windows.DuplicateHandle(self, original, self, &handle, 0, true, windows.DUPLICATE_SAME_ACCESS)
	return handle, err
}

func closeHandles(handles ...windows.Handle) {
	for _, handle := range handles {
		_ = windows.CloseHandle(handle) // fails only for a handle that is not open
	}
}

type startup struct {
	info       windows.StartupInfoEx
	attributes *windows.ProcThreadAttributeListContainer
}

// startupInfo lets the child inherit its three pipes and no other handle.
func startupInfo(pipes []windows.Handle, job *windows.Handle) (*startup, error) {
	attributes, err := windows.NewProcThreadAttributeList(2)
	if err != nil {
		return nil, err
	}
	const size = unsafe.Sizeof(*job)
	pipesSize := size * uintptr(len(pipes))
	err = errors.Join(
		attributes.Update(windows.PROC_THREAD_ATTRIBUTE_HANDLE_LIST, unsafe.Pointer(&pipes[0]), pipesSize),
		attributes.Update(jobListAttribute, unsafe.Pointer(job), size))
	if err != nil {
		attributes.Delete()
		return nil, err
	}
	s := &startup{attributes: attributes}
	s.info.Cb = uint32(unsafe.Sizeof(s.info))
	s.info.Flags = windows.STARTF_USESTDHANDLES
	s.info.StdInput, s.info.StdOutput, s.info.StdErr = pipes[0], pipes[1], pipes[2]
	s.info.ProcThreadAttributeList = attributes.List()
	return s, nil
}

func createProcess(
	program, line string, cmd *exec.Cmd, info *windows.StartupInfoEx,
) (*windows.ProcessInformation, error) {
	const flags = windows.EXTENDED_STARTUPINFO_PRESENT | windows.CREATE_UNICODE_ENVIRONMENT |
		windows.CREATE_NEW_PROCESS_GROUP | windows.CREATE_NO_WINDOW
	program16, programErr := windows.UTF16PtrFromString(program)
	line16, lineErr := windows.UTF16PtrFromString(line)
	dir16, dirErr := windows.UTF16PtrFromString(cmp.Or(cmd.Dir, "."))
	env16, envErr := environmentBlock(cmd)
	if err := cmp.Or(programErr, lineErr, dirErr, envErr); err != nil {
		return nil, err
	}
	var created windows.ProcessInformation
	err := windows.CreateProcess(program16, line16, nil, nil, true, flags, env16, dir16, &info.StartupInfo, &created)
	return &created, err
}

func environmentBlock(cmd *exec.Cmd) (*uint16, error) {
	if slices.ContainsFunc(cmd.Env, func(pair string) bool { return strings.Contains(pair, "\x00") }) {
		return nil, errors.New("a variable holds a NUL")
	}
	env := cmd.Environ() // which adds SYSTEMROOT, without which little works
	block := utf16.Encode([]rune(strings.Join(env, "\x00") + "\x00\x00"))
	return &block[0], nil
}
