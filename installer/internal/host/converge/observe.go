package converge

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/host/systemd"
	"kkbundle.dev/kkbundle/internal/remote"
)

// Observe compares a host with a set, in one round trip, and returns the work that closes the gap.
func Observe(ctx context.Context, conn *remote.Conn, set Set) (engine.Work, error) {
	seen, err := lookProc.Call(ctx, conn, set.question())
	if err != nil {
		return nil, err
	}
	p := planner{conn: conn, part: set.Part, seen: seen}
	p.dirs(set.Dirs)
	for _, a := range set.Archives {
		p.archive(a)
	}
	for _, f := range set.Files {
		if f.Placed && seen.Files[f.Path].IsDir {
			return nil, engine.Explain(fmt.Errorf("%s is a directory", f.Path), nil, `end the path with "/" to place the file in it`)
		}
		p.file(f)
	}
	p.settle()
	for _, path := range set.Absent {
		if seen.Files[path].Ours {
			p.work.Add("remove "+path, func(ctx context.Context) error {
				return releaseProc.Do(ctx, conn, path)
			})
		}
	}
	for _, u := range set.Units {
		p.unit(u)
	}
	if p.reload {
		p.work.Add("have systemd read its files again", func(ctx context.Context) error { return systemd.Control(ctx, conn.Run, "daemon-reload") })
	}
	return p.work, nil
}

// Apply observes a set and does the work at once, for content that is known only while a step is applied.
func Apply(ctx context.Context, conn *remote.Conn, set Set) error {
	work, err := Observe(ctx, conn, set)
	if err != nil {
		return err
	}
	return work.Apply(ctx)
}

func (s Set) question() (q question) {
	for _, d := range s.Dirs {
		q.Dirs = append(q.Dirs, d.Path)
	}
	for _, a := range s.Archives {
		q.Archives = append(q.Archives, a.Key)
		if a.Yielding {
			q.Yielding = append(q.Yielding, a.Key)
		}
	}
	for _, f := range s.Files {
		if q.Files = append(q.Files, f.Path); f.Link != "" {
			q.Unread = append(q.Unread, f.Path)
		}
		if f.lasting() {
			q.Archives = append(q.Archives, f.Path)
		}
	}
	q.Files = append(q.Files, s.Absent...)
	q.Unread = append(q.Unread, s.Absent...)
	for _, u := range s.Units {
		q.Units = append(q.Units, u.Name)
	}
	return q
}

type planner struct {
	conn    *remote.Conn
	part    state.Part
	seen    sight
	work    engine.Work
	touched []string // units whose files the work changes
	// reload means that systemd has yet to read a drop-in.
	reload bool
	// kept has the inherited files that are looked at for the first time, each with what it stands for.
	kept map[string]string
}

func (p *planner) dirs(dirs []Dir) {
	dirs = slices.DeleteFunc(slices.Clone(dirs), func(d Dir) bool { return p.seen.Dirs[d.Path] })
	if len(dirs) == 0 {
		return
	}
	what := "set up " + dirs[0].Path
	for _, d := range dirs[1:] {
		what += ", " + d.Path
	}
	p.work.Add(what, func(ctx context.Context) error {
		return claimDirsProc.Do(ctx, p.conn, dirsRequest{p.part, dirs})
	})
}

func (p *planner) archive(a Archive) {
	have := p.seen.Archives[a.Key]
	otherStays := have != "" && !a.Source.Upgrade
	if have == a.Source.SHA256 || otherStays {
		return
	}
	p.touched = append(p.touched, a.Restart...)
	req := unpackRequest{Part: p.part, Key: a.Key, SHA256: a.Source.SHA256, Into: a.Into, Only: a.Only, Restart: a.Restart}
	p.conn.Expect(a.Source.content())
	p.work.Add(fmt.Sprintf("install %s in %s", a.Source.Name, a.Into), func(ctx context.Context) error {
		_, err := unpackProc.SendContent(ctx, p.conn, req, a.Source.content())
		return err
	}, a.Source.Entries...)
}

func (p *planner) file(f File) {
	have := p.seen.Files[f.Path]
	otherStays := f.lasting() && p.seen.Archives[f.Path] != "" && !f.upgrades()
	if have.is(f) || otherStays || p.standsIn(f, have) {
		return
	}
	p.touched = append(p.touched, f.Restart...)
	p.reload = p.reload || f.Reload
	req := putRequest{Part: p.part, Path: f.Path, Mode: f.mode(), SHA256: f.sha256(), Link: f.Link, Shared: f.Shared, Owner: f.Owner, Restart: f.Restart}
	req.Placed = f.Placed
	if f.Placed && have.SHA256 == f.sha256() { // Only the mode is wrong, so nothing needs to be sent.
		f.Source = &Source{Name: f.Source.Name, SHA256: have.SHA256, OnHost: f.Path}
		f.Why = fmt.Sprintf("its mode is %04o", uint32(have.Mode))
	}
	var sends []string
	if f.Source != nil {
		sends = f.Source.Entries
		req.From = f.Source.OnHost
		req.Lasting = f.Source.Lasting
		p.conn.Expect(f.Source.content())
	}
	p.work.Add(describe(f, have), func(ctx context.Context) (err error) {
		if f.Source != nil && req.From == "" {
			_, err = putProc.SendContent(ctx, p.conn, req, f.Source.content())
		} else {
			_, err = putProc.Send(ctx, p.conn, req, bytes.NewReader(f.Content))
		}
		return err
	}, sends...)
}

func describe(f File, have seenFile) string {
	what := "write " + f.Path
	switch {
	case f.Source != nil:
		what = fmt.Sprintf("install %s as %s", f.Source.Name, f.Path)
	case f.Link != "":
		what = fmt.Sprintf("link %s to %s", f.Path, f.Link)
	case have.Exists:
		what = "update " + f.Path
	}
	if f.Why != "" {
		what += ": " + f.Why
	}
	if have.Exists && have.isOthers() {
		what += " (the old file is kept in " + state.OnHost.Backups() + ")"
	}
	return what
}

func (p *planner) unit(u Unit) {
	have := p.seen.Units[u.Name]
	mayStartSlowly := u.NoWait || u.Idle
	starting := mayStartSlowly && have.State == "activating"
	running := have.Active() || starting
	stale := have.Stale || slices.Contains(p.touched, u.Name)
	req := unitRequest{Part: p.part, Name: u.Name, NoWait: u.NoWait}
	what := "enable "
	switch {
	case running && stale:
		what = "restart "
		req.Start = true
	case !running && !u.Idle:
		what = "start "
		req.Start = true
	case have.Enabled && !stale:
		return
	}
	p.reload = false // Enabling a unit does that.
	p.work.Add(what+u.Name, func(ctx context.Context) error {
		_, err := unitProc.Call(ctx, p.conn, req)
		return ExplainUnit(ctx, p.conn, u.Name, err)
	})
}

// ExplainUnit adds to err, if it is not nil, what the unit wrote to its journal.
func ExplainUnit(ctx context.Context, conn *remote.Conn, unit string, err error) error {
	if err == nil {
		return nil
	}
	return engine.Explain(err, systemd.Journal(ctx, conn.Run, unit, 200),
		"remove the cause that the log shows (all of it: journalctl -u "+unit+"), then run the same command again")
}

// RestartUnit restarts a unit, and explains a failure by its journal.
func RestartUnit(ctx context.Context, conn *remote.Conn, unit string) error {
	return ExplainUnit(ctx, conn, unit, systemd.Control(ctx, conn.Run, "restart", unit))
}
