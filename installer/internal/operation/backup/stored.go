package backup

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/etcd"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
	"kkbundle.dev/kkbundle/internal/fault"
	"kkbundle.dev/kkbundle/internal/remote"
)

// The operations that save a backup before they change anything. The schedule never rotates those away.
const (
	BeforeUpgrade  = "upgrade"
	BeforeRestore  = "restore"
	BeforeRollback = "rollback"
)

const savedTime = "20060102-150405"

// Stem returns the path, without its extension, of a backup that is saved before an operation.
func Stem(c *cluster.Cluster, version, operation string) string {
	return fmt.Sprintf("%s/etcd-%s-before-%s-%s", c.Spec.Etcd.BackupDir, version, operation, c.InitNode.Now().UTC().Format(savedTime))
}

// Save returns the observer that has a host write etcd's snapshot to stem.db and, if it is a control plane, a whole backup to stem.tar.gz.
func Save(c *cluster.Cluster, stem string) cluster.Observer {
	return func(_ context.Context, h *cluster.Host) (engine.Work, error) {
		what := "save a snapshot of etcd as " + stem + ".db"
		if h.IsControlPlane() {
			what += ", and a backup as " + path.Base(stem) + ".tar.gz"
		}
		return engine.Do(what, func(ctx context.Context) error {
			err := converge.Apply(ctx, h.Conn, converge.Set{Part: state.PartEtcd, Dirs: []converge.Dir{backupDirOf(c)}})
			if err == nil {
				err = takeProc.Do(ctx, h.Conn, backupJob{etcd.MemberOn(c, h), stem + ".db", stem + ".tar.gz"})
			}
			return engine.Explain(err, nil, "make etcd healthy, and room in "+c.Spec.Etcd.BackupDir+", then run the same command again")
		}), nil
	}
}

// Stored is a whole backup on a host's disk.
type Stored struct {
	Host    string
	Path    string
	Created time.Time
	// Before is the operation that saved it, or "" for a scheduled one.
	Before string
}

// Location is how the operator names it.
func (s Stored) Location() string { return s.Host + ":" + s.Path }

// OnHosts lists the backups on the control planes, the newest first. Scheduled ones of other clusters are left out.
func OnHosts(ctx context.Context, c *cluster.Cluster) (all []Stored, _ error) {
	for _, h := range c.ControlPlanes() {
		own, err := storedProc.Call(ctx, h.Conn, ofCluster{Dir: c.Spec.Etcd.BackupDir, Cluster: c.State.ID})
		if err != nil {
			return nil, fmt.Errorf("%s: %w", h.Name, err)
		}
		for _, s := range own {
			s.Host = h.Name
			all = append(all, s)
		}
	}
	slices.SortStableFunc(all, func(a, b Stored) int { return b.Created.Compare(a.Created) })
	return all, nil
}

var savedName = regexp.MustCompile(`-before-([a-z]+)-(\d+-\d+)\.tar\.gz$`)

var storedProc = remote.NewProc("backup.stored", func(_ context.Context, of ofCluster, _ io.Reader) ([]Stored, error) { return of.stored(), nil })

func (of ofCluster) stored() (all []Stored) {
	for dir, o := range origins(of.Dir) {
		if _, err := os.Stat(filepath.Join(dir, archiveFile)); err == nil && o.Cluster == of.Cluster && !o.MidUpgrade {
			all = append(all, Stored{Path: filepath.Join(dir, archiveFile), Created: o.Created})
		}
	}
	for _, path := range of.saved() {
		if match := savedName.FindStringSubmatch(path); match != nil {
			created, _ := time.Parse(savedTime, match[2]) // One that was renamed counts as the oldest.
			all = append(all, Stored{Path: path, Created: created, Before: match[1]})
		}
	}
	return all
}

func (of ofCluster) saved() []string {
	paths, _ := filepath.Glob(filepath.Join(of.Dir, "etcd-*-before-*.tar.gz"))
	return paths
}

// HostOf returns the name of the host in HOST:PATH, or "" for a file of this machine.
func HostOf(location string) string {
	host, path, _ := strings.Cut(location, ":")
	if _, err := os.Lstat(location); err == nil || !strings.HasPrefix(path, "/") || len(host) < 2 { // One letter is a drive.
		return ""
	}
	return strings.ToLower(host)
}

