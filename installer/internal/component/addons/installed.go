package addons

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/render/workloads"
	"kkbundle.dev/kkbundle/manifest"
)

// Installed is an addon, local storage, Node Feature Discovery or KubeSphere, as a cluster has it on record.
type Installed struct {
	Name string
	// Check returns what is wrong with it. serious is false for what an operator may have meant.
	Check func(context.Context) (serious bool, problem error)
}

// ListInstalled needs no bundle. An addon of the file that is not on record is listed too.
func ListInstalled(ctx context.Context, c *cluster.Cluster) (all []Installed, _ error) {
	d := &Deployer{Cluster: c, api: c.API}
	applied, err := d.readState(ctx)
	if err != nil {
		return nil, err
	}
	for _, a := range applied.abouts() {
		all = append(all, Installed{strings.TrimPrefix(a.Name, "addon "), func(ctx context.Context) (bool, error) { return d.checkInstalled(ctx, a) }})
	}
	for _, addon := range c.Spec.Addons {
		hasSources := addon.Sources.Chart.Name != "" || len(addon.Sources.YAML.Path) > 0
		if hasSources && len(applied.partsOf(addon)) == 0 {
			all = append(all, Installed{addon.Name, func(context.Context) (bool, error) {
				// With only a kubeconfig nothing else is checked, and no earlier kkbundle can have applied it.
				return c.Direct != nil, errors.New("it is not checked until 'kkbundle deploy' or 'kkbundle install' has applied or recorded it")
			}})
		}
	}
	return all, nil
}

func (d *Deployer) checkInstalled(ctx context.Context, a about) (serious bool, problem error) {
	var changed error
	if r := a.Release; r != nil {
		live, err := readRelease(ctx, d.api(), r.Namespace, r.Name)
		switch {
		case err != nil:
			return true, err
		case live.Revision == 0:
			hasLeft := len(d.Spec.Addons) > 0 && !slices.ContainsFunc(d.Spec.Addons, a.isOf)
			return !hasLeft, fmt.Errorf("there is no release %s in %s", r.Name, r.Namespace)
		case !live.isDeployed():
			return true, fmt.Errorf("revision %d of its release is %s", live.Revision, live.status)
		case live.uid != r.UID:
			changed = fmt.Errorf("revision %d of its release was made by other means, and 'kkbundle install' or 'kkbundle deploy' would replace it", live.Revision)
		}
		a.Objects = live.awaited()
	}
	hasJustRestarted := func(c kube.ContainerStatus) bool { return c.RestartCount > 0 && isUnsteady(c, d.InitNode.Now()) }
	if err := (judge{api: d.api(), unproven: hasJustRestarted}).check(ctx, a.Objects); err != nil {
		return !a.Unawaited, err
	}
	if a.Trial != nil {
		changed = cmp.Or(changed, errors.New("the run that changed it last did not finish: run that again"))
	}
	return false, changed
}

// Unchanged returns those of the addons that the cluster has installed from the same entries of the file, as far as it has those on record.
func Unchanged(ctx context.Context, c *cluster.Cluster, candidates []manifest.Addon) ([]manifest.Addon, error) {
	applied, err := (&Deployer{Cluster: c, api: c.API}).readState(ctx)
	return slices.DeleteFunc(slices.Clone(candidates), func(addon manifest.Addon) bool {
		parts := applied.partsOf(addon)
		entry := workloads.EntryHash(c.File, addon)
		if len(parts) == 0 { // Of an earlier kkbundle's, only the hash may be on record.
			return !applied.hasAddon(addon.Name)
		}
		return slices.ContainsFunc(parts, func(a about) bool { return cmp.Or(a.Entry, entry) != entry || a.Trial != nil })
	}), err
}
