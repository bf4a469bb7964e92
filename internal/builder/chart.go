package builder

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/internal/builder/fetch"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/output"
	"kkbundle.dev/kkbundle/manifest"
)

// chartRequest is a chart to carry. It comes from path, or else url, or else repo.
type chartRequest struct {
	// owner is the addon's name or, for a Manifest's chart, whatever names it in messages.
	owner   string
	isAddon bool

	name, version           string
	repo, url, path, sha256 string

	namespace, valuesFile string
	values                []string
}

func newChartRequest(chart manifest.Chart, resolve func(string) string) chartRequest {
	req := chartRequest{name: chart.Name, version: chart.Version, repo: chart.Repo, valuesFile: chart.ValuesFile, values: chart.Values}
	if !fetch.IsURL(req.valuesFile) {
		req.valuesFile = resolve(req.valuesFile)
	}
	switch {
	case fetch.IsURL(chart.Name):
		req.url = chart.Name
		req.name = ""
	case strings.HasPrefix(chart.Name, ociScheme):
		req.repo, req.name = path.Split(chart.Name)
	case chart.Repo == "":
		req.path = resolve(filepath.Join(chart.Path, chart.Name))
	}
	return req
}

func (b *builder) resolveChart(ctx context.Context, req chartRequest) error {
	it, err := b.locateChart(ctx, req)
	if err != nil {
		return err
	}
	archive, err := b.read(ctx, it, catalog.MaxChartSize)
	if err != nil {
		return err
	}
	chart, err := readChart(archive)
	if err != nil {
		return &problem{kind: "bad chart", detail: it.source.Name + ": " + err.Error(), fix: "name a chart's directory, or an archive made by helm package"}
	}
	name := chart.Name
	version := chart.Version
	if req.name != "" && !strings.HasSuffix(req.name, ".tgz") { // A Cluster finds it by the name that it was listed under.
		name = path.Base(req.name)
	}
	if !req.isAddon {
		req.owner = name
	}
	it.file.Path = catalog.ChartPath(req.owner, name, version)
	it.file.Component = artifact.Chart
	it.file.Name = req.owner
	it.file.Version = version

	values, err := b.chartValues(ctx, req, it.file.Path)
	if err != nil {
		return err
	}
	if err := b.findChartImages(ctx, &it.file, rendering{req: req, chart: chart, values: values}); err != nil {
		return err
	}
	b.add(it)
	return nil
}

// locateChart returns an item whose file has no name yet: that is inside the chart.
func (b *builder) locateChart(ctx context.Context, req chartRequest) (*item, error) {
	if info, err := os.Stat(req.path); err == nil && info.IsDir() {
		helm, err := b.helm()
		if err != nil {
			return nil, err
		}
		archive, err := helm.pack(ctx, req.path)
		if err == nil {
			archive, err = b.repack(archive, req)
		}
		if err != nil {
			return nil, &problem{kind: "bad chart", detail: err.Error(), fix: "correct the chart; helm dependency build fetches what it depends on"}
		}
		return newItem(artifact.File{}, memorySource(req.path, archive), ""), nil
	}
	switch {
	case req.path != "" || req.url != "":
		return b.resolveFile(ctx, request{file: artifact.File{Path: "chart"}, Release: fetch.Release{URL: req.url}, localPath: req.path, sha256: req.sha256})
	case strings.HasPrefix(req.repo, ociScheme):
		return b.locateOCIChart(ctx, req)
	}
	return b.locateRepoChart(ctx, req)
}

// chart is a chart's archive, and what its Chart.yaml says.
type chart struct {
	Name, Version string
	Annotations   map[string]string

	archive []byte
	files   map[string][]byte
}

func readChart(archive []byte) (*chart, error) {
	files, err := catalog.ChartFiles(bytes.NewReader(archive))
	if err != nil {
		return nil, err
	}
	for _, file := range slices.Sorted(maps.Keys(files)) {
		if _, rest, _ := strings.Cut(file, "/"); rest == "Chart.yaml" {
			c := &chart{archive: archive, files: files}
			if err := yaml.Unmarshal(files[file], c); err != nil || c.Name == "" || c.Version == "" {
				return nil, cmp.Or(err, errors.New("its Chart.yaml lacks a name or a version"))
			}
			return c, nil
		}
	}
	return nil, errors.New("it has no Chart.yaml")
}

// repack takes the clock out of what helm packaged, and any values file that lay in the chart's directory.
func (b *builder) repack(archive []byte, req chartRequest) ([]byte, error) {
	files, err := catalog.ChartFiles(bytes.NewReader(archive))
	if err != nil {
		return nil, err
	}
	all := b.addonRequests()
	var packed bytes.Buffer
	deflated := gzip.NewWriter(&packed)
	w := tar.NewWriter(deflated)
	for _, file := range slices.Sorted(maps.Keys(files)) {
		_, inner, _ := strings.Cut(file, "/")
		if slices.ContainsFunc(all, func(other addonRequest) bool {
			r, isChart := other.(chartRequest)
			return isChart && output.Same(r.valuesFile, filepath.Join(req.path, inner))
		}) {
			if inner != "values.yaml" {
				continue
			}
			b.Progress.Printf("warning: chart %s: its valuesFile is the chart's own values.yaml, which is packed; keep passwords in another file", req.owner)
		}
		if err := w.WriteHeader(&tar.Header{Name: file, Mode: 0o644, Size: int64(len(files[file]))}); err != nil {
			return nil, err
		}
		if _, err := w.Write(files[file]); err != nil {
			return nil, err
		}
	}
	err = errors.Join(w.Close(), deflated.Close())
	return packed.Bytes(), err
}
