package repo

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
)

// overHTTP is a Downloader that checks nothing, so that tests see this package's own checks.
func overHTTP(ctx context.Context, url, _ string, _ int64, sink func(io.Reader) error) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		return sink(response.Body)
	case http.StatusNotFound:
		return fmt.Errorf("%s: %w", withoutLogin(url), fs.ErrNotExist)
	}
	return fmt.Errorf("%s: %s", withoutLogin(url), response.Status)
}
