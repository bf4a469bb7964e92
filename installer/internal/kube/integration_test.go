//go:build integration

package kube_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"testing"

	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/testutil/apitest"
	"kkbundle.dev/kkbundle/internal/testutil/catalogtest"
)

func TestRealAPIServer(t *testing.T) {
	binaries := catalogtest.Binaries(t, "kube-apiserver")
	server := apitest.StartServer(t, binaries[len(binaries)-1])
	for _, way := range []string{"over SSH", "from a kubeconfig"} {
		t.Run(way, func(t *testing.T) {
			c := server.ControlPlane(t)
			c.Install(t, "helm", catalogtest.Binaries(t, "helm")[0])
			if way == "from a kubeconfig" {
				c.Client = c.Direct(t)
			}
			testClient(t, c)
			server.Must(t, nil, "delete", "--raw", kube.SystemPath("secrets", ""))
			server.Must(t, nil, "delete", "--raw", kube.SystemPath("configmaps", ""))
		})
	}
}

func testClient(t *testing.T, c *apitest.ControlPlane) {
	ctx := t.Context()
	apitest.Eventually(t, func() error { return c.Ready(ctx) })
	collection, path := kube.SystemPath("configmaps", ""), kube.SystemPath("configmaps", "a")

	t.Run("objects", func(t *testing.T) {
		var got kube.ConfigMap
		object := kube.ConfigMap{Metadata: kube.Metadata{Name: "a"}, Data: map[string]string{"one": "1"}}
		err := errors.Join(c.Create(ctx, collection, object), c.Patch(ctx, path, kube.ConfigMap{Data: map[string]string{"two": "2"}}), c.Get(ctx, path, &got))
		if err != nil || fmt.Sprint(got.Data) != "map[one:1 two:2]" {
			t.Errorf("got %v, %v", got, err)
		}
		if err := c.Create(ctx, collection, object); !errors.Is(err, kube.ErrConflict) {
			t.Errorf("a second object of one name: %v", err)
		}
		object.Metadata.ResourceVersion = "1"
		if err := c.PatchOnce(ctx, path, object); err == nil || !kube.IsTransient(err) {
			t.Errorf("a patch that comes too late must be worth making again: %v", err)
		}
		if err := errors.Join(c.Delete(ctx, path), c.Delete(ctx, path)); err != nil {
			t.Error(err)
		}
		if node, err := c.Node(ctx, "absent"); node != nil || err != nil {
			t.Errorf("got %v, %v", node, err)
		}
	})

	testPagesAndHelm(t, c)

	t.Run("a server that is starting forbids everything", func(t *testing.T) {
		c.Inject(apitest.Fault{Request: "GET ", Times: 4, Code: 403, Message: "forbidden"})
		if _, err := c.Nodes(ctx); err != nil {
			t.Error(err)
		}
	})

	t.Run("a failed query is not a no", func(t *testing.T) {
		c.Inject(apitest.Fault{Request: "GET " + path, Times: 1, Code: 403, Message: "forbidden"})
		if _, err := c.Exists(ctx, path); err == nil || c.Count("GET "+path) != 1 {
			t.Errorf("got %v after %d requests", err, c.Count("GET"))
		}
		if exists, err := c.Exists(ctx, path); exists || err != nil {
			t.Errorf("got %t, %v", exists, err)
		}
	})

	t.Run("a refused Secret is not quoted", func(t *testing.T) {
		apply := func(rest string) error {
			secret := "apiVersion: v1\nkind: Secret\nmetadata: {name: s, namespace: kube-system}\nstringData: {password: hunter2}\n" + rest
			return c.Apply(ctx, []byte(secret))
		}
		if err := apply(""); err != nil {
			t.Fatal(err)
		}
		// With two objects, kubectl no longer shortens its message.
		for rest, want := range map[string]string{
			"type: other\n---\n{apiVersion: v1, kind: Secret, metadata: {name: Bad_Name}}": "immutable",
			"immutable: perhaps": "bool",
			"unknown: field":     "unknown",
		} {
			text := fmt.Sprint(apply(rest))
			catalogtest.Contains(t, text, want)
			catalogtest.Lacks(t, text, "hunter2", "aHVudGVyMg")
		}
	})

	testRetries(t, c)
}

func testPagesAndHelm(t *testing.T, c *apitest.ControlPlane) {
	ctx := t.Context()
	t.Run("pages", func(t *testing.T) {
		const made = kube.PageSize + 1
		for i := range made {
			if err := c.Create(ctx, "/api/v1/namespaces/kube-system/secrets", kube.ConfigMap{Metadata: kube.Metadata{Name: fmt.Sprint("n", i)}}); err != nil {
				t.Fatal(err)
			}
		}
		c.Inject(apitest.Fault{})
		seen := 0
		err := c.Each(ctx, kube.SystemPath("secrets", ""), func(json.RawMessage) error {
			seen++
			return nil
		})
		if err != nil || seen != made || c.Count("GET") != 2 {
			t.Errorf("saw %d in %d requests: %v", seen, c.Count("GET"), err)
		}
	})

	t.Run("an object whose API version is gone is not taken for deleted", func(t *testing.T) {
		refs := []kube.Ref{{APIVersion: "policy/v1beta1", Kind: "PodSecurityPolicy", Name: "old"}, {APIVersion: "v1", Kind: "Namespace", Name: "kube-system"}}
		for _, want := range []bool{true, false} {
			if got, err := c.Resources().AllExist(ctx, refs); got != want || err != nil {
				t.Errorf("%v: got %t, %v", refs, got, err)
			}
			refs[1].Name = "absent"
		}
	})

	t.Run("helm", func(t *testing.T) {
		c.Inject(apitest.Fault{})
		helm, err := c.OpenHelm(ctx, kube.BundledHelm{})
		if err != nil {
			t.Fatal(err)
		}
		if _, err := helm.Run(ctx, kube.HelmCall{Args: []string{"list", "--namespace=kube-public"}}); err != nil || c.Count("GET /api/v1/namespaces/kube-public/secrets") != 1 {
			t.Errorf("got %v after %d requests", err, c.Count("GET"))
		}
	})
}

func testRetries(t *testing.T, c *apitest.ControlPlane) {
	ctx, collection := t.Context(), kube.SystemPath("configmaps", "")
	for way, create := range map[string]func(name string) error{
		"request": func(name string) error {
			return c.Create(ctx, collection, kube.ConfigMap{Metadata: kube.Metadata{Name: name}})
		},
		"apply": func(name string) error {
			return c.Apply(ctx, []byte("{apiVersion: v1, kind: ConfigMap, metadata: {namespace: kube-system, name: "+name+"}}"))
		},
	} {
		t.Run(way+" waits out etcd, and not a refusal", func(t *testing.T) {
			tries := func() int { return c.Count("POST") + c.Count("PATCH") }
			c.Inject(apitest.Fault{Request: "P", Times: 2, Code: 500, Message: apitest.TimedOut})
			if err := create(way); err != nil || tries() != 3 {
				t.Errorf("got %v after %d tries", err, tries())
			}
			c.Inject(apitest.Fault{})
			catalogtest.Contains(t, fmt.Sprint(create("Not_A_Name")), "Invalid value")
			if tries() != 1 {
				t.Errorf("a refusal was tried %d times", tries())
			}
		})
	}
}
