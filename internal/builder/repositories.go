package builder

import (
	"context"
)

type repositoryPin struct {
	Name string `json:"name"`
}

func (b *builder) resolveRepositories(context.Context) {
	for _, system := range b.Manifest.Spec.OperatingSystems {
		if system.BuildsRepository() {
			b.fail(label(repositoryFile(system)), &problem{kind: "unsupported", detail: "it has no ISO", fix: "give repository.iso.url or localPath"})
		}
	}
}
