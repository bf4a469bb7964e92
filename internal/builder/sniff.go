package builder

import (
	"bytes"
	"errors"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
)

var (
	yamlExtensions = []string{".yaml", ".yml", ".json"}

	// namesType spares other files the parser, which takes many times their size in memory.
	namesType = regexp.MustCompile(`apiVersion["']?\s*:\s*["']?[\w./-]*v\d|kind["']?\s*:\s*["']?[A-Z]`)
	// startsAsObject matches text whose first key is an object's. A script with an object in a here-document does not.
	startsAsObject = regexp.MustCompile(`^(\s|#.*\n|---|\{)*"?(apiVersion|kind)"?\s*:`)
)

func hasExtension(name string, extensions ...string) bool {
	return slices.Contains(extensions, strings.ToLower(path.Ext(name)))
}

// isKubernetesYAML reports whether a file is, or is meant to be, a stream of Kubernetes objects.
// A broken one counts, so that it is refused and does not lose its images.
func isKubernetesYAML(name string, data []byte) bool {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil || !hasTypeKey(text) {
		return false
	}
	if !startsAsObject.Match(text) && !hasExtension(name, yamlExtensions...) {
		if _, err := kubeyaml.Parse(data); err != nil {
			return false
		}
	}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return false
		case err != nil:
			return isObject(func(key string) bool { return regexp.MustCompile(`\b` + key + `["']?\s*:`).Match(text) })
		case slices.ContainsFunc(document.Content, holdsObject):
			return true
		}
	}
}

// hasTypeKey looks for the plain words first, since a pattern takes seconds on megabytes.
func hasTypeKey(text []byte) bool {
	hasWord := bytes.Contains(text, []byte("apiVersion")) || bytes.Contains(text, []byte("kind"))
	return hasWord && namesType.Match(text)
}

// holdsObject reports whether a document is an object or, by mistake, a bare list of them.
func holdsObject(n *yaml.Node) bool {
	if n.Kind == yaml.SequenceNode {
		return slices.ContainsFunc(n.Content, holdsObject)
	}
	var keys []string
	for pair := range slices.Chunk(n.Content, 2) {
		keys = append(keys, pair[0].Value)
	}
	return isObject(func(key string) bool { return slices.Contains(keys, key) })
}

// isObject judges by two keys: an application's settings may have one of them, and an object may have one misspelt.
func isObject(has func(key string) bool) bool {
	if has("apiVersion") && has("kind") {
		return true
	}
	hasType := has("apiVersion") || has("kind")
	hasBody := has("metadata") || has("spec")
	return hasType && hasBody
}
