package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

const megabyte = 1_000_000

// cost is what some work took.
type cost struct {
	wall, cpu time.Duration
	// memory is the largest resident size of any one process, and written what they all wrote to disk, in bytes.
	memory, written int64
}

func (c cost) String() string {
	if c.cpu == 0 {
		return seconds(c.wall)
	}
	return fmt.Sprintf("%s, %s of CPU, %d MB of memory, %d MB written", seconds(c.wall), seconds(c.cpu), c.memory/megabyte, c.written/megabyte)
}

func (c *cost) add(process *os.ProcessState) {
	memory, written := resources(process)
	c.cpu += process.UserTime() + process.SystemTime()
	c.memory, c.written = max(c.memory, memory), c.written+written
}

// A contender is one way to do some work. Each call of run prepares, does the work once, checks the
// result and cleans up. It returns the cost of the work alone.
type contender struct {
	name string
	run  func(context.Context) (cost, error)
}

// race runs the contenders by turns, so that a change in the machine's load falls on all, and summarises each one's runs.
func (b *bench) race(ctx context.Context, contenders ...contender) ([]cost, error) {
	runs := make([][]cost, len(contenders))
	for range b.runs {
		for i, c := range contenders {
			took, err := c.run(ctx)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", c.name, err)
			}
			b.logf("%s: %s", c.name, took)
			runs[i] = append(runs[i], took)
		}
	}
	summaries := make([]cost, len(contenders))
	for i := range runs {
		summaries[i] = summarise(runs[i])
	}
	return summaries, nil
}

// summarise returns the median times, and the most memory and disk that any run used.
func summarise(runs []cost) (summary cost) {
	var wall, cpu []time.Duration
	for _, c := range runs {
		wall, cpu = append(wall, c.wall), append(cpu, c.cpu)
		summary.memory, summary.written = max(summary.memory, c.memory), max(summary.written, c.written)
	}
	summary.wall, summary.cpu = median(wall), median(cpu)
	return summary
}

func median(times []time.Duration) time.Duration {
	sorted := slices.Sorted(slices.Values(times))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// command returns a program that runs in b.dir.
func (b *bench) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir = b.dir
	return cmd
}

// execute runs commands one after another, and returns their cost and what they printed to standard output.
func (b *bench) execute(ctx context.Context, commands ...[]string) (took cost, output string, err error) {
	var stdout strings.Builder
	start := time.Now()
	for _, args := range commands {
		var stderr strings.Builder
		cmd := b.command(ctx, args...)
		cmd.Stdout, cmd.Stderr = &stdout, &stderr
		if err := cmd.Run(); err != nil {
			return cost{}, "", fmt.Errorf("%.200s: %w\n%s", strings.Join(args, " "), err, stderr.String())
		}
		took.add(cmd.ProcessState)
	}
	took.wall = time.Since(start)
	return took, stdout.String(), nil
}

// timed is execute once the disk has caught up, so that nobody pays for what an earlier run wrote.
func (b *bench) timed(ctx context.Context, commands ...[]string) (cost, string, error) {
	if _, _, err := b.execute(ctx, []string{"sync", "--file-system", b.dir}); err != nil {
		return cost{}, "", err
	}
	return b.execute(ctx, commands...)
}
