// Package system sets up a host's operating system: its packages, name, /etc/hosts, swap, kernel modules and settings,
// time zone and time servers. It also places the Cluster file's files, and runs its scripts.
package system

import (
	"context"
	"io"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/internal/remote"
)

var setHostnameProc = remote.NewProc("os.hostname", func(_ context.Context, name string, _ io.Reader) (struct{}, error) {
	return struct{}{}, sethostname(name)
})

// Configure returns the observer of all these settings.
func Configure(c *cluster.Cluster) cluster.Observer {
	if c.Spec.System.SkipConfigureOS {
		return func(context.Context, *cluster.Host) (engine.Work, error) {
			c.Notef("skipConfigureOS: host names, /etc/hosts, swap, kernel settings and the clock are left alone")
			return nil, nil
		}
	}
	o := configurer{c}
	return cluster.Sequence(hostname, EtcHosts(c), o.swap, o.kernel, cluster.Converge(o.clock))
}

// TimeSources returns the observer of the clock's settings alone, which have other hosts' addresses. Without a bundle, chrony must be there already.
func TimeSources(c *cluster.Cluster) cluster.Observer {
	return cluster.Converge(func(ctx context.Context, h *cluster.Host) (converge.Set, error) {
		if lacksChrony := NeedsChrony(c, h) && h.Facts.Binaries["chronyd"] == ""; lacksChrony || c.Spec.System.SkipConfigureOS {
			return converge.Set{}, nil
		}
		return configurer{c}.clock(ctx, h)
	})
}

type configurer struct{ *cluster.Cluster }

func hostname(_ context.Context, h *cluster.Host) (engine.Work, error) {
	if h.Facts.Hostname == h.Spec.Name {
		return nil, nil
	}
	return engine.Do("change the host name from "+h.Facts.Hostname+" to "+h.Spec.Name, func(ctx context.Context) error {
		file := converge.File{Path: "/etc/hostname", Content: []byte(h.Spec.Name + "\n")}
		if err := converge.Apply(ctx, h.Conn, converge.Set{Part: state.PartSystem, Files: []converge.File{file}}); err != nil {
			return err
		}
		return setHostnameProc.Do(ctx, h.Conn, h.Spec.Name)
	}), nil
}

// Undo takes kkbundle's lines out of the files that it shares with others, removes its own, and gives the host its old name and its swap back.
func Undo(ctx context.Context, h *cluster.Host) error {
	for path, edit := range map[string]func(string) string{hostsFile: withoutBlock, fstab: turnedOn, sysctlConf: turnedOn, ufwSysctlConf: turnedOn} {
		if _, edited := h.Facts.State.Files[path]; !edited {
			continue
		}
		set, err := editShared(ctx, h, path, "", edit)
		if err == nil {
			err = converge.Apply(ctx, h.Conn, set)
		}
		if err != nil {
			return err
		}
	}
	if before := h.Facts.State.Before.Hostname; before != "" && before != h.Facts.Hostname && h.Facts.Hostname == h.Spec.Name {
		if _, err := setHostnameProc.Call(ctx, h.Conn, before); err != nil {
			return err
		}
	}
	if err := converge.Remove(ctx, h.Conn, converge.Removal{Part: state.PartSystem}); err != nil {
		return err
	}
	if !h.Facts.State.Owns(swapMask) {
		return nil
	}
	return resumeSwap(ctx, h)
}

// offMarker comments out someone else's line until the cluster is deleted.
const offMarker = "# off for Kubernetes: "

// turnOff comments out the lines that match.
func turnOff(text string, matches func(line string) bool) string {
	var b strings.Builder
	for line := range strings.Lines(text) {
		if matches(line) {
			b.WriteString(offMarker)
		}
		b.WriteString(line)
	}
	return b.String()
}

func turnedOn(text string) string { return strings.ReplaceAll(text, offMarker, "") }

// editShared returns the set that passes a file that others edit too through edit.
func editShared(ctx context.Context, h *cluster.Host, path, why string, edit func(string) string) (converge.Set, error) {
	set := converge.Set{Part: state.PartSystem}
	files, err := converge.Read(ctx, h.Conn, path)
	if edited := edit(string(files[path])); err == nil && edited != string(files[path]) {
		set.Files = []converge.File{{Path: path, Content: []byte(edited), Shared: true, Why: why}}
	}
	return set, err
}
