package workloads

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
	"kkbundle.dev/kkbundle/manifest"
)

// Addon is what the workloads of one addon share.
type Addon struct {
	Name string
	// Namespace is never empty.
	Namespace string
	// Twin means that an earlier addon has the same name, in another namespace.
	Twin bool
	// Entry is from EntryHash, and Origin is the hash of the bundle's files that it is made from.
	Entry, Origin string
}

// EntryHash changes with an addon's entry in the Cluster file, and with the local values file and YAML that it names.
func EntryHash(c *manifest.Cluster, addon manifest.Addon) string {
	sum := sha256.New()
	sources := addon.Sources
	_ = json.NewEncoder(sum).Encode([]any{addon, sources.Chart.Values, fmt.Sprint(sources.YAML.Values)})
	for _, name := range append([]string{sources.Chart.ValuesFile}, sources.YAML.Path...) {
		content, _ := catalog.ReadLocalYAML(c.Resolve(name))
		sum.Write(content)
	}
	return hex.EncodeToString(sum.Sum(nil))
}

func (p *planner) addons() error {
	var faults []error
	for _, addon := range p.Cluster.Spec.Addons {
		if err := p.addon(addon); err != nil {
			faults = append(faults, fmt.Errorf("addon %s: %w", addon.Name, err))
		}
	}
	return errors.Join(faults...)
}

// addon adds the chart and then the YAML, with the scripts around them.
func (p *planner) addon(addon manifest.Addon) error {
	first := len(p.workloads)
	if err := errors.Join(p.addonChart(addon), p.addonYAML(addon)); err != nil {
		return err
	}
	if len(p.workloads) == first {
		p.workloads = append(p.workloads, Workload{Name: "addon " + addon.Name, Phase: PhaseAddons})
	}
	shared := &Addon{Name: addon.Name, Namespace: cmp.Or(addon.Namespace, "default"), Entry: EntryHash(p.Cluster, addon), Origin: p.origin(addon)}
	shared.Twin = slices.ContainsFunc(p.workloads[:first], func(w Workload) bool { return w.Addon != nil && w.Addon.Name == addon.Name })
	for i := first; i < len(p.workloads); i++ {
		p.workloads[i].Addon = shared
	}
	p.workloads[first].Before = addon.PreInstall
	p.workloads[len(p.workloads)-1].After = addon.PostInstall
	return nil
}

// origin returns "" for an addon that the bundle has no part of.
func (p *planner) origin(addon manifest.Addon) string {
	var hashes string
	if addon.Sources.Chart.Name != "" {
		source, _ := p.Selection.Chart(p.Cluster, addon)
		hashes = source.File.SHA256
	}
	for _, name := range addon.Sources.YAML.Path {
		source, _ := p.Selection.YAML(p.Cluster, addon, name)
		hashes += source.File.SHA256
	}
	if hashes == "" {
		return ""
	}
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(hashes)))
}

func (p *planner) addonChart(addon manifest.Addon) error {
	chart := addon.Sources.Chart
	if chart.Name == "" {
		return nil
	}
	source, ok := p.Selection.Chart(p.Cluster, addon)
	if !ok {
		return errors.New("the bundle lacks its chart: build it with -f")
	}
	file, err := p.valuesFile(addon)
	if err != nil {
		return err
	}
	values, err := kubeyaml.ChartValues(file, chart.Values)
	if err != nil {
		return fmt.Errorf("%s: %w", cmp.Or(chart.ValuesFile, "sources.chart"), err)
	}
	p.workloads = append(p.workloads, Workload{
		Name: "addon " + addon.Name + " chart", Phase: PhaseAddons, When: whenOf(chart.Wait),
		Chart: &Chart{Release: addon.Name, Namespace: cmp.Or(addon.Namespace, "default"), Source: source, Values: values, Wait: whenOf(chart.Wait) == AtOnce},
	})
	return nil
}

func (p *planner) valuesFile(addon manifest.Addon) ([]byte, error) {
	name := addon.Sources.Chart.ValuesFile
	if name == "" {
		return nil, nil
	}
	if strings.Contains(name, "://") {
		source, ok := p.Selection.YAML(p.Cluster, addon, name)
		if !ok {
			return nil, errors.New("the bundle lacks its values file: build it with -f")
		}
		return source.ReadYAML(p.Open)
	}
	file, err := os.ReadFile(p.Cluster.Resolve(name))
	if err != nil {
		return nil, fmt.Errorf("its values file must be beside the Cluster file: %w", err)
	}
	return file, nil
}

func (p *planner) addonYAML(addon manifest.Addon) error {
	var all kubeyaml.Objects
	var faults []error
	for _, name := range addon.Sources.YAML.Path {
		objects, err := p.addonObjects(addon, name)
		all = append(all, objects...)
		faults = append(faults, err)
	}
	if err := errors.Join(faults...); err != nil || len(all) == 0 {
		return err
	}
	if addon.Namespace != "" {
		// kubectl's --namespace would refuse objects that name another. It ignores one on an object that has none.
		for _, object := range all {
			if object.Namespace() == "" && object.Kind() != "Namespace" && object.Kind() != definition {
				object.Set(addon.Namespace, "metadata", "namespace")
			}
		}
		if addon.Namespace != "default" && addon.Namespace != systemNamespace && !all.Find("Namespace", addon.Namespace).Exists() {
			all = slices.Insert(all, 0, namespace(addon.Namespace))
		}
	}
	return p.add(Workload{Name: "addon " + addon.Name, Phase: PhaseAddons, When: whenOf(addon.Sources.YAML.Wait)}, all)
}

func (p *planner) addonObjects(addon manifest.Addon, name string) (kubeyaml.Objects, error) {
	source, ok := p.Selection.YAML(p.Cluster, addon, name)
	if !ok {
		return nil, errors.New("the bundle lacks some of its YAML: build it with -f")
	}
	data, err := source.ReadYAML(p.Open)
	if err != nil {
		return nil, err
	}
	if data, err = catalog.RenderValues(source.String(), data, addon.Sources.YAML.Values); err != nil {
		return nil, err
	}
	objects, err := kubeyaml.Parse(data)
	if err == nil {
		err = objects.RewriteImages(p.retarget.Target)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	return objects.Flat(), nil
}

func namespace(name string) kubeyaml.Node {
	return kubeyaml.From(map[string]any{"apiVersion": "v1", "kind": "Namespace", "metadata": map[string]string{"name": name}})
}
