package addons

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
	"kkbundle.dev/kkbundle/internal/imageref"
)

// mostLines bounds the values or objects that a plan lists for one addon.
const mostLines = 40

func atMost(lines []string) []string {
	if len(lines) <= mostLines {
		return lines
	}
	return append(lines[:mostLines], fmt.Sprintf("and %d more", len(lines)-mostLines))
}

// imageChanges pairs old and new images by their repositories.
func (d *Deployer) imageChanges(before, after kubeyaml.Objects) (lines []string) {
	old := before.Images()
	short := func(image string) string { return strings.TrimPrefix(image, d.Registry.Address()+"/") }
	gone := slices.DeleteFunc(slices.Clone(old), func(image string) bool { return slices.Contains(after.Images(), image) })
	for _, image := range after.Images() {
		if slices.Contains(old, image) {
			continue
		}
		from := "none"
		if i := slices.IndexFunc(gone, func(other string) bool { return repositoryOf(other) == repositoryOf(image) }); i >= 0 {
			from = short(gone[i])
			gone = slices.Delete(gone, i, i+1)
		}
		if len(before) == 0 {
			lines = append(lines, "image "+short(image))
		} else {
			lines = append(lines, "image "+from+" -> "+short(image))
		}
	}
	for _, image := range gone {
		lines = append(lines, "image "+short(image)+" -> none")
	}
	return lines
}

func repositoryOf(image string) string {
	ref, _ := imageref.Parse(image)
	return ref.Name()
}

// valueChanges shows each value that differs. objects are what the chart makes of the old ones and the new.
func (d *Deployer) valueChanges(before, after map[string]any, objects kubeyaml.Objects) (lines []string) {
	d.options.Log.Hide(kubeyaml.SecretValues("", before)...)
	rendered, _ := objects.Secrets()
	secrets := slices.Concat(kubeyaml.SecretValues("", before), kubeyaml.SecretValues("", after), rendered)
	old := flatten(before)
	wanted := flatten(after)
	both := maps.Clone(old)
	maps.Copy(both, wanted)
	for _, name := range slices.Sorted(maps.Keys(both)) {
		from, had := old[name]
		to, has := wanted[name]
		switch {
		case had == has && from == to:
		case d.mustHide(from, secrets) || d.mustHide(to, secrets):
			lines = append(lines, "value "+name+" changes [hidden]")
		default:
			lines = append(lines, "value "+name+": "+shown(from, had)+" -> "+shown(to, has))
		}
	}
	return atMost(lines)
}

func shown(value string, isSet bool) string {
	if !isSet {
		return "unset"
	}
	return cmp.Or(value, `""`)
}

// secretURL matches one that may be a key by itself, as a webhook's is: it has a query, or a long word in its path.
var secretURL = regexp.MustCompile(`://[^/?]*(\S*\?|/\S*[\w-]{20})`)

// hideSecrets keeps what the objects hold out of errors and logs.
func (d *Deployer) hideSecrets(objects kubeyaml.Objects) {
	if _, sure := objects.Secrets(); len(sure) > 0 {
		d.options.Log.Hide(sure...)
	}
}

// mustHide errs towards hiding: it also holds for whole files, and for a value that is only a part of a secret.
func (d *Deployer) mustHide(value string, secrets []string) bool {
	const longest, shortestPart = 100, 4
	if value == "" || value == "true" || value == "false" {
		return false
	}
	if len(value) > longest || strings.Contains(value, "\n") || secretURL.MatchString(value) || d.options.Log.Redact(value) != value {
		return true
	}
	return slices.ContainsFunc(secrets, func(secret string) bool {
		isPart := len(value) >= shortestPart && strings.Contains(secret, value)
		return isPart || secret == value
	})
}

// flatten returns each scalar under the name that helm's --set gives it.
func flatten(values map[string]any) map[string]string {
	flat := map[string]string{}
	var walk func(name string, value any)
	walk = func(name string, value any) {
		switch v := value.(type) {
		case map[string]any:
			for key, item := range v {
				walk(strings.TrimPrefix(name+"."+key, "."), item)
			}
		case []any:
			for i, item := range v {
				walk(fmt.Sprintf("%s[%d]", name, i), item)
			}
		case string:
			flat[name] = v
		default:
			text, _ := json.Marshal(v)
			flat[name] = string(text)
		}
	}
	walk("", values)
	return flat
}

// differs reports whether an object is not the one that was last applied.
func differs(lastApplied string, o kubeyaml.Node) bool {
	var was map[string]any
	_ = json.Unmarshal([]byte(lastApplied), &was)
	is, _ := o.Value().(map[string]any)
	old := flatten(was)
	wanted := flatten(is)
	for _, flat := range []map[string]string{old, wanted} {
		delete(flat, "metadata.namespace")
	}
	return !maps.Equal(old, wanted)
}

// isPartOf reports whether an object in the cluster has all that is wanted. The server leaves out what is false or empty.
func isPartOf(wanted, live map[string]any) bool {
	have := flatten(live)
	for name, value := range flatten(wanted) {
		isLeftOut := have[name] == "" && slices.Contains([]string{"false", "null", "0"}, value)
		if have[name] != value && !isLeftOut {
			return false
		}
	}
	return true
}
