//go:build unix

package converge

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/internal/remote"
	"kkbundle.dev/kkbundle/internal/testutil/bundletest"
	"kkbundle.dev/kkbundle/internal/testutil/catalogtest"
)

// disk is a keeper with a directory to work in. Its tests name no unit, so systemd is never asked.
type disk struct {
	*testing.T
	keeper
	root string
}

type files = map[string]string

func newDisk(t *testing.T, before files) disk {
	d := disk{t, keeper{state.Store(t.TempDir())}, t.TempDir() + "/"}
	d.write(before)
	return d
}

func (d disk) ok(_ nothing, err error) {
	d.Helper()
	if err != nil {
		d.Fatal(err)
	}
}

func (d disk) write(all files) {
	for name, content := range all {
		d.ok(nothing{}, os.MkdirAll(filepath.Dir(d.root+name), 0o755))
		d.ok(nothing{}, os.WriteFile(d.root+name, []byte(content), 0o600))
	}
}

// want checks the whole directory. An empty directory's name ends in a slash.
func (d disk) want(want files) {
	d.Helper()
	got := files{}
	d.ok(nothing{}, fs.WalkDir(os.DirFS(d.root), ".", func(name string, entry fs.DirEntry, err error) error {
		if target, notLink := os.Readlink(d.root + name); notLink == nil {
			got[name] = "-> " + target
		} else if content, _ := os.ReadFile(d.root + name); !entry.IsDir() {
			got[name] = string(content)
		} else if entries, _ := os.ReadDir(d.root + name); len(entries) == 0 && name != "." {
			got[name+"/"] = ""
		}
		return err
	}))
	if !maps.Equal(got, want) {
		d.Errorf("got %q, want %q", got, want)
	}
}

func (d disk) putFile(name, content string, req putRequest) (nothing, error) {
	req.Part, req.Path, req.Mode = state.PartRuntime, d.root+name, 0o644
	if req.SHA256 == "" {
		req.SHA256 = Hash([]byte(content))
	}
	return d.put(d.Context(), req, strings.NewReader(content))
}

func (d disk) removeAll(precious bool) {
	d.Helper()
	d.ok(d.remove(d.Context(), Removal{state.PartRuntime, precious}, nil))
}

func TestAWrongHashChangesNothing(t *testing.T) {
	before := files{"bin/runc": "theirs"}
	d := newDisk(t, before)
	_, err := d.putFile("bin/runc", "damaged", putRequest{SHA256: Hash([]byte("whole"))})
	catalogtest.Contains(t, fmt.Sprint(err), "arrived with SHA-256")
	archive := bundletest.Gzip(t, bundletest.Tar(t, bundletest.TarFile{Name: "x/runc", Content: bundletest.Random("runc", 9000)}))
	for _, body := range [][]byte{archive, archive[:len(archive)/2], nil} {
		_, err = d.unpack(t.Context(), unpackRequest{Key: "runc", SHA256: Hash([]byte("whole")), Into: d.root + "bin"}, bytes.NewReader(body))
		catalogtest.Contains(t, fmt.Sprint(err), "arrived with SHA-256")
	}
	d.want(before)
	if st, err := d.store.Load(); err != nil || len(st.Files)+len(st.Archives) > 0 {
		t.Errorf("it was recorded: %+v, %v", st, err)
	}
}

func TestAnArchiveIsUnpackedFlatAndWatched(t *testing.T) {
	d := newDisk(t, files{"bin/b": "theirs"})
	archive := bundletest.Gzip(t, bundletest.Tar(t, bundletest.TarFile{Name: "../../a", Content: []byte("A")},
		bundletest.TarFile{Name: "x/b", Content: []byte("B")}, bundletest.TarFile{Name: "x/unwanted"}))
	req := unpackRequest{Part: state.PartRuntime, Key: "k", SHA256: Hash(archive), Into: d.root + "bin", Only: []string{"a", "b"}}
	d.ok(d.unpack(t.Context(), req, bytes.NewReader(archive)))
	d.want(files{"bin/a": "A", "bin/b": "B"})
	for _, want := range []string{req.SHA256, ""} {
		if seen, err := d.look(t.Context(), question{Archives: []string{"k"}}, nil); err != nil || seen.Archives["k"] != want {
			t.Errorf("got %v, %v, want %q", seen.Archives, err, want)
		}
		d.write(files{"bin/a": "changed"})
	}
	for _, want := range []string{req.SHA256, ""} {
		if seen, err := d.look(t.Context(), question{Archives: []string{"k"}, Yielding: []string{"k"}}, nil); err != nil || seen.Archives["k"] != want {
			t.Errorf("yielding: got %v, %v, want %q", seen.Archives, err, want)
		}
		d.ok(nothing{}, os.RemoveAll(d.root+"bin/a"))
	}
	d.removeAll(false)
	d.want(files{"bin/b": "theirs"})
}

