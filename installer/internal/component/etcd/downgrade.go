package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/internal/kubeversion"
	"kkbundle.dev/kkbundle/internal/remote"
)

// Versions are what a member says of the formats in use.
type Versions struct {
	// Cluster is the minor that all members speak, and Storage that of this member's data. A member before 3.6 has no Storage.
	Cluster string `json:"etcdcluster"`
	Storage string `json:"storage"`
}

var versionsProc = remote.NewProc("etcd.versions", func(ctx context.Context, a access, _ io.Reader) (v Versions, _ error) {
	g, err := a.here()
	if err == nil {
		err = g.ask(ctx, 5*time.Second, "/version", nil, &v)
	}
	return v, err
})

// Minor returns the minor of one of etcd's versions, or 0 for a word such as "unknown".
func Minor(version string) int {
	v, _ := kubeversion.ParseComponent(version)
	return v.Minor
}

// NewestFormat returns the highest minor that any member speaks or stores, or 0 if none answers. The error is about those that do not.
func (a Admin) NewestFormat(ctx context.Context) (minor int, errs error) {
	for _, m := range a.Expected() {
		from, access, err := a.asker(m.Host, m.Endpoint)
		var v Versions
		if err == nil {
			v, err = versionsProc.Call(ctx, from.Conn, access)
		}
		if err != nil {
			errs = errors.Join(errs, fmt.Errorf("etcd's member %s: %w", cmp.Or(m.Host, m.Endpoint), err))
		}
		minor = max(minor, Minor(v.Cluster), Minor(v.Storage))
	}
	return minor, errs
}

// CanDowngrade reports whether a running etcd can turn its data into that of an earlier minor.
// https://etcd.io/docs/v3.6/downgrades/downgrade_3_6/
func CanDowngrade(from, to int) bool { return from >= 6 && to == from-1 }

// Downgrade has every member turn its data into an earlier minor's, after which that release can take its place.
func (a Admin) Downgrade(ctx context.Context, minor int) error {
	return engine.Until(ctx, healthLimit, time.Second, func() error {
		newest, err := a.NewestFormat(ctx)
		if err != nil || newest <= minor {
			return err
		}
		peer, _, err := a.other(ctx, nil)
		if err != nil {
			return err
		}
		// It refuses a second request while it carries out the first.
		refusal := a.change(ctx, peer, "/v3/maintenance/downgrade", map[string]string{"action": "ENABLE", "version": fmt.Sprintf("3.%d", minor)})
		return errors.Join(fmt.Errorf("etcd's data is still that of 3.%d", newest), refusal)
	})
}
