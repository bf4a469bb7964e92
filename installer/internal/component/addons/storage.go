package addons

import (
	"cmp"
	"context"
	"encoding/json"

	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/render/workloads"
)

const (
	storageKey = "default storage"
	// ownStorage cannot be the name of a class.
	ownStorage = "(local)"
)

// unlessOtherStorage makes work depend on there being no other default StorageClass.
// That is asked when its turn has come, after the addons, and only once in the life of a cluster.
func (d *Deployer) unlessOtherStorage(work engine.Work, applied appliedState) (guarded engine.Work) {
	switch decided := applied.of(storageKey); decided {
	case ownStorage:
		return work
	case "":
	default:
		d.Notef("local storage is left out, since the default StorageClass was %s", decided)
		return nil
	}
	for _, change := range work {
		guarded.Add(change.What+", unless another StorageClass is the default by then", func(ctx context.Context) error {
			decided, err := d.decideStorage(ctx)
			if err != nil {
				return err
			}
			if decided != ownStorage {
				d.Notef("local storage is left out, since the default StorageClass was %s", decided)
				return nil
			}
			return change.Apply(ctx)
		})
	}
	return guarded
}

func (d *Deployer) decideStorage(ctx context.Context) (string, error) {
	applied, err := d.readState(ctx)
	if decided := applied.of(storageKey); err != nil || decided != "" {
		return decided, err
	}
	var classes json.RawMessage
	if err := d.api().Get(ctx, workloads.StorageClassesPath, &classes); err != nil {
		return "", err
	}
	decided, err := workloads.DefaultStorageClass(classes)
	if err != nil {
		return "", err
	}
	decided = cmp.Or(decided, ownStorage)
	return decided, d.writeState(ctx, storageKey, decided)
}
