package installer

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/operation/status"
	"kkbundle.dev/kkbundle/installer/internal/preflight"
	"kkbundle.dev/kkbundle/installer/internal/session"
	"kkbundle.dev/kkbundle/installer/internal/ui"
	"kkbundle.dev/kkbundle/internal/buildinfo"
	"kkbundle.dev/kkbundle/internal/fault"
	"kkbundle.dev/kkbundle/internal/progress"
)

// runLogLimit is how much of the end of the runs' log is carried.
const runLogLimit = 8 << 20

// DiagnoseOptions are what Diagnose takes besides.
type DiagnoseOptions struct {
	Options
	// Output is the archive. The default is diagnose-<cluster name>-<time>.tar.gz.
	Output string
	// RunLog is the log of earlier runs. The default is kkbundle-<cluster name>.log, if it exists.
	RunLog string
	// Namespaces are those whose workloads, events and logs are gathered too.
	Namespaces []string
}

var namespaceName = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)

// Diagnose writes a redacted archive of the hosts' facts, configuration and logs. It changes
// nothing on them, and succeeds however broken they are: what it cannot gather, it lists.
func Diagnose(ctx context.Context, o DiagnoseOptions) error {
	for _, name := range o.Namespaces {
		if !namespaceName.MatchString(name) {
			return fault.Invalid.Errorf("--namespace: %q cannot name a namespace, which has lower-case letters, digits and -; repeat the flag for several", name)
		}
	}
	dir := outputName(o.Options, "diagnose")
	output := cmp.Or(o.Output, dir+".tar.gz")
	runLog, err := status.ReadTail(cmp.Or(o.RunLog, "kkbundle-"+o.ClusterName()+".log"), runLogLimit)
	if err != nil && o.RunLog != "" {
		return fault.Invalid.Errorf("--log-file: %w", err)
	}
	logErr := err
	file, err := createOutput(output)
	if err != nil {
		return err
	}
	defer file.Discard()
	s, report, err := observe(ctx, o.Options, session.Diagnose)
	if err != nil {
		return err
	}
	defer s.Close()

	fmt.Fprintf(o.Stderr, "gathering from %s\n", progress.Count(len(s.Cluster.Hosts), "host"))
	archive := status.NewArchive(file, dir, s.Log.Redact)
	if logErr != nil {
		archive.Gap("kkbundle.log", logErr)
	} else {
		archive.Add("kkbundle.log", runLog)
	}
	summarise(s, archive, report)
	remarks := status.Diagnose(ctx, archive, s.Cluster, slices.Compact(slices.Sorted(slices.Values(o.Namespaces))))
	entries, gaps, err := archive.Close()
	if err = cmp.Or(s.Interrupted(ctx), err); err != nil {
		return err
	}
	size, err := commitOutput(file)
	if err != nil {
		return err
	}
	text := fmt.Sprintf("wrote %s (%s, %s)\n", output, progress.Size(size), progress.Count(entries, "file"))
	if gaps > 0 {
		text += fmt.Sprintf("%s could not be gathered: see missing.txt in it\n", progress.Count(gaps, "item"))
	}
	for _, what := range report.Unchecked {
		text += "not checked without -f: " + what + "\n"
	}
	for _, remark := range remarks {
		text += remark + "\n"
	}
	if len(o.Namespaces) > 0 {
		text += "an application's log may hold personal data, and secrets that do not look like any\n"
	}
	text += "keys, passwords and tokens are left out, but names and addresses are not: read it before it leaves the site"
	ui.Print(o.Stdout, ui.ScreenOf(o.Stdout).Wrap("", 0, text))
	return nil
}

// summarise adds what is known on the operator's machine.
func summarise(s *session.Session, archive *status.Archive, report *status.Report) {
	var text bytes.Buffer
	fmt.Fprintf(&text, "kkbundle %s on %s/%s, %s\n\n", buildinfo.Version, runtime.GOOS, runtime.GOARCH, time.Now().Format(time.RFC3339))
	report.Write(&text, ui.Screen{})
	archive.Add("status.txt", text.Bytes())
	archive.Add("status.json", cluster.JSON(report))
	if s.File.Path() == preflight.NoFile {
		archive.Gap("cluster.yaml", "there is none without -f")
	} else if file, err := status.RedactedClusterFile(s.File); err != nil {
		archive.Gap("cluster.yaml", err)
	} else {
		archive.Add("cluster.yaml", file)
	}
	for _, h := range report.Hosts {
		if s.Cluster.Host(h.Name) == nil {
			archive.Gap("hosts/"+h.Name, h.Problem)
		}
	}
}
