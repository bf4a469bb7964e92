// Package workloads turns a Cluster and a bundle into what runs inside the
// cluster: load balancers, DNS, the network plugin, addons, storage and KubeSphere.
// Every image in its output has its name in the cluster's registry. It touches no host.
package workloads

import (
	"embed"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
	"kkbundle.dev/kkbundle/internal/fault"
	"kkbundle.dev/kkbundle/internal/imageref"
	"kkbundle.dev/kkbundle/internal/kubeversion"
	"kkbundle.dev/kkbundle/manifest"
)

// Input is what workloads are made from.
type Input struct {
	Cluster   *manifest.Cluster
	Decisions catalog.Decisions
	Selection *catalog.Selection
	// Open reads the bundle.
	Open catalog.Opener
	// Target returns the name under which the cluster pulls one of the bundle's images.
	Target func(reference string) (string, error)
	// Upstreams is where cluster DNS sends other names, from kubeadm.Upstreams.
	Upstreams []string
	// LoadBalancerImage, if set, is the image that a load balancer runs already. HAProxy and KubeVIP then need no bundle.
	LoadBalancerImage string
}

// Phase says when a workload is applied. Plan returns them in this order.
type Phase int

const (
	// PhaseDNS follows "kubeadm init" at once. Its pods cannot be ready before the network is.
	PhaseDNS Phase = iota
	// PhaseNetwork needs only the API server.
	PhaseNetwork
	// PhaseExtras needs ready nodes, and comes before system.postClusterInstall.
	PhaseExtras
	// PhaseAddons holds the Cluster's addons.
	PhaseAddons
	// PhaseStorage follows the addons, one of which may bring a default StorageClass.
	PhaseStorage
	// PhaseKubeSphere needs a default StorageClass.
	PhaseKubeSphere
)

// When says when a workload is waited for.
type When int

const (
	// AtOnce is before the next workload is applied.
	AtOnce When = iota
	// AtTheEnd is an addon's default, since its pods may need a later addon, local storage or a script.
	AtTheEnd
	// Never is for pods that wait for the user.
	Never
)

func whenOf(wait *bool) When {
	switch {
	case wait == nil:
		return AtTheEnd
	case *wait:
		return AtOnce
	}
	return Never
}

// Workload is YAML to apply or a chart to install.
type Workload struct {
	// Name is unique in a plan, and the same from release to release: the cluster's state is stored under it,
	// and an addon's scripts would run again if it changed.
	Name  string
	Phase Phase
	// Addon is the entry of the Cluster file that it comes from, or nil.
	Addon *Addon

	// YAML is nil for a chart, and for an addon that has only scripts. An addon's may hold secrets.
	YAML []byte
	// Path is where KubeKey keeps a copy of the YAML on control planes, or "".
	Path string
	// Definitions means that the YAML holds namespaces and CRDs which the next workload uses:
	// wait for it before going on, whatever the phase.
	Definitions bool
	Chart       *Chart

	// Wait lists what must be ready for the workload to count as working.
	Wait []Object
	// When says when that is waited for. A chart's objects are known only from its release.
	When When
	// Timeout is how long that may take, if it is longer than pods usually need.
	Timeout time.Duration
	// Restart lists what to roll if the workload changed under running pods.
	Restart []Object
	// Before and After are an addon's scripts.
	Before, After []manifest.Script

	// OnlyWithoutDefaultStorage leaves the workload out if another default StorageClass exists. See DefaultStorageClass.
	OnlyWithoutDefaultStorage bool
	// NeedsEtcdSecret asks for EtcdClientSecret to be applied first.
	NeedsEtcdSecret bool
}

// Chart is a Helm release. Its rendered output must pass through Retarget.Rewrite.
type Chart struct {
	Release, Namespace string
	// Source is an archive in the bundle, or a local archive or directory.
	Source catalog.Source
	// Values is a values file. It may hold secrets.
	Values []byte
	// Wait asks for helm's --wait.
	Wait bool
}

// Plan returns all workloads in the order in which to apply them, and warnings about settings
// that have no effect. Its error holds every fault, and is marked fault.Unmet unless the bundle is damaged.
func Plan(in Input) ([]Workload, []string, error) {
	p := &planner{Input: in, traits: in.Decisions.Traits()}
	if in.Cluster.KubeSphere != nil {
		p.Selection = in.Selection.WithKubeSphere(in.Cluster.KubeSphere.Version)
	}
	network := []func() error{p.network, p.multus, p.nodeLocalDNS}
	if in.Decisions.Adopted {
		network = nil
		p.warnings = append(p.warnings, "KubeKey installed the network plugin, and with it any Multus and nodelocaldns: they are left alone, and their settings have no effect")
	}
	all, err := p.plan(slices.Concat([]func() error{p.coreDNS}, network, []func() error{p.nodeFeatures, p.addons, p.localStorage, p.kubeSphere})...)
	p.warnUnused()
	return all, p.warnings, err
}

