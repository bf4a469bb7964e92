package yamlfile

import (
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
)

// Encode writes a struct as YAML that Decode reads back, without what is empty or the default.
func Encode(value any) ([]byte, error) { return Format(Node(value)) }

// Format writes a tree in the layout of KubeKey's files.
func Format(n *yaml.Node) ([]byte, error) {
	return yaml.Dump(n, yaml.WithIndent(2), yaml.WithCompactSeqIndent(true), yaml.WithLineWidth(-1))
}

// Node returns the tree that Encode writes, for callers that add comments to it.
func Node(value any) *yaml.Node { return encode(reflect.ValueOf(value)) }

// safePlain matches text that every YAML reader takes for a string, in braces too.
var safePlain = regexp.MustCompile(`^[A-Za-z/][\w./@:=+-]*\w$|^\d+(\.\d+){2,3}(/\d+)?$`)

func stringNode(text string) *yaml.Node {
	n := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
	if _, isBool := parseBool(text); isBool || !safePlain.MatchString(text) {
		n.Style = yaml.DoubleQuotedStyle
	}
	return n
}

func encode(v reflect.Value) *yaml.Node {
	plain := func(text string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Value: text} }
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		if v.IsNil() {
			return plain("null")
		}
		return encode(v.Elem())
	case reflect.Struct:
		n := &yaml.Node{Kind: yaml.MappingNode}
		for _, f := range Fields(v.Type()) {
			value := v.FieldByIndex(f.Index)
			// A false that overrides a default has to be written; other zeros mean "absent".
			if value.IsZero() && (f.Default == "" || value.Kind() != reflect.Bool) || f.Default != "" && value.Equal(f.DefaultValue()) {
				continue
			}
			if child := encode(value); child.Kind == yaml.ScalarNode || len(child.Content) > 0 {
				n.Content = append(n.Content, stringNode(f.Key), child)
			}
		}
		return n
	case reflect.Map:
		keys := v.MapKeys()
		if len(keys) == 1 && keys[0].String() == "" { // A map's shorthand.
			return encode(v.MapIndex(keys[0]))
		}
		slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
		n := &yaml.Node{Kind: yaml.MappingNode}
		for _, key := range keys {
			n.Content = append(n.Content, stringNode(key.String()), encode(v.MapIndex(key)))
		}
		return n
	case reflect.Slice:
		n := &yaml.Node{Kind: yaml.SequenceNode}
		for i := range v.Len() {
			n.Content = append(n.Content, encode(v.Index(i)))
		}
		return n
	case reflect.String:
		return stringNode(v.String())
	case reflect.Bool:
		return plain(strconv.FormatBool(v.Bool()))
	case reflect.Float64:
		return plain(strconv.FormatFloat(v.Float(), 'f', -1, 64))
	default:
		return plain(strconv.FormatInt(v.Int(), 10))
	}
}
