// Command bench runs kkbundle beside its peers, checks each run's result, and prints the ratios of
// their median times beside the targets. docs/design/performance.md describes the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"kkbundle.dev/kkbundle/e2e/lab/upstream"
)

// A row is one measurement that can be picked by name. It reports through bench.record.
type row struct {
	name string
	run  func(context.Context, *bench) error
}

var rows = []row{
	{"slow", buildOverSlowLink},
	{"build", buildOnLoopback},
	{"verify", verify},
	{"push", push},
	{"delta", deltaSize},
	{"growth", growth},
	{"huge", hugeEntry},
	{"local", localInputs},
	{"install", install},
	{"deploy", idleDeploy},
	{"hosts", manyHosts},
}

// bench is one run of the program.
type bench struct {
	// kkbundle is the absolute path of the binary under test.
	kkbundle string
	// dir is for all that the rows write. It is removed at the end.
	dir      string
	runs     int
	hosts    int
	log      io.Writer
	programs *upstream.Cache
	results  []result

	standard *workload // made when first needed
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out, log io.Writer) (err error) {
	b := &bench{log: log}
	flags := flag.NewFlagSet("bench [flags] [ROW]...", flag.ContinueOnError)
	flags.SetOutput(log)
	flags.StringVar(&b.kkbundle, "kkbundle", "bin/kkbundle", "the `binary` to measure")
	flags.IntVar(&b.runs, "runs", 3, "take the median of this many runs")
	flags.IntVar(&b.hosts, "hosts", 100, "prepare this many lab hosts in the row \"hosts\"")
	parent := flags.String("dir", "/var/tmp", "a `directory` on the disk to measure")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if b.runs < 1 {
		return errors.New("-runs must be 1 or more")
	}
	chosen, err := pick(flags.Args())
	if err != nil {
		return err
	}
	if b.kkbundle, err = filepath.Abs(b.kkbundle); err != nil {
		return err
	}
	if b.programs, err = upstream.Open(b.logf); err != nil {
		return err
	}
	if *parent, err = filepath.Abs(*parent); err != nil {
		return err
	}
	if b.dir, err = os.MkdirTemp(*parent, "kkbundle-bench-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.standard.close(), os.RemoveAll(b.dir)) }()

	var failures []error
	for _, r := range chosen {
		start := time.Now()
		if err := r.run(ctx, b); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", r.name, err))
		}
		b.logf("== %s took %s", r.name, time.Since(start).Round(time.Second))
		if ctx.Err() != nil {
			break
		}
	}
	return errors.Join(append(failures, b.printResults(out))...)
}

// pick returns the named rows, or all for no names.
func pick(names []string) ([]row, error) {
	var known []string
	for _, r := range rows {
		known = append(known, r.name)
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("there is no row %q; the rows are %s", name, strings.Join(known, ", "))
		}
	}
	return slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return len(names) > 0 && !slices.Contains(names, r.name) }), nil
}

func (b *bench) logf(format string, args ...any) { fmt.Fprintf(b.log, format+"\n", args...) }

func (b *bench) path(elem ...string) string {
	return filepath.Join(append([]string{b.dir}, elem...)...)
}

// remove deletes files and directories in b.dir.
func (b *bench) remove(names ...string) (err error) {
	for _, name := range names {
		err = errors.Join(err, os.RemoveAll(b.path(name)))
	}
	return err
}
