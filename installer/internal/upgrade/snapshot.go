package upgrade

import (
	"context"
	"fmt"

	"kkbundle.dev/kkbundle/installer/internal/converge"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/etcd"
	"kkbundle.dev/kkbundle/installer/internal/site"
	"kkbundle.dev/kkbundle/installer/internal/state"
)

// Snapshot returns the step that saves etcd's data beside its scheduled backups, under a name that they never prune.
func Snapshot(s *site.Site) engine.Step {
	admin, dir := etcd.AdminOf(s), s.Spec.Etcd.BackupDir
	h := admin.Hosts()[0]
	path := fmt.Sprintf("%s/etcd-%s-before-upgrade-%s.db", dir, s.Route.From.KubernetesVersion, h.Now().UTC().Format("20060102-150405"))
	return s.Step(engine.Step{Name: "snapshot"}, []*site.Host{h}, func(context.Context, *site.Host) (engine.Work, error) {
		return engine.Do("save a snapshot of etcd as "+path, func(ctx context.Context) error {
			if err := converge.Apply(ctx, h.Conn, converge.Set{Part: state.PartEtcd, Dirs: []converge.Dir{etcd.BackupDir(s)}}); err != nil {
				return err
			}
			_, err := admin.SaveSnapshot(ctx, h, path)
			return engine.Explain(err, nil, "make etcd healthy, and room in "+dir+", then run the same command again")
		}), nil
	})
}
