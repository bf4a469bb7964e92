// Command schemagen writes the JSON Schemas of both kinds from package
// manifest's types and their comments. Run it with `go generate ./schemas`.
//
// It uses no schema library, since the schemas must follow the loader: its tags, its shorthands and the empty values that it allows.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/manifest"
	"kkbundle.dev/kkbundle/manifest/internal/yamlfile"
)

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "usage: schemagen SOURCE-DIR OUTPUT-DIR")
		os.Exit(2)
	}
	files, err := generate(os.Args[1])
	for name, data := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(os.Args[2], name), data, 0o644))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "schemagen:", err)
		os.Exit(1)
	}
}

// schema is the part of JSON Schema draft 7, which editors know best, that the types need.
// Like the loader, it allows unknown keys, empty values, and numbers where text is meant.
type schema struct {
	Dialect     string             `json:"$schema,omitempty"`
	Title       string             `json:"title,omitempty"`
	Description string             `json:"description,omitempty"`
	Type        []string           `json:"type,omitempty"`
	Enum        []any              `json:"enum,omitempty"`
	Default     any                `json:"default,omitempty"`
	Pattern     string             `json:"pattern,omitempty"`
	Minimum     *int64             `json:"minimum,omitempty"`
	Maximum     *int64             `json:"maximum,omitempty"`
	Required    []string           `json:"required,omitempty"`
	Properties  map[string]*schema `json:"properties,omitempty"`
	Values      *schema            `json:"additionalProperties,omitempty"`
	Items       *schema            `json:"items,omitempty"`
	AnyOf       []*schema          `json:"anyOf,omitempty"`
	If          *schema            `json:"if,omitempty"`
	Then        *schema            `json:"then,omitempty"`
}

const kubernetesVersion = `^([vV]?1\.\d+\.\d+(-(alpha|beta|rc)\.\d+|-kubernetes)?)?$`

// What the loader checks in code, and an editor can check too.
var (
	required = map[string][]string{
		"Host": {"name"}, "Distribution": {"version"}, "ContainerRuntime": {"type"},
		"PackageRepository": {"url"}, "Addon": {"name"}, "Script": {"bash"},
	}
	shorthands = map[string]bool{"Checksums": true, "Source": true, "Taint": true, "ManifestFile": true, "ImageArchive": true}
	choices    = map[string][]string{"arch": {"amd64", "arm64", "x86_64", "aarch64"}, "platform": {"amd64", "arm64", "x86_64", "aarch64", "arm64/v8", "arm/v7", "arm/v6"}}
	patterns   = map[string]string{"sha256": `^((sha256:)?[0-9a-fA-F]{64})?$`, "env": `^([A-Za-z_]\w*)?$`, "url": `^(https?://.+)?$`, "dir": `^(/.+)?$`}
)

// comments holds the doc comments of struct fields, by "Type.Field".
type comments map[string]string

// generate returns the schemas by file name, given the directory of package manifest's source.
func generate(source string) (map[string][]byte, error) {
	docs, err := readComments(source)
	if err != nil {
		return nil, err
	}
	m := docs.root(reflect.TypeFor[manifest.Manifest](), manifest.KindManifest, "What goes into a bundle.")
	version := m.Properties["spec"].Properties["kubernetesDistributions"].Items.Properties["version"]
	version.Type = []string{"string"}
	version.Pattern = kubernetesVersion

	c := docs.root(reflect.TypeFor[manifest.Cluster](), manifest.KindCluster, "What to install, and where.")
	version = c.Properties["spec"].Properties["kubernetes"].Properties["version"]
	version.Type = []string{"string", "null"}
	version.Pattern = kubernetesVersion
	// An editor applies one schema to each document of a file, so KubeSphere's has to pass.
	c.Properties["kind"].Enum = append(c.Properties["kind"].Enum, "ClusterConfiguration")
	var plugins yamlfile.Field
	for _, p := range catalog.PluginChoices() {
		plugins.Enum = append(plugins.Enum, p.Name)
	}
	plugin := c.Properties["spec"].Properties["network"].Properties["plugin"]
	plugin.Type = []string{"string", "null"}
	plugin.Enum = text(plugins).Enum
	c.If = &schema{Properties: map[string]*schema{"kind": {Enum: []any{manifest.KindCluster}}}}
	c.Then = &schema{Required: []string{"metadata"}, Properties: map[string]*schema{
		"metadata": {Required: []string{"name"}},
		"spec":     {AnyOf: []*schema{{Required: []string{"hosts", "roleGroups"}}, {Required: []string{"addons"}}}},
	}}

	files := map[string][]byte{}
	for name, s := range map[string]*schema{"manifest.schema.json": m, "cluster.schema.json": c} {
		data, err := json.MarshalIndent(s, "", "  ")
		if err != nil {
			return nil, err
		}
		files[name] = append(data, '\n')
	}
	return files, nil
}

