package builder

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"sync"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/internal/fetch"
	"kkbundle.dev/kkbundle/internal/imageref"
	"kkbundle.dev/kkbundle/internal/needs"
	"kkbundle.dev/kkbundle/internal/needs/kubeyaml"
	"kkbundle.dev/kkbundle/manifest"
)

// yamlRequest is Kubernetes YAML to carry as it is written. Its values only serve to find its images.
type yamlRequest struct {
	owner string
	// written is the URL or path as the user's file has it.
	written           string
	url, path, sha256 string
	values            map[string]any
}

var secretObject = regexp.MustCompile(`(?m)^kind: *["']?Secret["']?\s*$`)

// resolveAddons fetches charts and YAML, which are small, because their images must be resolved with the rest.
func (b *builder) resolveAddons(ctx context.Context) {
	charts, documents := b.addonRequests()
	helm := sync.OnceValues(func() (*helm, error) { return b.fetchHelm(ctx) })
	var images []string
	keep := func(subject string, it *item, err error) {
		if err != nil {
			b.fail(subject, err)
			return
		}
		images = append(images, it.file.Images...)
		b.add(it)
	}
	// One at a time: each is parsed in memory, and helm takes more still.
	for _, req := range charts {
		it, err := b.resolveChart(ctx, req, helm)
		keep("chart "+req.owner, it, err)
	}
	for _, req := range documents {
		it, err := b.resolveYAML(ctx, req)
		keep("yaml "+req.owner, it, err)
	}
	b.resolveImages(ctx, images)
}

func (b *builder) addonRequests() (charts []chartRequest, documents []yamlRequest) {
	m := b.Manifest
	for _, chart := range m.Spec.Charts {
		req := newChartRequest(chart.Chart, m.Resolve)
		req.namespace, req.sha256 = chart.Namespace, chart.SHA256
		if chart.URL != "" || chart.LocalPath != "" {
			req.url, req.path = chart.URL, m.Resolve(chart.LocalPath)
		}
		req.owner = path.Base(cmp.Or(req.name, fetch.Public(req.url)))
		charts = append(charts, req)
	}
	for _, file := range m.Spec.Files {
		// Only the last part of a path is recorded: the rest says where the build ran.
		written := cmp.Or(file.Name, file.URL)
		if file.LocalPath != "" {
			written = cmp.Or(file.Name, filepath.Base(file.LocalPath))
		}
		documents = append(documents, yamlRequest{owner: "files", written: written, url: file.URL, path: m.Resolve(file.LocalPath), sha256: file.SHA256})
	}
	if b.Cluster == nil {
		return charts, documents
	}
	for _, addon := range b.Cluster.Spec.Addons {
		if addon.Sources.Chart.Name != "" {
			req := newChartRequest(addon.Sources.Chart, b.Cluster.Resolve)
			req.owner, req.namespace, req.isAddon = addon.Name, addon.Namespace, true
			charts = append(charts, req)
		}
		documents = append(documents, b.addonYAML(addon)...)
	}
	return charts, documents
}

func (b *builder) addonYAML(addon manifest.Addon) []yamlRequest {
	var documents []yamlRequest
	for _, source := range addon.Sources.YAML.Path {
		req := yamlRequest{owner: addon.Name, written: source, url: source, values: addon.Sources.YAML.Values}
		if !fetch.IsURL(source) {
			req.url, req.path = "", b.Cluster.Resolve(source)
		}
		documents = append(documents, req)
	}
	return documents
}

func (b *builder) resolveYAML(ctx context.Context, req yamlRequest) (it *item, err error) {
	file := artifact.File{Path: needs.YAMLPath(req.owner, req.written), Component: artifact.YAML, Name: req.owner}
	var data []byte
	if req.path != "" {
		if data, err = needs.ReadLocalYAML(req.path); err != nil {
			return nil, err
		}
		if sum := fetch.Sum(data); req.sha256 != "" && sum != req.sha256 {
			return nil, fmt.Errorf("%s: %w", req.path, &fetch.MismatchError{What: "SHA-256", Got: sum, Want: req.sha256})
		}
		it = newItem(file, memorySource(req.path, data), "")
	} else {
		if it, err = b.resolveFile(ctx, request{file: file, url: req.url, sha256: req.sha256}); err != nil {
			return nil, err
		}
		if data, err = b.read(ctx, it, kubeyaml.MaxSize); err != nil {
			return nil, err
		}
	}
	name := path.Base(cmp.Or(it.file.Source, req.written))
	if req.path != "" && len(req.values) == 0 && secretObject.Match(data) {
		b.note(artifact.NoteWarning, file.Path, "it holds a Secret, which is packed as written; sources.yaml.values keeps values out of the bundle")
	}
	if data, err = needs.RenderValues(name, data, req.values); err == nil {
		it.file.Images, err = imagesIn(data)
	}
	if err != nil {
		return nil, &problem{kind: "bad YAML", detail: name + ": " + err.Error(), fix: "correct the file, or its values"}
	}
	return it, nil
}

// read returns a small item's content, and keeps it so that it is not fetched again.
func (b *builder) read(ctx context.Context, it *item, limit int64) (data []byte, err error) {
	err = b.pour(ctx, it, func(r io.Reader) (err error) {
		data, err = readAtMost(r, limit)
		return err
	}, false)
	if err == nil {
		it.source, it.remote = memorySource(it.source.Name, data), false
	}
	return data, err
}

// imagesIn returns the full names of the images that Kubernetes YAML runs, sorted.
func imagesIn(data []byte) ([]string, error) {
	found, err := needs.ImagesIn(data)
	if err != nil {
		return nil, err
	}
	for i, written := range found {
		ref, err := imageref.Parse(written)
		if err != nil {
			return nil, err
		}
		found[i] = ref.String()
	}
	slices.Sort(found)
	return slices.Compact(found), nil
}
