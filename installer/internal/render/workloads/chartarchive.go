package workloads

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
)

// ChartFiles are a chart's files, by their paths below its directory.
type ChartFiles map[string][]byte

// ReadChart reads a chart from the bundle, from a local archive, or from a directory.
func ReadChart(source catalog.Source, open catalog.Opener) (ChartFiles, error) {
	var archive io.ReadCloser
	var err error
	switch info, _ := os.Stat(source.LocalPath); {
	case source.InBundle():
		archive, err = open(source.File.Path)
	case info != nil && info.IsDir():
		return readChartDirectory(os.DirFS(source.LocalPath))
	default:
		archive, err = os.Open(source.LocalPath)
	}
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	whole, err := catalog.ChartFiles(archive)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	files := ChartFiles{}
	for name, content := range whole {
		_, below, _ := strings.Cut(name, "/")
		files[below] = content
	}
	return files, nil
}

func readChartDirectory(dir fs.FS) (ChartFiles, error) {
	files := ChartFiles{}
	err := fs.WalkDir(dir, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && entry.Name() == ".git" {
			return fs.SkipDir
		} else if err != nil || entry.IsDir() {
			return err
		}
		files[name], err = fs.ReadFile(dir, name)
		return err
	})
	return files, err
}

// ChartVersions are those of a chart, and of the application in it.
type ChartVersions struct {
	Version    string `yaml:"version"`
	AppVersion string `yaml:"appVersion"`
}

func (v ChartVersions) String() string {
	if v.AppVersion == "" || v.AppVersion == v.Version {
		return v.Version
	}
	return v.Version + " (app " + v.AppVersion + ")"
}

// Versions are empty for a chart that helm will refuse.
func (f ChartFiles) Versions() (v ChartVersions) {
	_ = yaml.Unmarshal(f["Chart.yaml"], &v)
	return v
}

// Name is the one in Chart.yaml.
func (f ChartFiles) Name() string {
	var chart struct{ Name string }
	_ = yaml.Unmarshal(f["Chart.yaml"], &chart)
	return chart.Name
}

// Definitions returns the CRDs that helm installs before it renders the chart.
func (f ChartFiles) Definitions() (all kubeyaml.Objects) {
	for name, content := range f {
		if strings.Contains("/"+name, "/crds/") && !strings.Contains(name, "templates/") {
			objects, _ := kubeyaml.Parse(content) // The directory may hold a README.
			all = append(all, objects...)
		}
	}
	return all
}

// Archive returns the chart as helm takes it.
func (f ChartFiles) Archive() []byte {
	var packed bytes.Buffer
	compressed := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressed)
	for _, name := range slices.Sorted(maps.Keys(f)) { // Writing to memory cannot fail.
		_ = archive.WriteHeader(&tar.Header{Name: "chart/" + name, Size: int64(len(f[name])), Mode: 0o644})
		_, _ = archive.Write(f[name])
	}
	_ = errors.Join(archive.Close(), compressed.Close())
	return packed.Bytes()
}
