package addons

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/render/workloads"
	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
)

// A claim is a PersistentVolumeClaim that an addon makes, itself or through a StatefulSet.
type claim struct {
	ref  kube.Ref
	body kubeyaml.Node
}

func claimsOf(objects kubeyaml.Objects, namespace string) (all []claim) {
	for _, o := range objects {
		ref := kube.Ref{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: kube.RefOf(o, namespace).Namespace, Name: o.Name()}
		if o.Kind() == ref.Kind {
			all = append(all, claim{ref, o})
		}
		if o.Kind() == "StatefulSet" && o.Get("spec", "replicas").Text() != "0" {
			for _, template := range o.Get("spec", "volumeClaimTemplates").Items() {
				ref.Name = template.Name() + "-" + o.Name() + "-0"
				all = append(all, claim{ref, template})
			}
		}
	}
	return all
}

// class returns the one that it asks for. A claim that names none gets the default, and one that names "" gets a volume that has none.
// https://kubernetes.io/docs/concepts/storage/persistent-volumes/#class-1
func (c claim) class() (name string, isNamed bool) {
	if old := c.body.Get("metadata", "annotations", "volume.beta.kubernetes.io/storage-class"); old.Exists() {
		return old.Text(), true
	}
	field := c.body.Get("spec", "storageClassName")
	return field.Text(), field.Value() != nil
}

// storage is what claims can be given.
type storage struct {
	// classes has those that exist, and those that free volumes name, which need not.
	classes    []string
	hasDefault bool
}

func (s *storage) add(objects kubeyaml.Objects) {
	for _, o := range objects {
		switch o.Kind() {
		case "StorageClass":
			s.classes = append(s.classes, o.Name())
			for _, mark := range workloads.DefaultClassMarks {
				s.hasDefault = s.hasDefault || o.Get("metadata", "annotations", mark).Text() == "true"
			}
		case "PersistentVolume":
			if phase := o.Get("status", "phase").Text(); phase == "" || phase == "Available" {
				s.classes = append(s.classes, o.Get("spec", "storageClassName").Text())
			}
		}
	}
}

// storageToCome returns what the cluster has, and what this run adds to it.
func (r *reviewer) storageToCome(ctx context.Context) (s storage, _ error) {
	for kind, collection := range map[string]string{"StorageClass": workloads.StorageClassesPath, "PersistentVolume": "/api/v1/persistentvolumes"} {
		items, err := kube.Items[kube.Object](ctx, r.api(), collection)
		if err != nil {
			return s, err
		}
		for _, item := range items {
			item["kind"] = kind
			s.add(kubeyaml.Objects{kubeyaml.From(item)})
		}
	}
	for _, p := range r.previews {
		s.add(p.objects)
	}
	for _, w := range r.of(workloads.PhaseStorage) {
		objects, _ := kubeyaml.Parse(w.YAML)
		s.add(objects)
	}
	return s, nil
}

// claims checks that each one that is new can get a volume.
func (r *reviewer) claims(ctx context.Context, p *preview) error {
	var fresh []claim
	resources := r.api().Resources()
	for _, c := range claimsOf(p.objects, p.w.Addon.Namespace) {
		exists, err := resources.Find(ctx, c.ref, nil)
		if err != nil {
			return err
		}
		if !exists && c.body.Get("spec", "volumeName").Text() == "" {
			fresh = append(fresh, c)
		}
	}
	if len(fresh) == 0 {
		return nil
	}
	have, err := r.storageToCome(ctx)
	if errors.Is(err, kube.ErrForbidden) {
		r.report(Storage, true, p, errors.New("its claims are not checked: this user may not list StorageClasses and PersistentVolumes"), "")
		return nil
	} else if err != nil {
		return err
	}
	hasScripts := !r.onlyAddons && len(r.Spec.System.PostClusterInstall)+len(r.Spec.System.PostInstall) > 0
	others := slices.DeleteFunc(slices.Clone(r.previews), func(other *preview) bool { return other == p })
	unsure := hasScripts || p.w.When == workloads.Never || slices.ContainsFunc(others, func(other *preview) bool { return other.w.Addon == nil })
	known := slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(have.classes))), func(name string) bool { return name == "" })
	for _, c := range fresh {
		class, isNamed := c.class()
		getsDefault := !isNamed && have.hasDefault
		if getsDefault || slices.Contains(have.classes, class) {
			continue
		}
		wants := "the StorageClass " + class + ", which the cluster lacks"
		if !isNamed {
			wants = "the default StorageClass, and the cluster has none"
		} else if class == "" {
			wants = "a PersistentVolume with no StorageClass, and none is free"
		}
		r.report(Storage, unsure, p, fmt.Errorf("the claim %s asks for %s (it has: %s)", c.ref.Name, wants, cmp.Or(strings.Join(known, ", "), "none")),
			"name one of the cluster's classes in the addon's values, or add an addon that brings the class or a PersistentVolume")
	}
	return nil
}
