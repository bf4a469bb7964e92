package main

import (
	"os"
	"syscall"
)

// resources returns a process's peak resident size, and how much it wrote to disk. Linux starts the
// first at the peak of the parent, so this program must stay smaller than those that it measures.
func resources(process *os.ProcessState) (memory, written int64) {
	usage, _ := process.SysUsage().(*syscall.Rusage)
	return usage.Maxrss << 10, usage.Oublock * 512
}