func (docs comments) root(t reflect.Type, kind, description string) *schema {
	s := docs.of(t, yamlfile.Field{})
	s.Dialect = "http://json-schema.org/draft-07/schema#"
	s.Title = "kkbundle " + kind
	s.Description = description
	s.Type = []string{"object"}
	s.Required = []string{"kind", "spec"}
	s.Properties["apiVersion"].Default = manifest.APIVersion
	s.Properties["kind"] = &schema{Enum: []any{kind}}
	return s
}

func (docs comments) of(t reflect.Type, f yamlfile.Field) *schema {
	var s *schema
	switch t.Kind() {
	case reflect.Pointer:
		return docs.of(t.Elem(), f)
	case reflect.Interface:
		return &schema{}
	case reflect.Struct:
		s = &schema{Type: []string{"object"}, Properties: map[string]*schema{}, Required: required[t.Name()]}
		for _, f := range yamlfile.Fields(t) {
			property := docs.of(f.Type, f)
			property.Description = docs[f.Owner.Name()+"."+f.Name]
			if f.Default != "" {
				property.Default = f.DefaultValue().Interface()
			}
			s.Properties[f.Key] = property
		}
	case reflect.Map:
		s = &schema{Type: []string{"object"}, Values: docs.of(t.Elem(), f)}
	case reflect.Slice:
		s = &schema{Type: []string{"array"}, Items: docs.of(t.Elem(), f)}
		if t.Elem().Kind() == reflect.String {
			s.Type = append(s.Type, "string")
		}
	case reflect.Bool:
		s = &schema{Type: []string{"boolean"}}
	case reflect.String:
		s = text(f)
	default:
		s = &schema{Type: []string{"integer"}}
		if f.Min != math.MinInt64 {
			s.Minimum = new(min(f.Min, 0)) // 0 stands for the default.
		}
		if f.Max != math.MaxInt64 {
			s.Maximum = &f.Max
		}
	}
	if shorthands[t.Name()] {
		s.Type = append(s.Type, "string", "number")
	}
	s.Type = append(s.Type, "null")
	return s
}

func text(f yamlfile.Field) *schema {
	s := &schema{Type: []string{"string", "number", "boolean"}, Pattern: patterns[f.Check]}
	for _, choice := range append(choices[f.Check], f.Enum...) {
		s.Enum = append(s.Enum, choice)
	}
	if s.Enum != nil {
		s.Type = []string{"string"}
		s.Enum = append(s.Enum, "", nil)
	}
	return s
}

func readComments(source string) (comments, error) {
	paths, err := filepath.Glob(filepath.Join(source, "*.go"))
	if err != nil {
		return nil, err
	}
	docs := comments{}
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)
		if err != nil {
			return nil, err
		}
		for node := range ast.Preorder(file) {
			if spec, ok := node.(*ast.TypeSpec); ok {
				docs.add(spec)
			}
		}
	}
	return docs, nil
}

func (docs comments) add(spec *ast.TypeSpec) {
	structure, ok := spec.Type.(*ast.StructType)
	if !ok {
		return
	}
	for _, field := range structure.Fields.List {
		for _, name := range field.Names {
			docs[spec.Name.Name+"."+name.Name] = strings.Join(strings.Fields(field.Doc.Text()), " ")
		}
	}
}
