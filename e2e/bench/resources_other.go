//go:build !linux

package main

import "os"

// resources is never reached: the peers and the registry are Linux programs.
func resources(*os.ProcessState) (memory, written int64) { panic("the benchmark needs Linux") }
