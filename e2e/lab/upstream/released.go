package upstream

import (
	"context"
	"fmt"
	"os"
	"strings"
)

// ReleasedCommit is the oldest kkbundle whose clusters and bundles are in use.
const ReleasedCommit = "0097a8fcaef3"

// Released returns the path of that kkbundle. It is built from the history of the checkout that holds the working directory.
func (c *Cache) Released(ctx context.Context) (string, error) {
	const name = "kkbundle-" + ReleasedCommit
	binary := c.Path(name, "kkbundle")
	return binary, c.once(ctx, name, func(ctx context.Context) error {
		source := c.Path(name, "source")
		if err := emptyDir(source); err != nil {
			return err
		}
		defer os.RemoveAll(source)
		archive := c.Path(name, "source", "source.tar")
		checkout, err := output(ctx, "", "git", "rev-parse", "--show-toplevel")
		if err == nil {
			err = run(ctx, strings.TrimSpace(checkout), []string{"git", "archive", "--output", archive, ReleasedCommit})
		}
		if err != nil {
			return fmt.Errorf("this needs a Git checkout that has commit %s; 'git fetch --unshallow' completes a shallow one: %w", ReleasedCommit, err)
		}
		return run(ctx, source,
			[]string{"tar", "-xf", archive},
			[]string{"make", "native", "COMMIT=" + ReleasedCommit, "NATIVE=" + binary})
	})
}