func TestRemoveRestoresTheFirstOriginal(t *testing.T) {
	d := newDisk(t, files{"conf": "theirs", "hosts": "theirs", ".conf.123.partial": "of an interrupted write"})
	d.ok(nothing{}, os.Symlink("UTC", d.root+"zone"))
	for _, content := range []string{"one", "two"} {
		d.ok(d.putFile("conf", content, putRequest{}))
		d.ok(d.putFile("zone", "", putRequest{Link: content}))
		d.ok(d.putFile("hosts", content, putRequest{Shared: true}))
		d.ok(d.putFile("new/deep/file", content, putRequest{}))
		d.ok(d.putFile("used/file", content, putRequest{}))
	}
	d.want(files{"conf": "two", "zone": "-> two", "hosts": "two", "new/deep/file": "two", "used/file": "two"})
	d.write(files{"used/foreign": "theirs"})
	d.ok(d.remove(t.Context(), Removal{Part: state.PartEtcd}, nil))
	d.want(files{"conf": "two", "zone": "-> two", "hosts": "two", "new/deep/file": "two", "used/file": "two", "used/foreign": "theirs"})
	for range 2 {
		d.removeAll(false)
		d.want(files{"conf": "theirs", "zone": "-> UTC", "hosts": "two", "used/foreign": "theirs"})
	}
	for _, name := range []string{"conf", "hosts"} {
		if info, err := os.Stat(d.root + name); err != nil || info.Mode() != 0o600 {
			t.Errorf("%s lost its mode: %v, %v", name, info, err)
		}
	}
}

func TestRemoveEmptiesTreesOfOurFilesAlone(t *testing.T) {
	for _, precious := range []bool{false, true} {
		want := files{"old/theirs": "1", "old/sub/theirs": "2", "old/sub/deep/theirs": "3", "outside/file": "4"}
		d := newDisk(t, want)
		dirs := dirsRequest{state.PartRuntime, []Dir{{Path: d.root + "old"}, {Path: d.root + "new/tree"}, {Path: d.root + "data", Precious: true}}}
		d.ok(d.claimDirs(t.Context(), dirs, nil))
		d.write(files{"old/ours": "", "old/sub/ours": "", "new/tree/a/b": "", "data/image": "5"})
		d.ok(nothing{}, os.Symlink(d.root+"outside", d.root+"new/tree/link"))
		d.ok(d.claimDirs(t.Context(), dirs, nil)) // A second run must not take these for foreign.
		d.removeAll(precious)
		if !precious {
			want["data/image"] = "5"
		}
		d.want(want)
	}
}

func TestRemoveSparesPreciousDataInsideATree(t *testing.T) {
	d := newDisk(t, nil)
	dirs := []Dir{{Path: d.root + "tree"}, {Path: d.root + "tree/a/backups", Precious: true}, {Path: d.root + "shared", Only: []string{"*.conf"}}}
	d.ok(d.claimDirs(t.Context(), dirsRequest{state.PartRuntime, dirs}, nil))
	d.write(files{"tree/ours": "", "tree/a/ours": "", "tree/a/backups/one": "1", "shared/ours.conf": "", "shared/later": "2"})
	d.removeAll(false)
	d.want(files{"tree/a/backups/one": "1", "shared/later": "2"})
}

