package registry

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"kkbundle.dev/kkbundle/internal/imageref"
	"kkbundle.dev/kkbundle/registry/internal/client"
	"kkbundle.dev/kkbundle/registry/internal/sources"
)

// Lacks returns those of some names in a registry that it has no image for, or will not show.
func Lacks(ctx context.Context, d Destination, names []string) (lacking []string, _ error) {
	answers, err := askFor(ctx, d, names)
	for i, answer := range answers {
		if answer != nil {
			lacking = append(lacking, names[i])
		}
	}
	return lacking, err
}

// PullCredentials returns those that a push would use, if the registry gives one of the named images to nobody without them.
// With no names, it goes by whether the registry asks for credentials at all.
func PullCredentials(ctx context.Context, d Destination, names []string) (username, password string, _ error) {
	credential := client.Credential{Username: d.Username, Password: d.Password}
	if d.Username == "" {
		credential = sources.StoredCredentials(d.Host(), "", func(string) {})
	}
	if credential.Password == "" {
		return "", "", nil
	}
	if len(names) == 0 {
		names = []string{d.Registry + "/library/kkbundle:none"}
	}
	d.anonymous = true
	answers, err := askFor(ctx, d, names)
	if !slices.ContainsFunc(answers, client.IsDenied) {
		return "", "", err
	}
	return credential.Username, credential.Password, nil
}

// askFor returns the registry's refusal of each image, or nil for one that it has.
func askFor(ctx context.Context, d Destination, names []string) ([]error, error) {
	t, err := connect(ctx, d, func(string) {})
	if err != nil {
		return nil, err
	}
	defer t.Close()
	answers := make([]error, len(names))
	var group errgroup.Group
	group.SetLimit(DefaultParallel)
	for i, name := range names {
		group.Go(func() error {
			ref, err := imageref.Parse(name)
			if err == nil {
				err = t.retry(ctx, func(ctx context.Context) error {
					_, err := t.Manifest(ctx, ref.Repository, cmp.Or(ref.Digest, ref.Tag))
					return err
				})
			}
			if client.IsNotFound(err) || client.IsDenied(err) {
				answers[i] = err
			} else if err != nil {
				return t.explain(err)
			}
			return nil
		})
	}
	err = group.Wait()
	return answers, err
}
