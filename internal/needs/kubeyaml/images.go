package kubeyaml

import (
	"errors"
	"slices"
	"strings"
)

// Images returns the distinct images that the objects run, as they are written, sorted.
func (objects Objects) Images() []string {
	var images []string
	for _, field := range objects.imageFields() {
		images = append(images, field.Text())
	}
	slices.Sort(images)
	return slices.Compact(images)
}

// RewriteImages replaces each image that the objects run by what target makes of it, and
// returns all of target's errors. Operators often name further images in a variable or a
// flag; those are replaced too, unless target fails on them.
func (objects Objects) RewriteImages(target func(image string) (string, error)) error {
	var faults []error
	targets := map[string]string{}
	for _, image := range objects.Images() {
		to, err := target(image)
		if err != nil {
			faults = append(faults, err)
		}
		targets[image] = to
	}
	if len(faults) > 0 {
		return errors.Join(faults...)
	}
	for _, field := range objects.settings() {
		text := field.Text()
		start := strings.LastIndexByte(text, '=') + 1
		if !looksLikeImage(text[start:]) {
			continue
		}
		if to, err := target(text[start:]); err == nil {
			field.SetText(text[:start] + to)
		}
	}
	for _, field := range objects.imageFields() {
		field.SetText(targets[field.Text()])
	}
	return nil
}

// looksLikeImage tells a full image name from the other things that a free-form field can hold.
func looksLikeImage(text string) bool {
	slash := strings.LastIndexByte(text, '/')
	return slash > 0 && text[0] != '/' && strings.Contains(text[slash:], ":") && !strings.Contains(text, "://")
}

func (objects Objects) imageFields() []Node {
	var fields []Node
	for _, container := range objects.Containers() {
		if image := container.Get("image"); image.Text() != "" {
			fields = append(fields, image)
		}
	}
	for _, object := range objects {
		// Custom resources, such as Prometheus, name the image that their operator runs.
		if image := object.Get("spec", "image"); looksLikeImage(image.Text()) {
			fields = append(fields, image)
		}
	}
	return fields
}

// settings returns the containers' variables and arguments.
func (objects Objects) settings() []Node {
	var fields []Node
	for _, container := range objects.Containers() {
		for _, variable := range container.Get("env").Items() {
			fields = append(fields, variable.Get("value"))
		}
		fields = slices.Concat(fields, container.Get("command").Items(), container.Get("args").Items())
	}
	return fields
}

// Containers returns every container at any depth, so that those of CronJobs, Lists and
// custom resources are found too.
func (objects Objects) Containers() []Node {
	var containers []Node
	var walk func(n Node)
	walk = func(n Node) {
		for _, key := range []string{"initContainers", "containers", "ephemeralContainers"} {
			containers = append(containers, n.Get(key).Items()...)
		}
		for _, child := range n.n.Content {
			walk(Node{child})
		}
	}
	for _, object := range objects {
		if object.Kind() != "CustomResourceDefinition" {
			walk(object)
		}
	}
	return containers
}
