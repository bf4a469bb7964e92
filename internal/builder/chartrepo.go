package builder

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"

	"github.com/Masterminds/semver/v3"
	"go.yaml.in/yaml/v4"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/internal/builder/fetch"
	"kkbundle.dev/kkbundle/internal/catalog"
)

const (
	ociScheme      = "oci://"
	chartLayerType = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"
	// maxChartEntry bounds what a repository's index says of one release, and maxChartIndex all of it.
	maxChartEntry = 4 << 20
	maxChartIndex = 512 << 20
)

func (b *builder) locateOCIChart(ctx context.Context, req chartRequest) (*item, error) {
	if _, err := semver.StrictNewVersion(strings.TrimPrefix(req.version, "v")); err != nil {
		return nil, &problem{kind: "no version", detail: "a chart from an OCI registry needs an exact version", fix: "give the chart's version, such as 1.2.3"}
	}
	repository := strings.TrimSuffix(strings.TrimPrefix(req.repo, ociScheme), "/") + "/" + req.name
	// A tag cannot hold the "+" of a version, so helm writes "_":
	// https://github.com/helm/helm/blob/034385e5400f750f2ef0fdef089834445bd0c824/pkg/registry/reference.go
	reference := repository + ":" + strings.ReplaceAll(req.version, "+", "_")
	image, err := b.resolveImage(ctx, reference, nil)
	if err != nil {
		return nil, err
	}
	for _, layer := range image.Blobs {
		if layer.MediaType != chartLayerType {
			continue
		}
		if req.sha256 != "" && req.sha256 != layer.Digest.Encoded() {
			return nil, fmt.Errorf("%s: %w", reference, &fetch.MismatchError{What: "SHA-256", Got: layer.Digest.Encoded(), Want: req.sha256})
		}
		return b.layerItem(artifact.File{Source: ociScheme + reference}, image, layer), nil
	}
	return nil, &problem{kind: "bad chart", detail: reference + " is not a chart", fix: "check the chart's repo and name"}
}

func (b *builder) locateRepoChart(ctx context.Context, req chartRequest) (*item, error) {
	index, err := url.Parse(req.repo)
	if err != nil {
		return nil, errors.New("its repo is not a valid URL")
	}
	index = index.JoinPath("index.yaml")
	pin := chartPin{Repo: fetch.Public(req.repo), Name: req.name, Wanted: req.version}
	if locked, ok := lookup(b.lock, &b.lock.Charts, pin); ok {
		pin = locked
	} else {
		release, err := b.findChart(ctx, index.String(), req)
		if err != nil {
			return nil, err
		}
		pin.Version = release.Version
		pin.URL = release.URLs[0]
		if sum := strings.TrimPrefix(release.Digest, "sha256:"); fetch.IsSHA256(sum) {
			pin.SHA256 = sum
		}
	}
	location, err := index.Parse(pin.URL)
	if err != nil {
		return nil, fmt.Errorf("%s gives it a malformed URL", fetch.Public(index.String()))
	}
	pin.URL = fetch.Public(location.String())
	replace(b.lock, &b.lock.Charts, pin)
	if location.Scheme+"://" == ociScheme { // Some repositories keep only their index, and the charts in a registry.
		repository, _, _ := strings.Cut(location.Path, ":")
		at := strings.LastIndexByte(repository, '/') + 1
		req.repo = ociScheme + location.Host + repository[:at]
		req.name = repository[at:]
		req.version = pin.Version
		return b.locateOCIChart(ctx, req)
	}
	if location.Host == index.Host && location.Scheme == index.Scheme {
		location.User = index.User
		location.RawQuery = cmp.Or(location.RawQuery, index.RawQuery)
	}
	return b.fetchListedChart(ctx, request{file: artifact.File{Path: "chart"}, Release: fetch.Release{URL: location.String()}, sha256: req.sha256, published: pin.SHA256})
}

// fetchListedChart does without the index's digest if that does not fit. helm never checks it, so repositories let it go stale:
// https://github.com/helm/helm/blob/v3.19.0/pkg/downloader/chart_downloader.go
func (b *builder) fetchListedChart(ctx context.Context, req request) (*item, error) {
	it, err := b.resolveFile(ctx, req)
	if err != nil {
		return nil, err
	}
	_, err = b.read(ctx, it, catalog.MaxChartSize)
	if _, mismatch := errors.AsType[*fetch.MismatchError](err); mismatch && req.sha256 == "" && req.published != "" && !it.locked {
		b.Progress.Printf("warning: %s does not have the digest that its repository's index gives; the chart's sha256 in the Manifest would check it", it.file.Source)
		req.published = ""
		return b.resolveFile(ctx, req)
	}
	return it, err
}

