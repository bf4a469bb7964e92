package backup

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// A swap is four renames. Each case is a disk as a kill between two of them leaves it, with "path=origin" for each directory.
func TestASwapEndsAlikeWhereverItWasCutOff(t *testing.T) {
	for name, disk := range map[string]string{
		"not begun":                       "wal=old snap=old new/snap=new new/wal=new",
		"the old log has gone":            "old/wal=old snap=old new/snap=new new/wal=new",
		"the old data has gone":           "old/wal=old old/snap=old new/snap=new new/wal=new",
		"and etcd has left an empty file": "old/wal=old old/snap=old snap=empty new/snap=new new/wal=new",
		"the new database has come":       "old/wal=old old/snap=old snap=new new/wal=new",
	} {
		d := rebuildDir{Data: t.TempDir(), Generation: 7}
		file := func(dir string) string {
			if strings.Contains(dir, "/") {
				return filepath.Join(d.path(dir), "file")
			}
			return filepath.Join(d.Data, "member", dir, "file")
		}
		for entry := range strings.FieldsSeq(disk) {
			dir, origin, _ := strings.Cut(entry, "=")
			need(0, os.MkdirAll(filepath.Dir(file(dir)), 0o700))(t)
			need(0, os.WriteFile(file(dir), []byte(origin), 0o600))(t)
		}
		if p := d.progress(); !p.Staged || p.Swapped {
			t.Errorf("%s: before the swap: %+v", name, p)
		}
		for range 2 {
			need(0, d.swap())(t)
			for dir, want := range map[string]string{"wal": "new", "snap": "new", "old/wal": "old", "old/snap": "old"} {
				if got, err := os.ReadFile(file(dir)); string(got) != want {
					t.Errorf("%s: %s has the %s data (%v)", name, dir, got, err)
				}
			}
		}
		if !d.progress().Swapped {
			t.Errorf("%s: it does not count as swapped", name)
		}
	}
}

func TestAGenerationIsAheadOfTheLastEvenIfTheClockIsBehind(t *testing.T) {
	now := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	first := NewGeneration(now, 0)
	for _, at := range []time.Time{now, now.AddDate(-20, 0, 0), now.Add(time.Second)} {
		if next := NewGeneration(at, first); next < first+revisionBump {
			t.Errorf("at %s, %d follows %d", at, next, first)
		}
	}
}

func TestAKeyThatWasRotatedAwayIsNamed(t *testing.T) {
	config := func(keys ...string) []byte {
		if keys == nil {
			return nil
		}
		return []byte("kind: EncryptionConfiguration\nresources: [{resources: [secrets], providers: [{aescbc: {keys: [" + strings.Join(keys, ", ") + "]}}, {identity: {}}]}]\n")
	}
	const one, two, otherOne = "{name: one, secret: YQ==}", "{name: two, secret: Yg==}", "{name: one, secret: Yw==}"
	for name, c := range map[string]struct {
		was, is []byte
		want    string
	}{
		"a key was added":         {config(one), config(two, one), ""},
		"encryption came later":   {config(), config(one), ""},
		"a key was dropped":       {config(two, one), config(two), "one"},
		"its name was used again": {config(one), config(otherOne), "one"},
		"encryption has ended":    {config(two), config(), "two"},
	} {
		if got := lostKey(c.was, c.is); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestWhichLocationsAreOnAHost(t *testing.T) {
	for location, want := range map[string]string{"Node1:/var/b.tar.gz": "node1", "b.tar.gz": "", "C:/b.tar.gz": "", "backup-12:30.tar.gz": ""} {
		if got := HostOf(location); got != want {
			t.Errorf("%s: got %q, want %q", location, got, want)
		}
	}
}
