package builder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"sync"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/internal/builder/fetch"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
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

func (req yamlRequest) file() artifact.File {
	return artifact.File{Path: catalog.YAMLPath(req.owner, req.written), Component: artifact.YAML, Name: req.owner}
}

var secretObject = regexp.MustCompile(`(?m)^kind: *["']?Secret["']?\s*$`)

// An addonRequest is a chartRequest, a yamlRequest or a manifest.ManifestFile.
type addonRequest any

// resolveAddons fetches network plugins, charts and YAML, which are small, because their images must be resolved with the rest.
func (b *builder) resolveAddons(ctx context.Context) {
	b.helm = sync.OnceValues(func() (*helm, error) { return b.fetchHelm(ctx) })
	for _, network := range b.additions.Networks {
		if err := b.resolveNetwork(ctx, network); err != nil {
			b.fail("network "+network.Name+" "+network.Version, err)
		}
	}
	// One at a time: each is parsed in memory, helm takes more still, and a chart may look for the APIs of those before it.
	for _, req := range b.addonRequests() {
		switch req := req.(type) {
		case chartRequest:
			if err := b.resolveChart(ctx, req); err != nil {
				b.fail("chart "+req.owner, err)
			}
		case manifest.ManifestFile:
			if err := b.resolveUserFile(ctx, req); err != nil {
				b.fail("file "+req.Name, err)
			}
		case yamlRequest:
			if err := b.resolveYAML(ctx, req); err != nil {
				b.fail("yaml "+req.owner, err)
			}
		}
	}
}

func (b *builder) resolveNetwork(ctx context.Context, network catalog.NetworkFile) error {
	file := artifact.File{Path: cmp.Or(network.Path, "network"), Component: artifact.Network, Name: network.Name, Version: network.Version}
	req := request{file: file, Release: fetch.LocateNetwork(network.Name, network.Version, network.Download, b.Zone), localPath: network.LocalPath, sha256: network.SHA256}
	it, err := b.resolveFile(ctx, req)
	if err != nil {
		return err
	}
	if !network.IsChart { // A chart's images are those that kkbundle sets in its values.
		data, err := b.read(ctx, it, kubeyaml.MaxSize)
		if err != nil {
			return err
		}
		objects, err := kubeyaml.Parse(data)
		if err != nil {
			return &problem{kind: "bad YAML", detail: it.source.Name + ": " + err.Error(), fix: "correct the file, or its values"}
		}
		b.apis = append(b.apis, objects.APIs()...)
		it.file.Images = objects.Images()
		others := slices.DeleteFunc(objects.Mentions(), func(m kubeyaml.Mention) bool { return slices.Contains(it.file.Images, m.Image) })
		if err := b.carryMentions(ctx, &artifact.File{Name: network.Name}, others, nil); err != nil {
			return err
		}
		references := b.additions.PluginImages(network, it.file.Images)
		for _, reference := range references {
			if !slices.Contains(b.listedImages(), reference) {
				b.note(artifact.NoteAdded, reference, "for network.plugin %s", network.Name)
			}
		}
		b.resolveImages(ctx, references)
	}
	if network.Path != "" {
		if !b.Manifest.Has("spec.components." + network.Name) {
			b.note(artifact.NoteAdded, label(file), "to deploy that plugin")
		}
		b.add(it)
	}
	return nil
}

// addonRequests returns the Manifest's files and charts, and then the Cluster's addons in the order of their install.
func (b *builder) addonRequests() (requests []addonRequest) {
	m := b.Manifest
	for _, file := range m.Spec.Files {
		requests = append(requests, file)
	}
	for _, chart := range m.Spec.Charts {
		req := newChartRequest(chart.Chart, m.Resolve)
		req.namespace = chart.Namespace
		req.sha256 = chart.SHA256
		if chart.URL != "" || chart.LocalPath != "" {
			req.url = chart.URL
			req.path = m.Resolve(chart.LocalPath)
		}
		req.owner = path.Base(cmp.Or(req.name, fetch.Public(req.url)))
		requests = append(requests, req)
	}
	if b.Cluster == nil {
		return requests
	}
	for _, addon := range b.Cluster.Spec.Addons {
		if addon.Sources.Chart.Name != "" {
			req := newChartRequest(addon.Sources.Chart, b.Cluster.Resolve)
			req.owner = addon.Name
			req.namespace = addon.Namespace
			req.isAddon = true
			requests = append(requests, req)
		}
		requests = append(requests, b.addonYAML(addon)...)
	}
	return requests
}

