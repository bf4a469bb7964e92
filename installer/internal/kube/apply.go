package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
)

// LastApplied is the annotation in which an object has itself as Apply was last given it.
const LastApplied = "kubectl.kubernetes.io/last-applied-configuration"

// Apply makes the objects as the YAML has them, and removes the fields that it had before and has no longer.
// A control plane has kubectl for that. From a kubeconfig the server does it, so that this machine needs none.
func (c Client) Apply(ctx context.Context, yaml []byte) error {
	if _, onHost := c.transport.(ControlPlane); onHost {
		_, err := c.Kubectl(ctx, yaml, "apply", "-f", "-")
		return err
	}
	resources := c.Resources()
	return eachObject(yaml, func(o kubeyaml.Node) error {
		// For the manager "kubectl" the server fills that annotation in, if it is there:
		// https://kubernetes.io/docs/reference/using-api/server-side-apply/#downgrading-from-server-side-apply-to-client-side-apply
		o.Set("{}", "metadata", "annotations", LastApplied)
		dropRepeatedVariables(o)
		if err := cmp.Or(resources.takeOver(ctx, RefOf(o, "default")), resources.stopRolling(ctx, o)); err != nil {
			return err
		}
		return resources.apply(ctx, o, "kubectl")
	})
}

// ApplyDefinitions is Apply for namespaces and CRDs, a large one of which does not fit LastApplied.
func (c Client) ApplyDefinitions(ctx context.Context, yaml []byte) error {
	if _, onHost := c.transport.(ControlPlane); onHost {
		_, err := c.Kubectl(ctx, yaml, "apply", "--server-side", "--force-conflicts", "--field-manager=kkbundle", "-f", "-")
		return err
	}
	resources := c.Resources()
	return eachObject(yaml, func(o kubeyaml.Node) error { return resources.apply(ctx, o, "kkbundle") })
}

func eachObject(yaml []byte, apply func(kubeyaml.Node) error) error {
	objects, err := kubeyaml.Parse(yaml)
	for _, o := range objects {
		if err := apply(o); err != nil {
			return fmt.Errorf("%s: %w", RefOf(o, ""), err)
		}
	}
	return err
}

func (r *Resources) apply(ctx context.Context, o kubeyaml.Node, manager string) error {
	ref := RefOf(o, "default")
	if ref.Name == "" {
		return errors.New("it has no metadata.name")
	}
	path, err := r.Path(ctx, ref)
	if err != nil {
		return err
	}
	o.Get("metadata").Delete("namespace") // The path has it, unless its kind has none.
	body, err := kubeyaml.Objects{o}.Marshal()
	if err != nil {
		return err
	}
	err = r.api.do(ctx, request{Method: http.MethodPatch, Path: path + "?force=true&fieldManager=" + manager, ContentType: "application/apply-patch+yaml", Body: body}, nil)
	if refusal, ok := errors.AsType[*StatusError](err); ok { // It may quote a value that it cannot take.
		refusal.message = quotedObjects.ReplaceAllString(refusal.message, "(left out)")
		secrets, _ := kubeyaml.Objects{o}.Secrets()
		for _, secret := range secrets {
			if len(secret) > 3 {
				refusal.message = strings.ReplaceAll(refusal.message, secret, "(left out)")
			}
		}
	}
	return err
}

// dropRepeatedVariables keeps the last of a container's variables that have one name. That is the one that counts, and the server refuses the others.
func dropRepeatedVariables(o kubeyaml.Node) {
	for _, container := range (kubeyaml.Objects{o}).Containers() {
		last := map[string]kubeyaml.Node{}
		for _, variable := range container.Get("env").Items() {
			last[variable.Get("name").Text()] = variable
		}
		container.Get("env").DeleteItems(func(variable kubeyaml.Node) bool { return last[variable.Get("name").Text()] != variable })
	}
}

// stopRolling removes the defaults of a rolling update from a workload that is to have none. They belong to no manager, and the server would refuse them.
func (r *Resources) stopRolling(ctx context.Context, o kubeyaml.Node) error {
	for _, field := range []string{"strategy", "updateStrategy"} {
		kind := o.Get("spec", field, "type").Text()
		if isOther := kind == "Recreate" || kind == "OnDelete"; isOther && o.Get("apiVersion").Text() == "apps/v1" {
			return r.MergePatch(ctx, RefOf(o, "default"), Object{"spec": Object{field: Object{"type": kind, "rollingUpdate": nil}}})
		}
	}
	return nil
}

// takeOver gives the fields that a control plane's kubectl has applied to the manager that Apply uses on the server.
// They could otherwise never be removed: https://github.com/kubernetes/kubernetes/issues/99003
func (r *Resources) takeOver(ctx context.Context, ref Ref) error {
	var live struct {
		Metadata struct{ ManagedFields []Object }
	}
	if _, err := r.Find(ctx, ref, &live); err != nil {
		return err
	}
	entries := live.Metadata.ManagedFields
	client := slices.IndexFunc(entries, func(e Object) bool { return e["manager"] == "kubectl-client-side-apply" })
	if client < 0 {
		return nil
	}
	entries[client]["manager"] = "kubectl"
	isServers := func(e Object) bool { return e["manager"] == "kubectl" && e["operation"] == "Apply" }
	if server := slices.IndexFunc(entries, isServers); server >= 0 {
		mergeFields(entries[server]["fieldsV1"], entries[client]["fieldsV1"])
		entries = slices.Delete(entries, client, client+1)
	} else {
		entries[client]["operation"] = "Apply"
	}
	return r.MergePatch(ctx, ref, Object{"metadata": Object{"managedFields": entries}})
}

// mergeFields adds one set of fields, which is a tree of objects, to another.
func mergeFields(into, from any) {
	ours, _ := into.(Object)
	theirs, _ := from.(Object)
	for key, below := range theirs {
		if ours[key] != nil {
			mergeFields(ours[key], below)
		} else if ours != nil {
			ours[key] = below
		}
	}
}