// OpenAt is Open for a file of this machine, or for HOST:PATH. Nothing of the latter is written to this machine's disk.
func OpenAt(ctx context.Context, c *cluster.Cluster, location string, keys Keys) (*Backup, error) {
	name := HostOf(location)
	if name == "" {
		return Open(ctx, location, keys)
	}
	h := c.Host(name)
	if h == nil {
		return nil, fault.Invalid.Errorf("%s: no host named %s could be reached", location, name)
	}
	_, path, _ := strings.Cut(location, ":")
	first, err := readAtProc.Call(ctx, h.Conn, fileRange{Path: path})
	if err != nil {
		return nil, fault.Invalid.Errorf("%s: %w", name, err)
	}
	return openSource(ctx, location, hostFile{ctx, h.Conn, path}, first.Size, keys)
}

type hostFile struct {
	ctx  context.Context
	conn *remote.Conn
	path string
}

func (f hostFile) ReadAt(p []byte, offset int64) (int, error) {
	part, err := readAtProc.Call(f.ctx, f.conn, fileRange{f.path, offset, len(p)})
	if err != nil {
		return 0, &fs.PathError{Op: "read", Path: f.path, Err: err}
	}
	if len(part.Data) < len(p) {
		err = io.EOF
	}
	return copy(p, part.Data), err
}

func (hostFile) Close() error { return nil }

type fileRange struct {
	Path   string
	Offset int64
	Length int
}

type filePart struct {
	Data []byte
	// Size is that of the whole file.
	Size int64
}

var readAtProc = remote.NewProc("backup.read", func(_ context.Context, r fileRange, _ io.Reader) (part filePart, _ error) {
	file, err := os.Open(r.Path)
	if err != nil {
		return part, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return part, err
	}
	part.Size = info.Size()
	part.Data, err = io.ReadAll(io.NewSectionReader(file, r.Offset, int64(r.Length)))
	return part, err
})

// IsOf returns why a backup is not of the cluster on the hosts, or nil.
func (b *Backup) IsOf(ctx context.Context, c *cluster.Cluster) error {
	if b.Cluster != c.State.Name {
		return fmt.Errorf("it is of the cluster %s", b.Cluster)
	}
	have, err := pkiFilesProc.Call(ctx, c.InitNode.Conn, struct{}{})
	if err != nil {
		return fmt.Errorf("%s: %w", c.InitNode.Name, err)
	}
	for _, name := range []string{"ca.key", "sa.key"} {
		if !bytes.Equal(b.Files[kubernetesDir+name], have.Files[kubernetesDir+name]) {
			return fmt.Errorf("it is of another cluster named %s: its %s is not the one on %s", b.Cluster, name, c.InitNode.Name)
		}
	}
	if name := lostKey(b.Encryption, have.Encryption); name != "" {
		return fmt.Errorf("its Secrets need the key %s, which the API servers no longer have: add that from its %s to their file", name, encryptionEntry)
	}
	return nil
}

// lostKey returns the name of a key that one EncryptionConfiguration has and a later one lacks, or "".
// https://kubernetes.io/docs/reference/config-api/apiserver-config.v1/#apiserver-config-k8s-io-v1-EncryptionConfiguration
func lostKey(was, is []byte) string {
	type key struct{ provider, name, secret string }
	keysIn := func(text []byte) (keys []key) {
		objects, _ := kubeyaml.Parse(text) // An API server has started with it.
		for _, object := range objects {
			for _, resource := range object.Get("resources").Items() {
				for _, provider := range resource.Get("providers").Items() {
					for _, kind := range []string{"aescbc", "aesgcm", "secretbox"} {
						for _, k := range provider.Get(kind, "keys").Items() {
							keys = append(keys, key{kind, k.Get("name").Text(), k.Get("secret").Text()})
						}
					}
				}
			}
		}
		return keys
	}
	have := keysIn(is)
	for _, k := range keysIn(was) {
		if !slices.Contains(have, k) {
			return k.name
		}
	}
	return ""
}

// Age says when the backup was taken, and how long ago that is by a host's clock.
func (b *Backup) Age(h *cluster.Host) string {
	return fmt.Sprintf("%s, %s ago", b.Created.Format(time.RFC3339), max(h.Now().Sub(b.Created), 0).Round(time.Second))
}
