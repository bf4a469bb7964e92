package runtimes

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/converge"
	"kkbundle.dev/kkbundle/installer/internal/site"
	"kkbundle.dev/kkbundle/installer/internal/state"
	"kkbundle.dev/kkbundle/manifest"
	"kkbundle.dev/kkbundle/registry"
)

// Both runtimes take their certificates from Docker's folder.
const certsDir = "/etc/docker/certs.d"

// access is how to reach one registry.
type access struct {
	host               string
	username, password string
	ca, cert, key      []byte
	plainHTTP          bool
	skipVerify         bool
}

func (a access) caFile() string   { return certsDir + "/" + a.host + "/ca.crt" }
func (a access) certFile() string { return certsDir + "/" + a.host + "/client.cert" }
func (a access) keyFile() string  { return certsDir + "/" + a.host + "/client.key" }

func accessTo(d registry.Destination) access {
	return access{
		host: d.Host(), username: d.Username, password: d.Password,
		ca: d.CA, cert: d.ClientCert, key: d.ClientKey, plainHTTP: d.PlainHTTP, skipVerify: d.SkipTLSVerify,
	}
}

// hostOf returns the host and port of a registry that may be written with a scheme or a path.
func hostOf(name string) string {
	if _, rest, ok := strings.Cut(name, "://"); ok {
		name = rest
	}
	name, _, _ = strings.Cut(name, "/")
	return name
}

// accesses returns, by host, the cluster's own registry and every other that the Cluster file says how to reach.
func (r runtime) accesses() (map[string]access, error) {
	all := map[string]access{}
	own := accessTo(r.Registry.Destination)
	for _, name := range slices.Sorted(maps.Keys(r.Spec.Registry.Auths)) {
		if hostOf(name) == own.host {
			continue
		}
		d, err := registry.DestinationFor(r.Cluster, name)
		if err != nil {
			return nil, err
		}
		all[hostOf(name)] = accessTo(d)
	}
	if r.Registry.Kind == site.Embedded {
		// Pulling needs no login there, and the credential for pushing stays off the nodes.
		own.username, own.password = "", ""
		all[r.hubMirror()] = access{host: r.hubMirror(), ca: own.ca}
	}
	given := slices.ContainsFunc(slices.Collect(maps.Values(r.Spec.Registry.Auths)), func(a manifest.Auth) bool { return a.Password == own.password })
	if r.Registry.Kind == site.Harbor && !given { // Its projects are public, and the generated password is its administrator's.
		own.username, own.password = "", ""
	}
	all[own.host] = own
	return all, nil
}

// hubMirror is the address at which the embedded registry stands in for Docker Hub.
func (r runtime) hubMirror() string {
	if _, port := r.Registry.HostPort(); port != "443" {
		return registry.HubMirrorName + ":" + port
	}
	return registry.HubMirrorName
}

// certificateFiles returns the files of these registries' certificates. Neither runtime needs a restart for them.
func certificateFiles(all map[string]access) []converge.File {
	var files []converge.File
	for _, a := range slices.SortedFunc(maps.Values(all), func(a, b access) int { return cmp.Compare(a.host, b.host) }) {
		if len(a.ca) > 0 {
			files = append(files, converge.File{Path: a.caFile(), Content: a.ca})
		}
		if len(a.cert) > 0 {
			files = append(files, converge.File{Path: a.certFile(), Content: a.cert}, converge.File{Path: a.keyFile(), Content: a.key, Mode: 0o600})
		}
	}
	return files
}

// Trust returns the observer of the registries' certificates alone, for hosts that get no runtime yet.
func Trust(s *site.Site) site.Observer {
	return site.Converge(func(context.Context, *site.Host) (converge.Set, error) {
		accesses, err := runtime{s}.accesses()
		return converge.Set{Part: state.PartRuntime, Files: certificateFiles(accesses)}, err
	})
}

// withScheme returns a mirror as a URL.
func withScheme(mirror string) string {
	if mirror = strings.TrimSuffix(mirror, "/"); strings.Contains(mirror, "://") {
		return mirror
	}
	return "https://" + mirror
}
