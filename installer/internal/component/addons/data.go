package addons

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"kkbundle.dev/kkbundle/installer/internal/kube"
)

// holdsData reports whether deleting an object could take a volume, or the users' own objects, with it.
func holdsData(ref kube.Ref) bool {
	return slices.Contains([]string{"PersistentVolumeClaim", "PersistentVolume", "Namespace", "CustomResourceDefinition"}, ref.Kind)
}

// mustStay is holdsData for an object that exists. A claim that has never had a volume has no data, and could not be corrected in place.
func mustStay(ctx context.Context, resources *kube.Resources, ref kube.Ref) (bool, error) {
	if !holdsData(ref) {
		return false, nil
	}
	var live struct{ Spec struct{ VolumeName string } }
	found, err := resources.Find(ctx, ref, &live)
	isUnbound := ref.Kind == "PersistentVolumeClaim" && live.Spec.VolumeName == ""
	return found && !isUnbound, err
}

// keepData lets helm delete those of the objects that hold no data, and nothing with them.
// https://helm.sh/docs/howto/charts_tips_and_tricks/#tell-helm-not-to-uninstall-a-resource
func (d *Deployer) keepData(ctx context.Context, doomed []kube.Ref) error {
	resources := d.api().Resources()
	for _, ref := range doomed {
		stays, err := mustStay(ctx, resources, ref)
		if stays {
			err = resources.MergePatch(ctx, ref, kube.Object{"metadata": kube.Object{"annotations": kube.Object{"helm.sh/resource-policy": "keep"}}})
		}
		if err != nil {
			return err
		}
	}
	return d.disownClaims(ctx, doomed)
}

// deleteAll deletes those of the objects that hold no data, the last first.
func (d *Deployer) deleteAll(ctx context.Context, doomed []kube.Ref) error {
	if err := d.disownClaims(ctx, doomed); err != nil {
		return err
	}
	resources := d.api().Resources()
	for _, ref := range slices.Backward(doomed) {
		stays, err := mustStay(ctx, resources, ref)
		if err == nil && !stays {
			err = resources.Delete(ctx, ref)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// disownClaims keeps the garbage collector from the claims that the objects own, directly or through others.
func (d *Deployer) disownClaims(ctx context.Context, doomed []kube.Ref) error {
	resources := d.api().Resources()
	seen := map[string]bool{}
	for _, ref := range doomed {
		if seen[ref.Namespace] {
			continue
		}
		seen[ref.Namespace] = true
		claims, err := kube.Items[struct{ Metadata kube.Metadata }](ctx, d.api(), kube.CorePath(ref.Namespace, "persistentvolumeclaims", ""))
		if err != nil && !errors.Is(err, kube.ErrForbidden) {
			return err
		}
		for _, claim := range claims {
			if err := disown(ctx, resources, claim.Metadata, doomed); err != nil {
				return fmt.Errorf("keeping the claim %s: %w", claim.Metadata.Name, err)
			}
		}
	}
	return nil
}

func disown(ctx context.Context, resources *kube.Resources, claim kube.Metadata, doomed []kube.Ref) error {
	const deepest = 4
	var chain []kube.Ref
	for owners := claim.OwnerReferences; len(owners) > 0 && len(chain) < deepest; {
		owner := kube.Ref{APIVersion: owners[0].APIVersion, Kind: owners[0].Kind, Namespace: claim.Namespace, Name: owners[0].Name}
		if owner.Kind == "Pod" { // Its volume is meant to end with it.
			return nil
		}
		chain = append(chain, owner)
		var live struct{ Metadata kube.Metadata }
		if _, err := resources.Find(ctx, owner, &live); err != nil && !errors.Is(err, kube.ErrForbidden) {
			return err
		}
		owners = live.Metadata.OwnerReferences
	}
	if len(without(chain, doomed)) == len(chain) {
		return nil
	}
	if chain[0].Kind == "StatefulSet" { // It would claim them again: https://kubernetes.io/docs/concepts/workloads/controllers/statefulset/#persistentvolumeclaim-retention
		retain := kube.Object{"spec": kube.Object{"persistentVolumeClaimRetentionPolicy": kube.Object{"whenDeleted": "Retain"}}}
		if err := resources.MergePatch(ctx, chain[0], retain); err != nil {
			return err
		}
	}
	ref := kube.Ref{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name}
	return resources.MergePatch(ctx, ref, kube.Object{"metadata": kube.Object{"ownerReferences": nil}})
}
