package ui

import (
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"syscall"

	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/internal/fault"
	"kkbundle.dev/kkbundle/internal/progress"
	"kkbundle.dev/kkbundle/internal/remote"
)

const (
	// logLines is the most lines that are chosen from one log.
	logLines = 5
	// closingRows are left free for the run's last words and the prompt.
	closingRows = 3
	// longestLine bounds a line where there is no screen to fit.
	longestLine = 500
)

// Outcome is a run that failed.
type Outcome struct {
	Hosts    []Host
	Failures engine.Failures
	// Blocked are the hosts that stopped only because others failed.
	Blocked []string
	// Redact takes secrets out of text. It is applied before anything is cut or wrapped.
	Redact func(string) string
}

// incident is one failure, taken apart.
type incident struct {
	host, step, change, cause, fix string
	// output is what the failed command printed, and log what the service behind it did.
	output, log []string
	events      []string
}

// Write shows each failure with its cause, the log lines that matter and the fix, in as much detail as fits the screen.
func (o Outcome) Write(w io.Writer, s Screen) {
	incidents := make([]incident, len(o.Failures))
	for i, f := range o.Failures {
		incidents[i] = o.read(f)
	}
	groups := Group(incidents, func(in incident) string {
		text := fmt.Sprintln(in.step, in.cause, in.fix, likelyCauses(in.output, 1), likelyCauses(in.log, 1))
		return numbers.ReplaceAllString(generalFor(o.Hosts, in.host, text), "0")
	})
	var lines []string
	for _, d := range detailChoices(len(groups)) {
		if lines = o.lines(s, groups, d); s.Height == 0 || len(lines) <= s.Height-closingRows {
			break
		}
	}
	Print(w, lines)
}

// WriteWhole writes all that is known of each failure, for the log.
func (o Outcome) WriteWhole(w io.Writer) {
	for _, f := range o.Failures {
		in := o.read(f)
		Print(w, slices.Concat([]string{fmt.Sprintf("%s failed in step %s: %v", f.Host, f.Step, f.Cause)}, in.events, in.log, []string{"fix: " + in.fix}))
	}
}

// detail is how much is shown: how many failures in full, how many lines of each log, and how many rows for each line.
type detail struct{ full, logLines, rows int }

// detailChoices lists the choices, the most generous first.
func detailChoices(groups int) []detail {
	choices := []detail{{groups, logLines, 6}, {groups, logLines, 3}, {groups, 3, 3}, {groups, 2, 3}}
	for full := min(groups, 4); full > 0; full-- {
		choices = append(choices, detail{full, 1, 3})
	}
	return append(choices, detail{1, 1, 2})
}

func (o Outcome) lines(s Screen, groups [][]incident, d detail) (lines []string) {
	const label = len("  cause: ")
	entry := func(name, text string, rows int) {
		wrapped := s.Wrap(pad("  "+s.paint(bold, name), label), label, text)
		if s.Width > 0 && len(wrapped) > rows { // Errors wrap their causes, so the end says most.
			wrapped = slices.Concat(wrapped[:rows/2], wrapped[len(wrapped)-(rows-rows/2):])
			head := &wrapped[rows/2-1]
			if cut := strings.LastIndexByte((*head)[:max(0, len(*head)-4)], ' '); cut > label {
				*head = (*head)[:cut] + " ..."
			}
		}
		lines = append(lines, wrapped...)
	}
	for _, alike := range groups[:d.full] {
		in := alike[0]
		lines = append(append(lines, ""), paintLines(s, red, s.Wrap("", 2, hostsIn(alike)+" failed in step "+in.step))...)
		if in.change != "" {
			entry("doing:", in.change, 2)
		}
		if len(Distinct(alike, func(in incident) string {
			return fmt.Sprint(in.cause, likelyCauses(in.output, 1), likelyCauses(in.log, 1))
		})) > 1 {
			in.cause = "on " + in.host + ", " + in.cause
		}
		entry("cause:", in.cause, d.rows)
		for _, event := range in.events[max(0, len(in.events)-d.logLines):] {
			entry("event:", clip(event, longestLine), d.rows)
		}
		for _, line := range slices.Concat(likelyCauses(in.output, d.logLines), likelyCauses(in.log, d.logLines)) {
			entry("log:", clip(o.Redact(line), longestLine), d.rows) // Unquoting may have brought a secret out.
		}
		entry("fix:", in.fix, 6)
	}
	lines = append(lines, paintLines(s, red, otherFailures(s, groups[d.full:]))...)
	if len(o.Blocked) > 0 {
		lines = append(append(lines, ""), paintLines(s, yellow, s.Wrap("", 2, "blocked by this: "+HostList(o.Blocked)))...)
	}
	return lines
}

