package workloads

import (
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
)

// Hook is one of a release's hooks, as helm stores it: https://github.com/helm/helm/blob/v3.19.0/pkg/release/hook.go
type Hook struct {
	// Path is its template's, and starts with the chart's name.
	Path, Manifest string
	Events         []string
	LastRun        struct{ Phase string } `json:"last_run"`
}

// HookObjects returns the objects of hooks. Tests are left out: nothing here runs them, and a bundle lacks their images.
func HookObjects(hooks ...Hook) (all kubeyaml.Objects) {
	for _, h := range hooks {
		if !slices.Equal(h.Events, []string{"test"}) {
			objects, _ := kubeyaml.Parse([]byte(h.Manifest)) // helm has read it.
			all = append(all, objects.Flat()...)
		}
	}
	return all
}

// hookWrapper is a template that renders another, and gives the pods in it their images' new names and a pull secret.
const hookWrapper = `{{- $names := fromJson %q }}
{{- $secret := %q }}
{{- range regexSplit "(?m)^---" (include (print .Template.BasePath %q) .) -1 }}
---
  {{- $object := fromYaml . }}
  {{- $pod := dict }}
  {{- with $object.spec }}{{ $pod = . }}{{ end }}
  {{- with $pod.template }}{{ if kindIs "map" . }}{{ $pod = default dict .spec }}{{ end }}{{ end }}
  {{- if $pod.containers }}
    {{- range concat $pod.containers (default list $pod.initContainers) }}
      {{- $_ := set . "image" (default .image (get $names .image)) }}
    {{- end }}
    {{- if $secret }}
      {{- $_ := set $pod "imagePullSecrets" (append (default list $pod.imagePullSecrets) (dict "name" $secret) | uniq) }}
    {{- end }}
{{ toYaml $object }}
  {{- else }}
{{ . }}
  {{- end }}
{{- end }}
`

// WithHooks returns a chart whose hooks come out as if they had passed through Rewrite, or the chart itself if they do already.
// helm 3 does not show hooks to a post-renderer: https://github.com/helm/helm/issues/7891
func (r Retarget) WithHooks(files ChartFiles, hooks []Hook) (ChartFiles, error) {
	names := map[string]string{}
	var templates []string
	for _, h := range hooks {
		for _, image := range HookObjects(h).Images() {
			target, err := r.Target(image)
			if err != nil {
				return nil, err
			}
			if target != image || r.PullSecret != "" {
				names[image] = target
				templates = append(templates, h.Path)
			}
		}
	}
	encoded, _ := json.Marshal(names)
	wrapped := maps.Clone(files)
	for _, template := range templates {
		name, found := files.templateAt(template)
		if !found {
			return nil, fmt.Errorf("the hook %s is in a packed subchart, where helm 3 cannot rename its images: build the bundle with -f, which unpacks it", template)
		}
		partial := path.Join(path.Dir(name), "_kkbundle-"+path.Base(name)) // helm renders no file that starts with _ by itself.
		_, below, _ := strings.Cut("/"+partial, "/templates/")
		wrapped[partial] = files[name]
		wrapped[name] = fmt.Appendf(nil, hookWrapper, encoded, r.PullSecret, "/"+below)
	}
	return wrapped, nil
}

// templateAt returns the file that helm means by a template's path, in which a subchart goes by its alias if it has one.
func (f ChartFiles) templateAt(template string) (name string, found bool) {
	_, rest, _ := strings.Cut(template, "/")
	for strings.HasPrefix(rest, "charts/") {
		var subchart string
		subchart, rest, _ = strings.Cut(strings.TrimPrefix(rest, "charts/"), "/")
		var parent struct {
			Dependencies []struct{ Name, Alias string }
		}
		_ = yaml.Unmarshal(slices.Concat(f[name+"Chart.yaml"], []byte("\n"), f[name+"requirements.yaml"]), &parent)
		for _, dependency := range parent.Dependencies {
			if dependency.Alias == subchart {
				subchart = dependency.Name
			}
		}
		name = f.subchartDirectory(name, subchart)
	}
	_, found = f[name+rest]
	return name + rest, found
}

// subchartDirectory goes by the name in Chart.yaml, as helm does.
func (f ChartFiles) subchartDirectory(parent, subchart string) string {
	for name, content := range f {
		isChart, _ := path.Match(parent+"charts/*/Chart.yaml", name)
		if isChart && (ChartFiles{"Chart.yaml": content}).Name() == subchart {
			return path.Dir(name) + "/"
		}
	}
	return parent + "charts/" + subchart + "/"
}
