package remote

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	maxOutput = 16 << 20
	// maxLogged is how much of the end of each output goes into the log.
	maxLogged = 256 << 10
	// killGrace is the time between SIGTERM and SIGKILL.
	killGrace = 2 * time.Second
)

// Exec runs a binary on this machine. Inside a Proc, its command line and output
// go to the run's log. The output is returned with an error too. That error is
// ctx's, or else a *CommandError.
func Exec(ctx context.Context, c Command) (Output, error) {
	if len(c.Args) == 0 {
		return Output{}, errors.New("a command needs a binary")
	}
	if err := ctx.Err(); err != nil {
		return Output{}, err
	}
	if c.Timeout <= 0 {
		c.Timeout = defaultTimeout
	}
	Logf(ctx, "$ %s", c)
	began := time.Now()
	out, err := execute(ctx, c)
	if err != nil && ctx.Err() != nil {
		logOutcome(ctx, c, out, "cancelled", began)
		return out, ctx.Err()
	}
	if err == nil {
		logOutcome(ctx, c, out, "ok", began)
		return out, nil
	}
	logOutcome(ctx, c, out, err.Error(), began)
	failure := &CommandError{
		Args: c.Args, Line: c.String(), ExitCode: -1, Reason: err.Error(), Tail: out.excerpt(c.Secret),
		TimedOut: errors.Is(err, errTimedOut), NotFound: errors.Is(err, errNoBinary),
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		failure.ExitCode = exit.ExitCode()
	}
	return out, failure
}

var (
	errTimedOut = errors.New("timed out")
	errNoBinary = errors.New("binary not found")
)

func logOutcome(ctx context.Context, c Command, out Output, outcome string, began time.Time) {
	entry := fmt.Appendf(nil, "%s: %s (%s)", filepath.Base(c.Args[0]), outcome, time.Since(began).Round(time.Millisecond))
	for _, text := range [][]byte{out.Stdout, out.Stderr} {
		if text = bytes.TrimSpace(text); len(text) > 0 && !c.Secret {
			entry = append(append(entry, '\n'), text[max(0, len(text)-maxLogged):]...)
		}
	}
	Logf(ctx, "%s", entry)
}

func execute(ctx context.Context, c Command) (Output, error) {
	env := append(baseEnv(), c.Env...)
	binary, err := findBinary(c.Args[0], c.Dir, env)
	if err != nil {
		return Output{}, err
	}
	cmd := &exec.Cmd{Path: binary, Args: c.Args, Env: env, Dir: c.Dir, SysProcAttr: ownSession(c.Survive)}
	if cmd.Dir == "" {
		cmd.Dir = "/"
	}
	if c.Survive {
		return runSurvivor(ctx, cmd, c)
	}

	var stdout, stderr tailBuffer
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	if c.Stdin != nil {
		cmd.Stdin = bytes.NewReader(c.Stdin)
	}
	// A daemon that the process leaves behind may hold its output open.
	cmd.WaitDelay = killGrace
	// The process dies with the thread that started it, so that thread must stay.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return Output{}, err
	}
	err = await(cmd, c.Timeout, ctx.Done())
	if err == nil && stdout.total > maxOutput {
		err = errTooMuchOutput
	}
	return Output{stdout.Bytes(), stderr.Bytes()}, err
}

var errTooMuchOutput = fmt.Errorf("printed more than the limit of %d MiB", maxOutput>>20)

// await waits for a started process, ending it and its children at the timeout or on abort.
func await(cmd *exec.Cmd, timeout time.Duration, abort <-chan struct{}) error {
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	var cause error
	select {
	case err := <-ended:
		if errors.Is(err, exec.ErrWaitDelay) {
			return nil
		}
		return err
	case <-abort:
		cause = context.Canceled
	case <-time.After(timeout):
		cause = fmt.Errorf("%w after %s", errTimedOut, timeout)
	}
	terminateGroup(cmd.Process.Pid)
	select {
	case <-ended:
		killGroup(cmd.Process.Pid)
	case <-time.After(killGrace):
		killGroup(cmd.Process.Pid)
		<-ended
	}
	return cause
}

var home = sync.OnceValue(func() string {
	// Under sudo, $HOME may still be the login user's.
	if u, err := user.LookupId(strconv.Itoa(os.Geteuid())); err == nil {
		return u.HomeDir
	}
	return "/"
})

func baseEnv() []string {
	return []string{"PATH=" + Path, "LANG=C", "LC_ALL=C", "HOME=" + home()}
}

// LookPath finds a binary on this machine as Exec would.
func LookPath(name string) (string, error) {
	binary, err := findBinary(name, "", baseEnv())
	if errors.Is(err, errNoBinary) {
		return "", &exec.Error{Name: name, Err: exec.ErrNotFound}
	}
	return binary, err
}

func findBinary(name, dir string, env []string) (string, error) {
	if filepath.Base(name) != name {
		if !filepath.IsAbs(name) {
			name = filepath.Join("/", dir, name)
		}
		binary, err := exec.LookPath(name)
		if errors.Is(err, os.ErrNotExist) {
			return "", errNoBinary
		}
		return binary, err
	}
	var path string
	for _, variable := range env {
		if value, ok := strings.CutPrefix(variable, "PATH="); ok {
			path = value
		}
	}
	for _, directory := range filepath.SplitList(path) {
		if binary, err := exec.LookPath(filepath.Join("/", directory, name)); err == nil {
			return binary, nil
		}
	}
	return "", errNoBinary
}

// A tailBuffer keeps the last maxOutput bytes written to it.
type tailBuffer struct {
	data  []byte
	total int64
}

func (b *tailBuffer) Write(p []byte) (int, error) {
	b.total += int64(len(p))
	if b.data = append(b.data, p...); len(b.data) > maxOutput+maxOutput/4 {
		b.data = append(b.data[:0], b.Bytes()...)
	}
	return len(p), nil
}

func (b *tailBuffer) Bytes() []byte { return b.data[max(0, len(b.data)-maxOutput):] }
