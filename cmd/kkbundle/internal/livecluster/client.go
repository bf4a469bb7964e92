package livecluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"
)

const (
	requestTimeout = time.Minute
	pageSize       = "200"
	maxResponse    = 64 << 20
)

var errNotFound = errors.New("not found")

type client struct {
	base          *url.URL
	http          *http.Client
	authorization string
}

func newClient(base *url.URL, transport http.RoundTripper) *client {
	return &client{base: base, http: &http.Client{
		Transport:     transport,
		Timeout:       requestTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

func (c *client) get(ctx context.Context, path string, query url.Values, out any) error {
	target := c.base.JoinPath(path)
	target.RawQuery = query.Encode()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return err
	}
	req.Header.Set("Accept", "application/json")
	if c.authorization != "" {
		req.Header.Set("Authorization", c.authorization)
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return fmt.Errorf("cannot reach the API server: %w", err)
	}
	defer resp.Body.Close()
	body := json.NewDecoder(io.LimitReader(resp.Body, maxResponse))
	switch resp.StatusCode {
	case http.StatusOK:
		if err = body.Decode(out); err == nil {
			return nil
		}
	case http.StatusNotFound:
		err = errNotFound
	case http.StatusUnauthorized:
		err = errors.New("the kubeconfig's credentials were refused; have they expired?")
	default:
		var status struct{ Message string }
		_ = body.Decode(&status) // A proxy's answer has no such message.
		err = fmt.Errorf("%s %s", resp.Status, status.Message)
	}
	return fmt.Errorf("reading %s from %s: %w", path, c.base.Host, err)
}

// list visits the objects of a collection, a page at a time.
func list[T any](ctx context.Context, c *client, path string, visit func(T)) error {
	for query := (url.Values{"limit": {pageSize}}); ; {
		var page struct {
			Metadata struct{ Continue string }
			Items    []T
		}
		if err := c.get(ctx, path, query, &page); err != nil {
			return err
		}
		for _, item := range page.Items {
			visit(item)
		}
		if page.Metadata.Continue == "" {
			return nil
		}
		query.Set("continue", page.Metadata.Continue)
	}
}
