// Package converge brings a host's directories, files and units to a described state.
// It records what it takes over before it does so, and can take it all back.
package converge

import (
	"crypto/sha256"
	"encoding/hex"
	"io"
	"io/fs"

	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/host/systemd"
	"kkbundle.dev/kkbundle/internal/remote"
)

// Set describes how part of a host should be. It is applied in the order of its fields.
type Set struct {
	Part     state.Part
	Dirs     []Dir
	Archives []Archive
	Files    []File
	// Absent lists files to take back, if kkbundle wrote them. A unit is stopped before its file goes.
	Absent []string
	Units  []Unit
}

// Withdrawn returns the set that takes back the files and units of s.
func (s Set) Withdrawn() Set {
	withdrawn := Set{Part: s.Part}
	for _, f := range s.Files {
		withdrawn.Absent = append(withdrawn.Absent, f.Path)
	}
	return withdrawn
}

// Dir is a directory whose content, apart from what is there already, belongs to the cluster.
type Dir struct {
	Path string
	// Mode applies if the directory has to be made. The default is 0755.
	Mode fs.FileMode
	// Only, if set, has patterns for the entries that can be the cluster's, in a directory that the user chose and may share.
	Only []string
	// Precious content is kept when the cluster is deleted, unless the user says otherwise.
	Precious bool
}

// File is a file with the given Content or Source, or a symbolic Link.
type File struct {
	Path string
	// Mode defaults to 0644.
	Mode    fs.FileMode
	Content []byte
	Source  *Source
	Link    string
	// Owner, if set, gets the file and the directory that it lies in.
	Owner *Owner
	// Shared marks a file that others edit too. It keeps its mode, and is never removed or restored.
	Shared bool
	// Placed marks a Source whose path and mode the user chose. That mode holds even where the same content is there already.
	Placed bool
	// Restart names the units that must restart when it changes.
	Restart []string
	// Reload has systemd read a drop-in that needs no restart.
	Reload bool
	// Implies is the content of other files that take effect only through this one. A file of KubeKey's is replaced when it changes.
	Implies []byte
	// Why, if set, follows the path in the plan.
	Why string
}

// WaitForMounts returns the drop-in that keeps a unit from starting until the disks under these directories are mounted.
// It would otherwise start afresh in an empty mount point. https://www.freedesktop.org/software/systemd/man/latest/systemd.unit.html#RequiresMountsFor=
func WaitForMounts(unit string, dirs ...string) File {
	return File{
		Path: "/etc/systemd/system/" + unit + ".d/kkbundle-mounts.conf", Why: "wait for its disks", Reload: true,
		Content: []byte("[Unit]\nRequiresMountsFor=" + systemd.CommandLine(dirs...) + "\n"),
	}
}

// Owner is a user other than root.
type Owner struct{ UID, GID int }

// Source is content too large to hold in memory.
type Source struct {
	// Name says what it is in the plan, such as "kubelet v1.34.3".
	Name string
	// Entries are the entries of the bundle that Open reads.
	Entries []string
	SHA256  string
	Open    func() (io.ReadCloser, error)
	// Size is set for content that is no secret, which hosts may then fetch from one another.
	Size int64
	// Deflated, if set, is as in remote.Content.
	Deflated func() io.Reader
	// OnHost, in place of Open, is a file that the host has already.
	OnHost string
	// Lasting lets another version stay that kkbundle installed and that is intact, as an archive always does.
	// Upgrade overrides that.
	Lasting, Upgrade bool
}

func (s *Source) content() remote.Content {
	return remote.Content{Size: s.Size, SHA256: s.SHA256, Open: s.Open, Deflated: s.Deflated}
}

// Archive is a tar.gz of binaries.
type Archive struct {
	// Key identifies the archive across its versions, such as "containerd".
	Key    string
	Source *Source
	// Into receives each regular file under its base name.
	Into string
	// Only, if set, limits the files to these base names.
	Only    []string
	Restart []string
	// Yielding accepts that others replace its files: only one that is gone counts as damage.
	Yielding bool
}

// Unit is a systemd unit that must be enabled and running.
type Unit struct {
	Name string
	// Idle leaves it stopped if it is: something else will start it.
	Idle bool
	// NoWait does not wait for the start to finish, for a service that first needs its peers.
	NoWait bool
}

func (f File) mode() fs.FileMode {
	if f.Mode == 0 {
		return 0o644
	}
	return f.Mode
}

func (f File) lasting() bool { return f.Source != nil && f.Source.Lasting }

func (f File) upgrades() bool { return f.Source != nil && f.Source.Upgrade }

func (f File) sha256() string {
	if f.Source != nil {
		return f.Source.SHA256
	}
	return Hash(f.Content)
}

// Hash returns the SHA-256 of data in hexadecimal.
func Hash(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}
