package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"regexp"
	"slices"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/converge"
	"kkbundle.dev/kkbundle/installer/internal/diagnose"
	"kkbundle.dev/kkbundle/installer/internal/site"
	"kkbundle.dev/kkbundle/internal/buildinfo"
	"kkbundle.dev/kkbundle/internal/host"
	"kkbundle.dev/kkbundle/internal/needs"
)

// Procs are the calls that the agent serves for this package.
var Procs = []host.Procedure{listProc}

// listProc names what a folder holds, apart from folders.
var listProc = host.NewProc("backup.list", func(_ context.Context, dir string, _ io.Reader) (names []string, _ error) {
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, name)
		}
		return err
	})
	return names, err
})

// EncryptionFlag is the API server's flag that names the file of its keys.
const EncryptionFlag = "encryption-provider-config"

var encryptionArgument = regexp.MustCompile(`(?m)^\s*- ["']?--` + EncryptionFlag + `=([^"'\s]+)`)

// Gather reads all but the snapshot from the hosts.
func Gather(ctx context.Context, s *site.Site) (c *Contents, err error) {
	c = &Contents{Header: Header{
		Created: time.Now().UTC().Truncate(time.Second), CreatedBy: "kkbundle " + buildinfo.Version,
		Cluster: s.Record.Name, Decisions: s.Record.Decisions, Registry: s.Record.Registry, Endpoint: s.Record.Endpoint, Hardened: s.Record.Hardened,
		Fixed: s.Record.Fixed,
	}, Files: map[string][]byte{}}
	if c.ClusterFile, err = diagnose.ClusterFile(s.Cluster); err != nil {
		return nil, err
	}
	if err := errors.Join(c.gatherShared(ctx, s), c.gatherEncryption(ctx, s.Lead), c.gatherNodes(ctx, s)); err != nil {
		return nil, err
	}
	if s.Record.Decisions.EtcdType == needs.EtcdKubeKey {
		if _, err := c.gatherAuthority(ctx, s.EtcdHosts(), etcdFiles); err != nil {
			return nil, err
		}
	}
	if found, err := c.gatherAuthority(ctx, s.Registry.Hosts, registryFiles); err != nil {
		return nil, err
	} else if !found && s.Registry.Kind != site.Existing {
		s.Notef("no host that could be reached has the registry's CA: a restore from this backup will make a new one")
	}
	return c, c.check()
}

// gatherShared takes the administrator's own files beside the authorities too: the API server can read few other folders.
func (c *Contents) gatherShared(ctx context.Context, s *site.Site) error {
	names, err := listProc.Call(ctx, s.Lead.Conn, kubernetesDir)
	if err != nil {
		return fmt.Errorf("%s: %w", kubernetesDir, err)
	}
	var paths []string
	for _, name := range names {
		if path := kubernetesDir + name; belongs(path) {
			paths = append(paths, path)
		} else if !perHost.MatchString(name) {
			s.Notef("%q on %s is left out, for the characters in its name", path, s.Lead.Name)
		}
	}
	files, err := converge.Read(ctx, s.Lead.Conn, paths...)
	maps.Copy(c.Files, files)
	return err
}

// gatherEncryption takes the keys without which the snapshot's Secrets could never be read.
func (c *Contents) gatherEncryption(ctx context.Context, h *site.Host) error {
	const manifest = site.StaticPods + "/kube-apiserver.yaml"
	files, err := converge.Read(ctx, h.Conn, manifest)
	found := encryptionArgument.FindSubmatch(files[manifest])
	if err != nil || found == nil {
		return err
	}
	path := string(found[1])
	files, err = converge.Read(ctx, h.Conn, path)
	if c.Encryption = files[path]; err == nil && len(c.Encryption) == 0 {
		return fmt.Errorf("the API server encrypts its data with the keys in %s, and the host has no such file: link it to the one that is mounted there", path)
	}
	return err
}

// gatherNodes goes by the file if no API server works.
func (c *Contents) gatherNodes(ctx context.Context, s *site.Site) error {
	if !s.Up() {
		for _, spec := range s.Spec.Hosts {
			if spec.IsNode() {
				c.Nodes = append(c.Nodes, spec.NodeName())
			}
		}
		return nil
	}
	nodes, err := s.API().Nodes(ctx)
	for _, node := range nodes {
		c.Nodes = append(c.Nodes, node.Metadata.Name)
	}
	return err
}

// gatherAuthority takes the files from the first host that has the first two of them, a certificate and its key.
func (c *Contents) gatherAuthority(ctx context.Context, hosts []*site.Host, paths []string) (found bool, _ error) {
	for _, h := range hosts {
		files, err := converge.Read(ctx, h.Conn, paths...)
		if err != nil {
			return false, fmt.Errorf("%s: %w", h.Name, err)
		}
		if !slices.ContainsFunc(paths[:2], func(path string) bool { return len(files[path]) == 0 }) {
			maps.Copy(c.Files, files)
			return true, nil
		}
	}
	return false, nil
}
