package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync"
)

// held keeps the files of HoldBinary open, and so in existence, until the process ends.
var held sync.Map

var holdProc = NewProc("host.hold", func(_ context.Context, _ struct{}, binary io.Reader) (string, error) {
	f, err := memoryFile()
	if err != nil {
		return "", err
	}
	if _, err := io.Copy(f, binary); err != nil {
		return "", errors.Join(err, f.Close())
	}
	held.Store(f, nil)
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), f.Fd()), nil
})

// HoldBinary keeps a binary in the host's memory for as long as its agent runs, and returns the path to run it by.
// Nothing is left behind, and no directory has to allow execution.
func (c *Conn) HoldBinary(ctx context.Context, binary io.Reader) (string, error) {
	return holdProc.Send(ctx, c, struct{}{}, binary)
}

// OwnBinary returns the path by which a child process can run this binary. An agent's own file may be gone.
func OwnBinary() (string, error) {
	if runtime.GOOS == "linux" {
		return fmt.Sprintf("/proc/%d/exe", os.Getpid()), nil
	}
	return os.Executable()
}