// otherFailures gives a line to each of the failures that there is no room for, or to the first few.
func otherFailures(s Screen, groups [][]incident) (lines []string) {
	const most = 4
	for i, alike := range groups {
		if i == 0 {
			lines = append(lines, "")
		}
		text := hostsIn(alike) + " failed in step " + alike[0].step + ": " + alike[0].cause
		if rest := slices.Concat(groups[i:]...); i == most-1 && len(groups) > most {
			return append(lines, clip(progress.Count(len(rest), "more host")+" failed, see the log: "+hostsIn(rest), s.Width))
		}
		lines = append(lines, clip(text, s.Width))
	}
	return lines
}

func paintLines(s Screen, tone tone, lines []string) []string {
	for i, line := range lines {
		lines[i] = s.paint(tone, line)
	}
	return lines
}

func hostsIn(incidents []incident) string {
	return HostList(Distinct(incidents, func(in incident) string { return in.host }))
}

func (o Outcome) read(f *engine.Failure) incident {
	in := incident{host: f.Host, step: f.Step, change: o.Redact(f.Change), cause: f.Cause.Error()}
	split := func(text string) []string {
		return strings.FieldsFunc(o.Redact(text), func(r rune) bool { return r == '\n' })
	}
	if command, ok := errors.AsType[*remote.CommandError](f.Cause); ok && strings.Contains(in.cause, command.Error()) {
		in.cause = strings.Replace(in.cause, command.Error(), brief(command)+": "+command.Reason, 1)
		in.output = split(command.Tail)
	}
	in.cause = o.Redact(in.cause)
	if explained, ok := errors.AsType[*engine.Explained](f.Cause); ok {
		in.log = split(strings.Join(explained.Log, "\n"))
		in.events = split(strings.Join(explained.Events, "\n"))
		in.fix = o.Redact(explained.Fix)
	}
	in.fix = fixFor(f.Cause, in)
	return in
}

// brief names a binary and its subcommand. The log has the whole line.
func brief(command *remote.CommandError) string {
	if len(command.Args) == 0 {
		return command.Line
	}
	words := []string{path.Base(command.Args[0])}
	for _, arg := range command.Args[1:min(3, len(command.Args))] {
		if strings.HasPrefix(arg, "-") || strings.ContainsAny(arg, " /\n") {
			break
		}
		words = append(words, arg)
	}
	return strings.Join(words, " ")
}

// fixFor prefers the fix for a fault of the host itself to the step's, which knows only its own subject.
func fixFor(err error, in incident) string {
	const again = ", then run the same command again"
	said := strings.ToLower(fmt.Sprint(in.cause, likelyCauses(in.output, logLines), likelyCauses(in.log, logLines)))
	switch {
	case errors.Is(err, remote.ErrDisconnected):
		return "check that the host is up and that SSH reaches it" + again
	case fault.KindOf(err) == fault.Damaged:
		return "copy the bundle again and check it with 'kkbundle verify'" + again
	case errors.Is(err, syscall.ENOSPC) || strings.Contains(said, "no space left on device"):
		return "free some space on the host ('df -h' and 'df -i' show which disk is full)" + again
	case errors.Is(err, syscall.EROFS):
		return "mount that file system for writing ('dmesg' shows if a disk error made it read-only)" + again
	case in.fix != "":
		return in.fix
	}
	return "remove the cause" + again + "; 'kkbundle diagnose' gathers the hosts' logs"
}