func TestAnInheritedFileIsCopiedAsideButNotRestored(t *testing.T) {
	d := newDisk(t, files{"conf": "KubeKey's"})
	d.ok(nothing{}, d.store.Update(func(st *state.State) error {
		st.Files[d.root+"conf"] = state.File{Part: state.PartRuntime, Inherited: true, StandsFor: state.Unsettled}
		return nil
	}))
	for _, content := range []string{"one", "two"} {
		d.ok(d.putFile("conf", content, putRequest{}))
	}
	if kept, err := os.ReadFile(d.store.Backups() + d.root + "conf"); string(kept) != "KubeKey's" {
		t.Errorf("the copy is %q, %v", kept, err)
	}
	d.removeAll(false)
	d.want(files{})
}

func TestPlanRestartsOnlyForAChange(t *testing.T) {
	file := File{Path: "/conf", Content: []byte("new"), Restart: []string{"u"}}
	same, running := seenFile{Exists: true, Ours: true, Mode: 0o644, SHA256: Hash(file.Content)}, seenUnit{}
	running.State, running.Enabled = "active", true
	stale := running
	stale.Stale = true
	for _, c := range []struct {
		file seenFile
		unit seenUnit
		want string
	}{
		{same, running, ""},
		{same, stale, "restart u;"},
		{same, seenUnit{}, "start u;"},
		{seenFile{Exists: true, Ours: true, Mode: 0o600, SHA256: same.SHA256}, running, "update /conf;restart u;"},
		{seenFile{Exists: true, Ours: true, Inherited: true, Mode: 0o700, SHA256: same.SHA256}, running, ""},
		{seenFile{Exists: true, Ours: true, Inherited: true, StandsFor: state.Unsettled}, running, "keep KubeKey's /conf;"},
		{seenFile{Exists: true, Ours: true, Inherited: true, StandsFor: file.meaning()}, running, ""},
		{seenFile{Ours: true, Inherited: true, StandsFor: file.meaning()}, running, "write /conf;restart u;"},
		{seenFile{Exists: true, Ours: true, Inherited: true, StandsFor: "an earlier setting"}, running, "update /conf (the old file is kept in /var/lib/kkbundle/backup);restart u;"},
		{seenFile{Exists: true}, running, "update /conf (the old file is kept in /var/lib/kkbundle/backup);restart u;"},
	} {
		p, got := planner{seen: sight{Files: map[string]seenFile{"/conf": c.file}, Units: map[string]seenUnit{"u": c.unit}}}, ""
		p.file(file)
		p.settle()
		p.unit(Unit{Name: "u"})
		for _, change := range p.work {
			got += change.What + ";"
		}
		if got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestOnlyAnUpgradeOrDamageReplacesALastingBinary(t *testing.T) {
	d := newDisk(t, nil)
	path := d.root + "runc"
	d.ok(d.put(t.Context(), putRequest{Path: path, Mode: binaryMode, SHA256: Hash([]byte("old")), Lasting: true}, strings.NewReader("old")))
	replaced := func(upgrade bool) bool {
		file := File{Path: path, Mode: binaryMode, Source: &Source{SHA256: Hash([]byte("new")), Lasting: true, Upgrade: upgrade}}
		seen, err := d.look(t.Context(), Set{Files: []File{file}}.question(), nil)
		d.ok(nothing{}, err)
		p := planner{conn: new(remote.Conn), seen: seen}
		p.file(file)
		return len(p.work) > 0
	}
	if replaced(false) || !replaced(true) {
		t.Error("another version must stay until an upgrade")
	}
	if d.write(files{"runc": "damaged"}); !replaced(false) {
		t.Error("a damaged binary stays")
	}
}

func TestAPlacedFileMakesWayForTheOneBeforeIt(t *testing.T) {
	d := newDisk(t, files{"model": "theirs"})
	placed := func() string {
		st, err := d.store.Load()
		d.ok(nothing{}, err)
		return fmt.Sprint(len(PlacedPaths(st)), PlacedHash(st, d.root+"model"))
	}
	d.ok(d.putFile("model", "v1", putRequest{Placed: true}))
	d.ok(d.putFile("model", "v2", putRequest{Placed: true}))
	d.want(files{"model": "v2"})
	catalogtest.Contains(t, placed(), "1"+Hash([]byte("v2")))
	d.ok(d.release(t.Context(), d.root+"model", nil))
	d.want(files{"model": "theirs"})
	if got := placed(); got != "0" {
		t.Errorf("it is still on record: %s", got)
	}
}
