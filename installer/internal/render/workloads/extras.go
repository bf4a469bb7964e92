package workloads

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
)

// StorageClassesPath is where the API server lists what DefaultStorageClass reads.
const StorageClassesPath = "/apis/storage.k8s.io/v1/storageclasses"

// DefaultClassMarks are the annotations that make a class the default.
var DefaultClassMarks = []string{"storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"}

// localStorageClass is the class that local storage brings.
const localStorageClass = "local"

// DefaultStorageClass returns the name of a default class other than local storage's own,
// or "" if there is none. Anything but a list of classes is an error, never "none".
func DefaultStorageClass(list []byte) (string, error) {
	var classes struct {
		Kind  string
		Items []struct {
			Provisioner string
			Metadata    struct {
				Name        string
				Annotations map[string]string
			}
		}
	}
	if err := json.Unmarshal(list, &classes); err != nil {
		return "", fmt.Errorf("reading the StorageClasses: %w", err)
	}
	if classes.Kind != "StorageClassList" && classes.Kind != "List" {
		return "", errors.New("reading the StorageClasses: the answer is not a list")
	}
	for _, class := range classes.Items {
		isDefault := slices.ContainsFunc(DefaultClassMarks, func(mark string) bool { return class.Metadata.Annotations[mark] == "true" })
		isOurs := class.Metadata.Name == localStorageClass && class.Provisioner == "openebs.io/local"
		if isDefault && !isOurs {
			return class.Metadata.Name, nil
		}
	}
	return "", nil
}

func (p *planner) localStorage() error {
	if !p.Decisions.LocalStorage {
		return nil
	}
	objects, _, provisionerErr := p.ownWithImage("openebs", catalog.OpenEBSProvisioner)
	helper, helperErr := p.image(catalog.OpenEBSHelper)
	if err := errors.Join(provisionerErr, helperErr); err != nil {
		return err
	}
	objects.Find(deployment, "openebs-localpv-provisioner").MainContainer().SetEnv("OPENEBS_IO_HELPER_IMAGE", helper.target)
	config, err := kubeyaml.Objects{kubeyaml.From([]map[string]string{
		{"name": "StorageType", "value": "hostpath"},
		{"name": "BasePath", "value": p.Cluster.Spec.Storage.OpenEBS.BasePath},
	})}.Marshal()
	if err != nil {
		return err
	}
	objects.Find("StorageClass", localStorageClass).Set(string(config), "metadata", "annotations", "cas.openebs.io/config")
	return p.add(Workload{Name: "local storage", Phase: PhaseStorage, Path: "/etc/kubernetes/addons/local-volume.yaml", OnlyWithoutDefaultStorage: true}, objects)
}

func (p *planner) nodeFeatures() error {
	if !p.Cluster.Spec.Kubernetes.NodeFeatureDiscovery.Enabled {
		return nil
	}
	objects, img, err := p.ownWithImage("node-feature-discovery", catalog.NodeFeatureDiscovery)
	if err != nil {
		return err
	}
	if img.olderThan("v0.14") { // https://github.com/kubernetes-sigs/node-feature-discovery/blob/v0.14.0/cmd/nfd-worker/main.go#L127
		// Workers then called the master. Later ones write NodeFeature objects.
		objects.Find(daemonSet, "nfd-worker").MainContainer().Append("args", "-server=nfd-master:8080")
	}
	return p.add(Workload{Name: "node-feature-discovery", Phase: PhaseExtras, Path: "/etc/kubernetes/addons/node-feature-discovery.yaml"}, objects)
}
