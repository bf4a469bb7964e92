package runtime

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/catalog/cri"
	"kkbundle.dev/kkbundle/internal/remote"
)

// ContainerdVersion returns the version in what containerd --version printed, or "".
func ContainerdVersion(printed string) string {
	if fields := strings.Fields(printed); len(fields) > 2 {
		return strings.TrimPrefix(fields[2], "v")
	}
	return ""
}

func (r runtime) containerd(ctx context.Context, h *cluster.Host) (converge.Set, error) {
	restart := []string{cri.Containerd.Unit}
	set := converge.Set{Part: state.PartRuntime, Units: []converge.Unit{{Name: cri.Containerd.Unit}}}
	binary := Existing(h, "containerd")
	version := r.State.Decisions.RuntimeVersion
	if binary == "" {
		binary = binaryDir + "/containerd"
		set.Dirs = r.containerdDirs()
		set.Archives = []converge.Archive{{Key: "containerd", Source: r.Source(artifact.Containerd, h), Into: binaryDir, Restart: restart}}
	} else {
		out, err := h.Conn.Run(ctx, remote.Command{Args: []string{binary, "--version"}})
		if version = ContainerdVersion(out.Text()); err != nil || version == "" {
			return set, cmp.Or(err, fmt.Errorf("%s --version printed %q, which has no version", binary, out.Text()))
		}
		r.Notef("%s keeps the containerd %s that it has", h.Name, version)
	}
	if Existing(h, "runc") == "" {
		set.Files = append(set.Files, r.Binary(artifact.Runc, h, "/usr/local/sbin/runc"))
	}
	if needsUnit(h, cri.Containerd.Unit) {
		set.Files = append(set.Files, unitFile(cri.Containerd.Unit, binary))
	}
	err := r.configureContainerd(ctx, h, &set, version)
	return set, err
}

// configureContainerd adds to a set the registries' files and then config.toml, which may hand settings over to them.
func (r runtime) configureContainerd(ctx context.Context, h *cluster.Host, set *converge.Set, version string) error {
	accesses, err := r.accesses(ctx, h)
	if err != nil {
		return err
	}
	have, err := converge.Read(ctx, h.Conn, cri.Containerd.Config)
	if err != nil {
		return err
	}
	want := containerdSettings{
		Version: version, Pause: r.Image(catalog.Pause), Accesses: accesses, Nvidia: r.Spec.Kubernetes.NvidiaRuntime,
		Socket: strings.TrimPrefix(criEndpoint(r.Cluster), "unix://"),
	}
	if dir := r.Spec.Registry.ContainerdDataDir; dir != cri.Containerd.DefaultDataDir {
		want.DataDir = dir
	}
	if want.Was, err = readAdded(ctx, h); err != nil {
		return err
	}
	config, err := want.apply(have[cri.Containerd.Config])
	if err != nil && h.Facts.State.Owns(cri.Containerd.Config) {
		config, err = want.apply(nil)
	}
	if err != nil {
		return engine.Explain(fmt.Errorf("%s: %w", cri.Containerd.Config, err), nil, "correct the file or move it away")
	}

	endpoints := r.endpoints(accesses)
	names := slices.Concat(slices.Collect(maps.Keys(endpoints)), slices.Collect(maps.Keys(config.Inherited)), want.Was.Registries)
	if r.Registry.Kind == cluster.Embedded {
		if err := r.mirrorAll(ctx, h, config.HostsDir, names, accesses[r.Registry.Address()], endpoints); err != nil {
			return err
		}
		names = slices.AppendSeq(names, maps.Keys(endpoints))
	}
	slices.Sort(names)
	names = slices.Compact(names)
	paths := make([]string, len(names))
	for i, name := range names {
		paths[i] = hostsFile(config.HostsDir, name)
	}
	if have, err = converge.Read(ctx, h.Conn, paths...); err != nil {
		return err
	}
	set.Files = append(set.Files, converge.WaitForMounts(cri.Containerd.Unit, config.DataDir))
	set.Files = append(set.Files, certificateFiles(accesses)...)
	var implied []byte
	for i, name := range names {
		if len(endpoints[name]) > 0 {
			implied = append(implied, name+renderEndpoints(endpoints[name])...)
		}
		theirs := cmp.Or(string(have[paths[i]]), renderEndpoints(config.Inherited[name]))
		if text := mergeHosts(theirs, endpoints[name]); text == hostsBegin+hostsEnd { // containerd 1 takes a file with no host for a damaged one. https://github.com/containerd/containerd/issues/10027
			set.Absent = append(set.Absent, paths[i])
		} else {
			set.Files = append(set.Files, converge.File{Path: paths[i], Content: []byte(text)})
		}
	}
	set.Files = append(set.Files, converge.File{Path: cri.Containerd.Config, Content: config.Text, Mode: 0o600, Implies: implied, Why: config.Why, Restart: []string{cri.Containerd.Unit}})
	r.added(accesses).record(set, want.Was)
	return nil
}
