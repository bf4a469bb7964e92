package client

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"

	"kkbundle.dev/kkbundle/registry/internal/api"
	"kkbundle.dev/kkbundle/registry/internal/document"
)

// WithBytes returns the request with a body.
func (r Request) WithBytes(contentType string, data []byte) Request {
	r.Header = http.Header{"Content-Type": {contentType}}
	r.Body = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
	r.Size = int64(len(data))
	return r
}

// PutManifest stores a manifest or an index under a tag, or under its digest.
func (c *Client) PutManifest(ctx context.Context, repository, identifier string, d *document.Document) error {
	r := Request{Method: http.MethodPut, URL: "/v2/" + repository + "/manifests/" + identifier, Access: Access{Repository: repository, Push: true}}
	resp, err := c.call(ctx, r.WithBytes(d.MediaType, d.Data), http.StatusCreated, http.StatusOK, http.StatusAccepted)
	if err != nil {
		return err
	}
	if got := resp.header.Get("Docker-Content-Digest"); got != "" && got != string(d.Digest) {
		return &PolicyError{c.Host() + " changed the manifest " + string(d.Digest) + " as it stored it"}
	}
	return nil
}

// Upload is one blob on its way into one repository.
type Upload struct {
	Repository, Digest string
	Size               int64
	Open               func() (io.ReadCloser, error)
	// From names a repository that has the blob, from which the registry may take it instead.
	From string
	// AtOnce offers the content with the request that starts the upload, which not every registry accepts.
	AtOnce bool
}

// Outcome is how a blob got into a repository.
type Outcome int

// The outcomes of PutBlob.
const (
	Sent Outcome = iota
	SentAtOnce
	Mounted
)

// PutBlob puts a blob into a repository, in at most two requests.
func (c *Client) PutBlob(ctx context.Context, u Upload) (Outcome, error) {
	access := Access{Repository: u.Repository, Push: true}
	content := Request{Header: http.Header{"Content-Type": {"application/octet-stream"}}, Body: u.Open, Size: u.Size, Access: access}
	start, query, shortcut := Request{Access: access}, "", Sent
	switch {
	case u.From != "":
		start.Access.From = u.From
		query, shortcut = "?"+url.Values{"mount": {u.Digest}, "from": {u.From}}.Encode(), Mounted
	case u.AtOnce:
		start = content
		query, shortcut = "?"+url.Values{"digest": {u.Digest}}.Encode(), SentAtOnce
	}
	start.Method, start.URL = http.MethodPost, "/v2/"+u.Repository+"/blobs/uploads/"+query
	resp, err := c.call(ctx, start, http.StatusAccepted, http.StatusCreated)
	switch {
	case shortcut != Sent && Status(err) != 0 && !IsPassing(err) && Status(err) != http.StatusInsufficientStorage:
		// A registry without the shortcut should go on with 202, but some refuse.
		u.From, u.AtOnce = "", false
		return c.PutBlob(ctx, u)
	case err != nil:
		return Sent, err
	case resp.status == http.StatusCreated && shortcut != Sent:
		return shortcut, nil
	}

	location, err := resp.url.Parse(resp.header.Get("Location"))
	if err != nil || resp.header.Get("Location") == "" {
		return Sent, &PolicyError{c.Host() + " did not say where to upload to"}
	}
	// A registry behind a TLS proxy often names itself with http://, which the proxy does not serve.
	if location.Host == resp.url.Host {
		location.Scheme = resp.url.Scheme
	}
	if location.RawQuery != "" {
		location.RawQuery += "&"
	}
	location.RawQuery += url.Values{"digest": {u.Digest}}.Encode()
	content.Method, content.URL = http.MethodPut, location.String()
	_, err = c.call(ctx, content, http.StatusCreated, http.StatusNoContent, http.StatusOK)
	if IsNotFound(err) {
		// The registry has lost the upload, perhaps in a restart. A new one can succeed.
		return Sent, &NetworkError{Host: c.Host(), Err: err}
	}
	return Sent, err
}

// AddOrigins tells the embedded registry where images came from.
func (c *Client) AddOrigins(ctx context.Context, origins []api.Origin) error {
	data, err := json.Marshal(origins)
	if err != nil {
		return err
	}
	r := Request{Method: http.MethodPost, URL: api.OriginsPath, Login: BasicLogin}
	_, err = c.call(ctx, r.WithBytes("application/json", data), http.StatusNoContent)
	return err
}
