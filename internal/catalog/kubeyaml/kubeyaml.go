// Package kubeyaml reads, changes and writes Kubernetes YAML as data. What is not
// changed keeps its spelling, so that Kubernetes reads it as its author meant it.
package kubeyaml

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// MaxSize is the largest YAML that Parse reads, in bytes.
const MaxSize = 16 << 20

// Node is an object or a part of one. The zero Node stands for something absent:
// reading it gives nothing, and changing it does nothing.
type Node struct{ n *yaml.Node }

// Objects are the documents of one file.
type Objects []Node

// Parse reads a stream of objects, leaving out empty documents.
func Parse(data []byte) (Objects, error) {
	if len(data) > MaxSize {
		return nil, fmt.Errorf("the YAML is larger than %d MiB", MaxSize>>20)
	}
	objects, err := parseStream(data)
	for _, object := range objects {
		if object.Kind() == "" {
			return nil, fmt.Errorf("line %d: this is not a Kubernetes object: it has no kind", object.n.Line)
		}
	}
	return objects, err
}

func parseStream(data []byte) ([]Node, error) {
	var documents []Node
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		if len(document.Content) == 0 || document.Content[0].ShortTag() == "!!null" {
			continue
		}
		root, err := expand(document.Content[0])
		if err != nil {
			return nil, err
		}
		documents = append(documents, Node{root})
	}
}

// From returns a Go value as a Node. It panics on a value that YAML cannot hold, such as a function.
func From(value any) Node {
	if node, ok := value.(Node); ok {
		return node
	}
	var n yaml.Node
	if err := n.Encode(value); err != nil {
		panic(fmt.Sprintf("kubeyaml: %T: %v", value, err))
	}
	n.Style &^= yaml.FlowStyle // An empty mapping has it, and would keep it once filled.
	return Node{&n}
}

// Flat returns the objects with the items of each list, such as a List or a RoleList, in its place.
func (objects Objects) Flat() (flat Objects) {
	for _, object := range objects {
		if items := object.Get("items"); strings.HasSuffix(object.Kind(), "List") && items.Exists() {
			flat = append(flat, Objects(items.Items()).Flat()...)
		} else {
			flat = append(flat, object)
		}
	}
	return flat
}

// Clone returns objects that can be changed without these.
func (objects Objects) Clone() (clones Objects) {
	for _, object := range objects {
		clone, _ := expand(object.n) // It has been within the limits once.
		clones = append(clones, Node{clone})
	}
	return clones
}

// Marshal writes the objects as one stream.
func (objects Objects) Marshal() ([]byte, error) {
	var out bytes.Buffer
	for i, object := range objects {
		if i > 0 {
			out.WriteString("---\n")
		}
		data, err := yaml.Dump(object.n, yaml.WithV3Defaults(), yaml.WithIndent(2), yaml.WithLineWidth(-1))
		if err != nil {
			return nil, err
		}
		out.Write(data)
	}
	return out.Bytes(), nil
}

// APIs returns what the definitions among the objects add to a cluster, each as group/version and group/version/Kind.
func (objects Objects) APIs() (apis []string) {
	for _, definition := range objects.OfKind("CustomResourceDefinition") {
		spec := definition.Get("spec")
		for _, version := range spec.Get("versions").Items() {
			api := spec.Get("group").Text() + "/" + version.Get("name").Text()
			apis = append(apis, api, api+"/"+spec.Get("names", "kind").Text())
		}
	}
	return apis
}

// Find returns the object of a kind and name.
func (objects Objects) Find(kind, name string) Node {
	for _, object := range objects {
		if object.Kind() == kind && object.Name() == name {
			return object
		}
	}
	return Node{}
}

// OfKind returns the objects of a kind.
func (objects Objects) OfKind(kind string) Objects {
	return slices.DeleteFunc(slices.Clone(objects), func(object Node) bool { return object.Kind() != kind })
}

// Exists reports whether the node is there.
func (n Node) Exists() bool { return n.n != nil }

// Kind returns an object's kind.
func (n Node) Kind() string { return n.Get("kind").Text() }

// Name returns an object's name.
func (n Node) Name() string { return n.Get("metadata", "name").Text() }

// Namespace returns an object's namespace.
func (n Node) Namespace() string { return n.Get("metadata", "namespace").Text() }

// PodSpec returns the specification of a Pod, or of the pods of a Deployment or the like.
func (n Node) PodSpec() Node {
	switch n.Kind() {
	case "Pod":
		return n.Get("spec")
	case "CronJob":
		return n.Get("spec", "jobTemplate", "spec", "template", "spec")
	}
	return n.Get("spec", "template", "spec")
}

// MainContainer returns the first container of a Pod, or of a workload's pods.
func (n Node) MainContainer() Node {
	if containers := n.PodSpec().Get("containers").Items(); len(containers) > 0 {
		return containers[0]
	}
	return Node{}
}

func (n Node) is(kind yaml.Kind) bool { return n.n != nil && n.n.Kind == kind }

// valueIndex returns where a key's value is in a mapping's content, or -1.
func (n Node) valueIndex(key string) int {
	if n.is(yaml.MappingNode) {
		for i := 0; i+1 < len(n.n.Content); i += 2 {
			if n.n.Content[i].Value == key {
				return i + 1
			}
		}
	}
	return -1
}

// Get follows a path of keys.
func (n Node) Get(path ...string) Node {
	for _, key := range path {
		i := n.valueIndex(key)
		if i < 0 {
			return Node{}
		}
		n = Node{n.n.Content[i]}
	}
	return n
}

