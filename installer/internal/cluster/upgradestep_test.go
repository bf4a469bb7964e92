package cluster

import (
	"reflect"
	"testing"

	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/testutil/bundletest"
	"kkbundle.dev/kkbundle/internal/testutil/catalogtest"
)

// A field that is added to Cluster must be added to AtUpgradeStep too.
func TestAnUpgradeStepCarriesEveryField(t *testing.T) {
	c := &Cluster{File: catalogtest.Cluster(t, ""), Bundle: bundletest.New(t).Image("pause:3.10").Open(), Hosts: []*Host{{}}, Registry: Registry{Kind: Harbor}}
	for field, value := range reflect.ValueOf(c).Elem().Fields() {
		switch {
		case !field.IsExported() || !value.IsZero():
		case value.Kind() == reflect.Pointer:
			value.Set(reflect.New(field.Type.Elem()))
		case value.Kind() == reflect.Map:
			value.Set(reflect.MakeMap(field.Type))
		case value.Kind() == reflect.Bool:
			value.SetBool(true)
		case value.Kind() == reflect.String:
			value.SetString("a")
		case value.Kind() == reflect.Slice:
			value.Set(reflect.MakeSlice(field.Type, 1, 1))
		case value.CanInt():
			value.SetInt(1)
		}
	}
	at := c.AtUpgradeStep(catalog.Decisions{KubernetesVersion: "v1.34.3"}, nil)
	for field, value := range reflect.ValueOf(at).Elem().Fields() {
		if field.IsExported() && value.IsZero() {
			t.Errorf("an upgrade step lacks %s", field.Name)
		}
	}
	at.SetUp()
	if at.Notef("shared"); !c.Up() || len(c.Notes()) != 1 {
		t.Error("an upgrade step must share its notes, and whether the cluster is up")
	}
}