type chartRelease struct {
	Version string   `json:"version" yaml:"version"`
	URLs    []string `json:"urls"    yaml:"urls"`
	Digest  string   `json:"digest"  yaml:"digest"`
}

func (b *builder) findChart(ctx context.Context, indexURL string, req chartRequest) (chartRelease, error) {
	var releases []chartRelease
	_, err := b.uncached.Copy(ctx, b.client.Source(indexURL), func(r io.Reader) (err error) {
		limited := &io.LimitedReader{R: r, N: maxChartIndex}
		if releases, err = readChartIndex(limited, req.name); limited.N == 0 {
			err = fmt.Errorf("%w of %d MiB", fetch.ErrTooLarge, maxChartIndex>>20)
		}
		if err != nil { // If the transfer was at fault, the store reports that instead.
			return &problem{kind: "bad index", detail: fetch.Public(indexURL) + ": " + err.Error(), fix: "check the chart's repo, or give the url of its archive"}
		}
		return nil
	})
	if err != nil {
		return chartRelease{}, err
	}
	if release, ok := chooseRelease(releases, req.version); ok {
		return release, nil
	}
	lack := "no chart " + req.name
	if len(releases) > 0 {
		lack = fmt.Sprintf("no version %s of %s; the first it lists is %s", cmp.Or(req.version, "that is stable"), req.name, releases[0].Version)
	}
	return chartRelease{}, &problem{kind: "not found", detail: fetch.Public(req.repo) + " has " + lack, fix: "check the chart's name and version"}
}

// chooseRelease follows helm: the exact version, else the highest in the range, which by default is all stable ones.
func chooseRelease(releases []chartRelease, wanted string) (best chartRelease, ok bool) {
	constraint, _ := semver.NewConstraint(cmp.Or(wanted, "*"))
	var highest *semver.Version
	for _, release := range releases {
		if len(release.URLs) == 0 {
			continue
		}
		if wanted != "" && release.Version == wanted {
			return release, true
		}
		version, err := semver.NewVersion(release.Version)
		isBest := err == nil && (highest == nil || version.GreaterThan(highest))
		if isBest && constraint != nil && constraint.Check(version) {
			best = release
			highest = version
		}
	}
	return best, highest != nil
}

// readChartIndex returns one chart's releases. Large repositories have indexes of tens of megabytes,
// which would take gigabytes as a YAML tree, so only that chart's lines are parsed, a release at a time.
func readChartIndex(r io.Reader, name string) ([]chartRelease, error) {
	buffered := bufio.NewReader(r)
	if start, _ := buffered.Peek(64); bytes.HasPrefix(bytes.TrimSpace(start), []byte("{")) {
		var index struct{ Entries map[string][]chartRelease }
		data, err := fetch.ReadAtMost(buffered, catalog.MaxChartSize)
		if err == nil {
			err = json.Unmarshal(data, &index)
		}
		return index.Entries[name], err
	}
	var releases []chartRelease
	var entry []byte
	flush := func() error {
		var one []chartRelease
		err := yaml.Unmarshal(entry, &one)
		releases = append(releases, one...)
		entry = entry[:0]
		return err
	}
	inEntries := false
	inChart := false
	chartIndent := 0
	itemIndent := 0
	lines := bufio.NewScanner(buffered)
	lines.Buffer(nil, maxChartEntry)
	for lines.Scan() {
		line := lines.Bytes()
		text := bytes.TrimLeft(line, " ")
		indent := len(line) - len(text)
		isItem := bytes.HasPrefix(text, []byte("-"))
		startsChart := chartIndent == 0 || indent == chartIndent && !isItem
		startsRelease := isItem && (itemIndent == 0 || indent == itemIndent)
		switch {
		case len(text) == 0 || text[0] == '#':
		case indent == 0:
			inEntries = bytes.HasPrefix(text, []byte("entries:"))
			inChart = false
		case inEntries && startsChart:
			key, rest, _ := bytes.Cut(text, []byte(":"))
			inChart = string(bytes.Trim(key, `"'`)) == name
			chartIndent = indent
			line = rest
		case inChart && startsRelease:
			if err := flush(); err != nil {
				return nil, err
			}
			itemIndent = indent
		}
		if inChart {
			if entry = append(append(entry, line...), '\n'); len(entry) > maxChartEntry {
				return nil, fmt.Errorf("an entry for %s is larger than the limit of %d MiB", name, maxChartEntry>>20)
			}
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return nil, fmt.Errorf("a line is longer than the limit of %d MiB", maxChartEntry>>20)
	}
	err := cmp.Or(lines.Err(), flush())
	return releases, err
}