// Text returns a scalar as it was written, without quotes. It returns "" for null.
func (n Node) Text() string {
	if !n.is(yaml.ScalarNode) || n.n.ShortTag() == "!!null" {
		return ""
	}
	return n.n.Value
}

// Value returns the node as maps, lists and scalars, or nil.
func (n Node) Value() (value any) {
	if n.Exists() {
		_ = n.n.Decode(&value) // What a repeated key spoils is left out.
	}
	return value
}

// Items returns a list's items.
func (n Node) Items() []Node {
	if !n.is(yaml.SequenceNode) {
		return nil
	}
	items := make([]Node, len(n.n.Content))
	for i, item := range n.n.Content {
		items[i] = Node{item}
	}
	return items
}

// Named returns the item of a list, such as a container or a variable, that has a name.
func (n Node) Named(name string) Node {
	for _, item := range n.Items() {
		if item.Get("name").Text() == name {
			return item
		}
	}
	return Node{}
}

// Set puts a value at a path of keys, making the mappings on the way.
func (n Node) Set(value any, path ...string) {
	if !n.is(yaml.MappingNode) {
		return
	}
	child := From(value)
	if len(path) > 1 {
		if child = n.Get(path[0]); child.is(yaml.MappingNode) {
			child.Set(value, path[1:]...)
			return
		}
		child = Node{&yaml.Node{Kind: yaml.MappingNode}}
		child.Set(value, path[1:]...)
	}
	if i := n.valueIndex(path[0]); i >= 0 {
		n.n.Content[i] = child.n
		return
	}
	n.n.Content = append(n.n.Content, From(path[0]).n, child.n)
}

// SetText replaces a scalar by a string.
func (n Node) SetText(text string) {
	if n.is(yaml.ScalarNode) {
		*n.n = *From(text).n
	}
}

// Append adds an item to the list under a key, making the list if need be.
func (n Node) Append(key string, value any) {
	if !n.Get(key).is(yaml.SequenceNode) {
		n.Set(Node{&yaml.Node{Kind: yaml.SequenceNode}}, key)
	}
	if list := n.Get(key); list.Exists() {
		list.n.Content = append(list.n.Content, From(value).n)
	}
}

// Delete removes a key from a mapping.
func (n Node) Delete(key string) {
	if i := n.valueIndex(key); i >= 0 {
		n.n.Content = slices.Delete(n.n.Content, i-1, i+1)
	}
}

// DeleteItems removes the items of a list that match.
func (n Node) DeleteItems(match func(Node) bool) {
	if n.is(yaml.SequenceNode) {
		n.n.Content = slices.DeleteFunc(n.n.Content, func(item *yaml.Node) bool { return match(Node{item}) })
	}
}

// SetEnv gives a container's variable a plain value.
func (n Node) SetEnv(name, value string) {
	n.setEnv(name, "value", value)
}

// SetEnvFromField gives a container's variable the value of a field of its own pod, such as status.hostIP.
func (n Node) SetEnvFromField(name, path string) {
	n.setEnv(name, "valueFrom", map[string]map[string]string{"fieldRef": {"fieldPath": path}})
}

func (n Node) setEnv(name, key string, value any) {
	if !n.Get("env").Named(name).Exists() {
		n.Append("env", map[string]string{"name": name})
	}
	variable := n.Get("env").Named(name)
	variable.Delete("value")
	variable.Delete("valueFrom")
	variable.Set(value, key)
}

// Limits on one document.
const (
	maxDepth        = 200
	maxAliasedNodes = 100_000
)

// expand replaces aliases and "<<" by copies of what they stand for, so that a change
// in one place stays there. It drops comments, which a changed value could make untrue,
// and braces, since kubectl takes a stream that starts with one for JSON.
func expand(n *yaml.Node) (*yaml.Node, error) {
	budget := maxAliasedNodes
	return expandNode(n, 0, false, &budget)
}

func expandNode(n *yaml.Node, depth int, aliased bool, budget *int) (*yaml.Node, error) {
	if depth > maxDepth {
		return nil, fmt.Errorf("line %d: the YAML is nested more than %d deep", n.Line, maxDepth)
	}
	if n.Kind == yaml.AliasNode {
		return expandNode(n.Alias, depth+1, true, budget)
	}
	if aliased {
		if *budget--; *budget < 0 {
			return nil, fmt.Errorf("line %d: the YAML's aliases stand for more than %d values", n.Line, maxAliasedNodes)
		}
	}
	out := &yaml.Node{Kind: n.Kind, Style: n.Style &^ yaml.FlowStyle, Tag: n.Tag, Value: n.Value, Line: n.Line}
	for _, child := range n.Content {
		expanded, err := expandNode(child, depth+1, aliased, budget)
		if err != nil {
			return nil, err
		}
		out.Content = append(out.Content, expanded)
	}
	if out.Kind == yaml.MappingNode {
		merge(Node{out})
	}
	return out, nil
}

// merge resolves a mapping's "<<": its own keys win, then those of the earlier source.
func merge(mapping Node) {
	i := mapping.valueIndex("<<")
	if i < 0 || mapping.n.Content[i-1].ShortTag() != "!!merge" {
		return
	}
	value := mapping.Get("<<")
	mapping.Delete("<<")
	for _, source := range append(value.Items(), value) {
		for j := 0; source.is(yaml.MappingNode) && j < len(source.n.Content); j += 2 {
			if mapping.valueIndex(source.n.Content[j].Value) < 0 {
				mapping.n.Content = append(mapping.n.Content, source.n.Content[j:j+2]...)
			}
		}
	}
}
