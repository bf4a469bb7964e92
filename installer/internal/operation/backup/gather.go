package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/render/amend"
	"kkbundle.dev/kkbundle/installer/internal/render/kubeadm"
	"kkbundle.dev/kkbundle/internal/buildinfo"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
	"kkbundle.dev/kkbundle/internal/remote"
)

func headerOf(s state.Cluster) Header {
	return Header{
		Created: time.Now().UTC().Truncate(time.Second), CreatedBy: "kkbundle " + buildinfo.Version,
		Cluster: s.Name, Decisions: s.Decisions, Registry: s.Registry, Endpoint: s.Endpoint, Hardened: s.Hardened, Fixed: s.Fixed, StateRevision: s.Revision,
	}
}

// Gather reads all but the snapshot and the Cluster file from the hosts.
func Gather(ctx context.Context, cl *cluster.Cluster) (*Contents, error) {
	keys, err := pkiFilesProc.Call(ctx, cl.InitNode.Conn, struct{}{})
	if err != nil {
		return nil, err
	}
	for _, path := range keys.LeftOut {
		cl.Notef("%q on %s is left out, for the characters in its name", path, cl.InitNode.Name)
	}
	c := &Contents{Header: headerOf(cl.State), Files: keys.Files, Encryption: keys.Encryption}
	if err := c.gatherNodes(ctx, cl); err != nil {
		return nil, err
	}
	if cl.State.Decisions.EtcdType == catalog.EtcdKubeKey {
		err = c.gatherCA(ctx, cl, "etcd", cl.EtcdHosts(), etcdFiles)
	}
	if err == nil && cl.Registry.Kind != cluster.Existing {
		err = c.gatherCA(ctx, cl, "the registry", cl.Registry.Hosts, registryFiles)
	}
	if err != nil {
		return nil, err
	}
	return c, c.check()
}

// gatherNodes goes by the file if no API server works.
func (c *Contents) gatherNodes(ctx context.Context, cl *cluster.Cluster) error {
	if !cl.Up() {
		for _, spec := range cl.Spec.Hosts {
			if spec.IsNode() {
				c.Nodes = append(c.Nodes, spec.NodeName())
			}
		}
		return nil
	}
	nodes, err := cl.API().Nodes(ctx)
	for _, node := range nodes {
		c.Nodes = append(c.Nodes, node.Metadata.Name)
	}
	return err
}

// gatherCA takes the files from the first host that has the first two of them, a certificate and its key.
func (c *Contents) gatherCA(ctx context.Context, cl *cluster.Cluster, whose string, hosts []*cluster.Host, paths []string) error {
	for _, h := range hosts {
		files, err := converge.Read(ctx, h.Conn, paths...)
		if err != nil {
			return fmt.Errorf("%s: %w", h.Name, err)
		}
		if c.addCA(files, paths) {
			return nil
		}
	}
	cl.Notef("no host that could be reached has %s's CA: a restore from this backup will make a new one", whose)
	return nil
}

// addCA adds files if they hold the first two of paths.
func (c *Contents) addCA(files map[string][]byte, paths []string) bool {
	whole := len(files[paths[0]]) > 0 && len(files[paths[1]]) > 0
	if whole {
		maps.Copy(c.Files, files)
	}
	return whole
}

// apiServerFlags returns the flags of this host's API server by name, or nil if it has none.
func apiServerFlags() (map[string]string, error) {
	const manifest = cluster.StaticPods + "/kube-apiserver.yaml"
	files, err := converge.ReadHere(manifest)
	if err != nil || files[manifest] == nil {
		return nil, err
	}
	objects, err := kubeyaml.Parse(files[manifest])
	if err != nil || len(objects) == 0 {
		return nil, fmt.Errorf("%s: %w", manifest, cmp.Or(err, errors.New("it holds no pod")))
	}
	return amend.Pod(objects[0]).Values(), nil
}

// pkiFiles are what a control plane adds to a backup.
type pkiFiles struct {
	Files      map[string][]byte
	Encryption []byte
	// LeftOut are the files whose names a backup cannot hold.
	LeftOut []string
}

var pkiFilesProc = remote.NewProc("backup.keys", func(context.Context, struct{}, io.Reader) (pkiFiles, error) {
	flags, err := apiServerFlags()
	if err != nil {
		return pkiFiles{}, err
	}
	return readPKIFiles(flags)
})

// readPKIFiles takes the administrator's own files beside the CAs too: the API server can read few other directories.
func readPKIFiles(flags map[string]string) (k pkiFiles, err error) {
	var paths []string
	err = fs.WalkDir(os.DirFS(kubernetesDir), ".", func(name string, entry fs.DirEntry, err error) error {
		switch path := kubernetesDir + name; {
		case err != nil, entry.IsDir(), perHost.MatchString(name):
		case belongsInBackup(path):
			paths = append(paths, path)
		default:
			k.LeftOut = append(k.LeftOut, path)
		}
		return err
	})
	if err != nil {
		return k, fmt.Errorf("%s: %w", kubernetesDir, err)
	}
	if path := flags["--"+kubeadm.EncryptionFlag]; path != "" {
		if k.Encryption, err = os.ReadFile(path); err != nil {
			return k, fmt.Errorf("the API server encrypts its data with keys that cannot be read here (%w): link that path to the file that is mounted there", err)
		}
	}
	k.Files, err = converge.ReadHere(paths...)
	return k, err
}