// PlanAddons is Plan for the addons alone. The bundle need not have Kubernetes.
func PlanAddons(in Input) ([]Workload, error) {
	p := &planner{Input: in}
	return p.plan(p.addons)
}

func (p *planner) plan(parts ...func() error) (_ []Workload, err error) {
	if p.retarget, err = NewRetarget(p.Input); err != nil {
		return nil, fault.Unmet.Wrap(err)
	}
	for _, part := range parts {
		err = errors.Join(err, part())
	}
	switch {
	case err == nil:
		return p.workloads, nil
	case fault.KindOf(err) == fault.Failed:
		return nil, fault.Unmet.Wrap(err)
	}
	return nil, err
}

type planner struct {
	Input
	traits    kubeversion.Traits
	retarget  Retarget
	workloads []Workload
	warnings  []string
}

// warn records a warning about a field below spec.
func (p *planner) warn(field, format string, args ...any) {
	text := field + " " + fmt.Sprintf(format, args...)
	if p.Cluster.Path() != "" {
		text = manifest.Problem{File: p.Cluster.Path(), Line: p.Cluster.Line("spec." + field), Message: text}.String()
	}
	p.warnings = append(p.warnings, text)
}

// PreludeSuffix ends the name of the part of a workload that has its namespaces and CRDs.
const PreludeSuffix = " definitions"

// IsPrelude reports whether the workload is such a part.
func (w Workload) IsPrelude() bool { return w.Definitions && strings.HasSuffix(w.Name, PreludeSuffix) }

// add appends a workload made of objects, after one for their definitions if they have any.
func (p *planner) add(w Workload, objects kubeyaml.Objects) error {
	isDefinition := func(o kubeyaml.Node) bool { return o.Kind() == definition || o.Kind() == "Namespace" }
	rest := slices.DeleteFunc(slices.Clone(objects), isDefinition)
	definitions := slices.DeleteFunc(slices.Clone(objects), func(o kubeyaml.Node) bool { return !isDefinition(o) })
	if len(rest) == 0 {
		w.Definitions = true
		rest = definitions
		w.When = AtOnce
	} else if len(definitions) > 0 {
		first := Workload{Name: w.Name + PreludeSuffix, Phase: w.Phase}
		if err := p.add(first, definitions); err != nil {
			return err
		}
	}
	var err error
	if w.YAML, err = rest.Marshal(); err != nil {
		return fmt.Errorf("%s: %w", w.Name, err)
	}
	w.Wait = append(Awaited(rest, "default"), w.Wait...)
	p.workloads = append(p.workloads, w)
	return nil
}

//go:embed objects/*.yaml
var ownFiles embed.FS

// own returns the objects of one of kkbundle's own files.
func own(name string) kubeyaml.Objects {
	data, err := ownFiles.ReadFile("objects/" + name + ".yaml")
	if err != nil {
		panic(err)
	}
	objects, err := kubeyaml.Parse(data)
	if err != nil {
		panic(fmt.Sprintf("objects/%s.yaml: %v", name, err))
	}
	return objects
}

// image is one of the bundle's, as the cluster knows it.
type image struct{ target, tag string }

func (i image) olderThan(version string) bool { return kubeversion.Before(i.tag, version) }

func (in Input) image(role catalog.Role) (image, error) {
	ofLoadBalancer := role == catalog.HAProxy || role == catalog.KubeVIP
	if in.LoadBalancerImage != "" && ofLoadBalancer {
		ref, err := imageref.Parse(in.LoadBalancerImage)
		return image{in.LoadBalancerImage, ref.Tag}, err
	}
	held, ok := in.Selection.Image(role)
	if !ok {
		return image{}, fmt.Errorf("the bundle has no %s image", role)
	}
	ref, err := imageref.Parse(held.Reference)
	if err != nil {
		return image{}, err
	}
	target, err := in.Target(held.Reference)
	return image{target, ref.Tag}, err
}

// ownWithImage returns one of kkbundle's own files, with a role's image in every container.
func (in Input) ownWithImage(name string, role catalog.Role) (kubeyaml.Objects, image, error) {
	img, err := in.image(role)
	if err != nil {
		return nil, img, err
	}
	objects := own(name)
	for _, container := range objects.Containers() {
		container.Set(img.target, "image")
	}
	return objects, img, nil
}
