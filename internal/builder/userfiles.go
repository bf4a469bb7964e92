package builder

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/internal/builder/fetch"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
	"kkbundle.dev/kkbundle/manifest"
)

// templateExtensions mark a file that need not be valid YAML yet.
var templateExtensions = []string{".tmpl", ".tpl", ".template", ".gotmpl", ".j2"}

// resolveUserFile carries one of the Manifest's files: as an addon's YAML if it is Kubernetes YAML, and otherwise under files/.
func (b *builder) resolveUserFile(ctx context.Context, f manifest.ManifestFile) error {
	asYAML := yamlRequest{owner: catalog.FilesOwner, written: f.Name, path: b.Manifest.Resolve(f.LocalPath), sha256: f.SHA256}
	if info, err := os.Stat(asYAML.path); err == nil && info.IsDir() {
		return b.resolveDirectory(ctx, asYAML)
	}
	plain := artifact.File{Path: artifact.UserFilePath(f.Name), Component: artifact.UserFile, Name: f.Name}
	req := request{file: plain, Release: fetch.Release{URL: f.URL}, localPath: asYAML.path, sha256: f.SHA256, mayBeEmpty: true}
	// The lock knows a download by its path in the bundle, which only its content decides.
	if _, locked := lookup(b.lock, &b.lock.Files, filePin{Name: asYAML.file().Path, URL: fetch.Public(f.URL)}); locked {
		req.file = asYAML.file()
	}
	it, err := b.resolveFile(ctx, req)
	var data []byte
	if err == nil {
		data, err = b.readIfSmall(ctx, it)
	}
	if errors.Is(err, fetch.ErrWebPage) {
		return &problem{kind: "web page", detail: err.Error(), fix: "give the URL of the file itself, not of a page about it; to carry a page, give its sha256"}
	} else if err != nil {
		return err
	}
	if isKubernetesYAML(f.Name, data) {
		it.moveTo(asYAML.file())
		it.keep(data)
		err := b.carryYAML(ctx, asYAML, it, data)
		bad, isBad := errors.AsType[*problem](err)
		if !isBad {
			return err
		}
		if !hasExtension(f.Name, templateExtensions...) {
			bad.fix = "correct the file; to carry it as it is, without its images, give it a name that ends in .tmpl"
			return bad
		}
	}
	if it.moveTo(plain); data == nil && hasExtension(f.Name, ".yaml", ".yml") {
		b.note(artifact.NoteWarning, plain.Path, "it is over %d MiB, so no images were looked for in it; if it is Kubernetes YAML, split it", kubeyaml.MaxSize>>20)
	}
	b.add(it)
	return nil
}

// moveTo gives an item another place in the bundle, and in the lock.
func (it *item) moveTo(place artifact.File) {
	it.file.Path = place.Path
	it.file.Component = place.Component
	it.file.Name = place.Name
	if it.pin != nil {
		it.pin.Name = place.Path
	}
}

// readIfSmall returns an item's content, or nil if that is too large to be parsed as YAML.
func (b *builder) readIfSmall(ctx context.Context, it *item) (data []byte, err error) {
	if it.file.Size > kubeyaml.MaxSize {
		return nil, nil
	}
	err = b.copyItem(ctx, it, func(r io.Reader) (err error) {
		data, err = fetch.ReadAtMost(r, kubeyaml.MaxSize)
		return err
	}, false)
	if errors.Is(err, fetch.ErrTooLarge) { // Its server gave no size.
		return nil, nil
	}
	return data, err
}

// resolveDirectory carries a directory of Kubernetes YAML as one file, and refuses any other.
func (b *builder) resolveDirectory(ctx context.Context, req yamlRequest) error {
	entries, err := os.ReadDir(req.path)
	if err != nil {
		return err
	}
	if data, err := catalog.ReadLocalYAML(req.path); err != nil || !isKubernetesYAML(".yaml", data) {
		return &problem{
			kind: "directory", detail: fmt.Sprintf("%s is a directory, and not one of Kubernetes YAML of up to %d MiB", req.path, kubeyaml.MaxSize>>20),
			fix: "list its files one by one, or pack it with tar and list the archive",
		}
	}
	var left []string
	for _, entry := range entries {
		if entry.IsDir() || !slices.Contains(yamlExtensions, filepath.Ext(entry.Name())) {
			left = append(left, entry.Name())
		}
	}
	if len(left) > 0 {
		b.Progress.Printf("warning: only the YAML and JSON files of the directory %s are carried, and not %s", req.path, strings.Join(left, ", "))
	}
	return b.resolveYAML(ctx, req)
}
