package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
)

// ErrNotServed is matched by the error for a kind that the API server does not have in that version.
var ErrNotServed = errors.New("is not served")

// Ref names an object of any kind. The Namespace of one that has none is ignored.
type Ref struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name"`
}

// RefOf names an object. One that gives no namespace is in the given one.
func RefOf(o kubeyaml.Node, namespace string) Ref {
	return Ref{o.Get("apiVersion").Text(), o.Kind(), cmp.Or(o.Namespace(), namespace), o.Name()}
}

// RefsOf is RefOf for each of the objects.
func RefsOf(objects kubeyaml.Objects, namespace string) (refs []Ref) {
	for _, o := range objects {
		refs = append(refs, RefOf(o, namespace))
	}
	return refs
}

// Is reports whether two name the same object, in whichever version.
func (r Ref) Is(other Ref) bool {
	return r.Kind == other.Kind && r.Namespace == other.Namespace && r.Name == other.Name && path.Dir(r.APIVersion) == path.Dir(other.APIVersion)
}

// String names the object as kubectl does.
func (r Ref) String() string { return strings.ToLower(r.Kind) + "/" + r.Name }

// Resources reaches objects of any kind. It remembers the kinds that it has found, and is for one goroutine.
type Resources struct {
	api   Client
	known map[string][]resource
}

type resource struct {
	Name, Kind string
	Namespaced bool
}

// Resources returns a new one.
func (c Client) Resources() *Resources { return &Resources{c, map[string][]resource{}} }

// Path returns an object's API path: https://kubernetes.io/docs/reference/using-api/api-concepts/#resource-uris
func (r *Resources) Path(ctx context.Context, ref Ref) (string, error) {
	root := "/api/" + ref.APIVersion
	if strings.Contains(ref.APIVersion, "/") {
		root = "/apis/" + ref.APIVersion
	}
	isIt := func(one resource) bool { return one.Kind == ref.Kind && !strings.Contains(one.Name, "/") }
	if !slices.ContainsFunc(r.known[root], isIt) {
		var list struct{ Resources []resource }
		if _, err := r.api.Find(ctx, root, &list); err != nil {
			return "", err
		}
		r.known[root] = list.Resources
	}
	i := slices.IndexFunc(r.known[root], isIt)
	if i < 0 {
		return "", fmt.Errorf("%s in %s %w", ref.Kind, cmp.Or(ref.APIVersion, "no apiVersion"), ErrNotServed)
	}
	prefix := root
	if r.known[root][i].Namespaced {
		prefix += "/namespaces/" + url.PathEscape(ref.Namespace)
	}
	return prefix + "/" + r.known[root][i].Name + "/" + url.PathEscape(ref.Name), nil
}

// Find is Client.Find for any object. None exists of a kind that is not served.
func (r *Resources) Find(ctx context.Context, ref Ref, result any) (found bool, _ error) {
	path, err := r.Path(ctx, ref)
	if errors.Is(err, ErrNotServed) || ref.Name == "" {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return r.api.Find(ctx, path, result)
}

// AllExist reports whether none of the objects is known to be absent. One whose API version an upgrade has removed may live on in another.
func (r *Resources) AllExist(ctx context.Context, refs []Ref) (bool, error) {
	const atOnce = 8
	var group errgroup.Group
	group.SetLimit(atOnce)
	for _, ref := range refs {
		path, err := r.Path(ctx, ref)
		group.Go(func() error {
			if err == nil {
				err = r.api.Get(ctx, path, nil)
			}
			if errors.Is(err, ErrForbidden) || errors.Is(err, ErrNotServed) {
				return nil
			}
			return err
		})
	}
	err := group.Wait()
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

// Without returns the objects that are none of the others. Unlike Ref.Is, it knows the kinds that have no namespace.
func (r *Resources) Without(ctx context.Context, refs, others []Ref) (rest []Ref, _ error) {
	for _, ref := range refs {
		path, err := r.Path(ctx, ref)
		if err != nil && !errors.Is(err, ErrNotServed) {
			return nil, err
		}
		isNamespaced := strings.Contains(path, "/namespaces/"+ref.Namespace+"/")
		isShared := slices.ContainsFunc(others, func(other Ref) bool {
			if !isNamespaced {
				other.Namespace = ref.Namespace
			}
			return ref.Is(other)
		})
		if !isShared {
			rest = append(rest, ref)
		}
	}
	return rest, nil
}

// MergePatch changes an object, if it exists.
func (r *Resources) MergePatch(ctx context.Context, ref Ref, patch Object) error {
	path, err := r.Path(ctx, ref)
	if err == nil {
		body, _ := json.Marshal(patch) // It holds what JSON was decoded to, and text.
		err = r.api.MergePatch(ctx, path, body)
	}
	if errors.Is(err, ErrNotServed) || errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}

// Delete removes an object with what it owns, if it exists. Unless told, the API server would leave a Job's pods.
func (r *Resources) Delete(ctx context.Context, ref Ref) error {
	path, err := r.Path(ctx, ref)
	if errors.Is(err, ErrNotServed) || ref.Name == "" { // With no name, the path is that of all of its kind.
		return nil
	} else if err != nil {
		return err
	}
	return r.api.Delete(ctx, path+"?propagationPolicy=Background")
}