func (b *builder) addonYAML(addon manifest.Addon) []addonRequest {
	var documents []addonRequest
	for _, source := range addon.Sources.YAML.Path {
		req := yamlRequest{owner: addon.Name, written: source, url: source, values: addon.Sources.YAML.Values}
		if !fetch.IsURL(source) {
			req.url = ""
			req.path = b.Cluster.Resolve(source)
		}
		documents = append(documents, req)
	}
	return documents
}

func (b *builder) resolveYAML(ctx context.Context, req yamlRequest) (err error) {
	file := req.file()
	var it *item
	var data []byte
	if req.path != "" {
		data, err = catalog.ReadLocalYAML(req.path)
		if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
			return err
		} else if err != nil {
			return &problem{kind: "unusable YAML", detail: err.Error(), fix: "name YAML files, or directories of them, and split what is over the limit"}
		}
		if sum := fetch.Sum(data); req.sha256 != "" && sum != req.sha256 {
			return fmt.Errorf("%s: %w", req.path, &fetch.MismatchError{What: "SHA-256", Got: sum, Want: req.sha256})
		}
		it = newItem(file, memorySource(req.path, data), "")
	} else {
		if it, err = b.resolveFile(ctx, request{file: file, Release: fetch.Release{URL: req.url}, sha256: req.sha256}); err != nil {
			return err
		}
		if data, err = b.read(ctx, it, kubeyaml.MaxSize); err != nil {
			return err
		}
	}
	return b.carryYAML(ctx, req, it, data)
}

// carryYAML adds an item, whose content is data, and the images that it names.
func (b *builder) carryYAML(ctx context.Context, req yamlRequest, it *item, data []byte) (err error) {
	name := path.Base(cmp.Or(it.file.Source, req.written))
	if req.path != "" && len(req.values) == 0 && secretObject.Match(data) {
		b.note(artifact.NoteWarning, it.file.Path, "it holds a Secret, which is packed as written; sources.yaml.values keeps values out of the bundle")
	}
	var objects kubeyaml.Objects
	if data, err = catalog.RenderValues(name, data, req.values); err == nil {
		objects, err = kubeyaml.Parse(data)
	}
	if err == nil {
		b.apis = append(b.apis, objects.APIs()...)
		err = b.carryMentions(ctx, &it.file, objects.Mentions(), nil)
	}
	if err != nil {
		return &problem{kind: "bad YAML", detail: name + ": " + err.Error(), fix: "correct the file, or its values"}
	}
	b.add(it)
	return nil
}

// read returns a small item's content, and keeps it so that it is not fetched again.
func (b *builder) read(ctx context.Context, it *item, limit int64) (data []byte, err error) {
	err = b.copyItem(ctx, it, func(r io.Reader) (err error) {
		data, err = fetch.ReadAtMost(r, limit)
		return err
	}, false)
	if err == nil {
		it.keep(data)
	}
	return data, explainSize(err)
}

// keep makes an item's content, which has been read, its source.
func (it *item) keep(data []byte) {
	it.source = memorySource(it.source.Name, data)
	it.remote = false
}

// explainSize keeps a size limit from being taken for a fault of the network.
func explainSize(err error) error {
	if !errors.Is(err, fetch.ErrTooLarge) {
		return err
	}
	return &problem{kind: "too large", detail: err.Error(), fix: "check that it is the right file; split YAML, and carry large data under the Manifest's files"}
}
