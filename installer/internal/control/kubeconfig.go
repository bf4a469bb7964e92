package control

import (
	"context"
	"fmt"
	"net"
	"strconv"

	"kkbundle.dev/kkbundle/installer/internal/converge"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/kubeapi"
	"kkbundle.dev/kkbundle/installer/internal/site"
	"kkbundle.dev/kkbundle/installer/internal/state"
)

// userKubeconfigs returns where root and the SSH user of a control plane have their kubeconfigs.
func userKubeconfigs(h *site.Host) []converge.File {
	files := []converge.File{{Path: "/root/.kube/config", Mode: 0o600}}
	if login := h.Facts.Login; login != nil {
		files = append(files, converge.File{Path: login.Home + "/.kube/config", Mode: 0o600, Owner: &converge.Owner{UID: login.UID, GID: login.GID}})
	}
	return files
}

// KubeconfigCopies returns the paths of the copies of admin.conf on a control plane.
func KubeconfigCopies(h *site.Host) (paths []string) {
	for _, file := range userKubeconfigs(h) {
		paths = append(paths, file.Path)
	}
	return paths
}

// Kubeconfigs observes that kubectl works for root and the SSH user on a control plane.
// A file that has the cluster's current credentials is theirs to edit.
func (c *Cluster) Kubeconfigs(ctx context.Context, h *site.Host) (work engine.Work, _ error) {
	for _, file := range userKubeconfigs(h) {
		have, err := converge.Read(ctx, h.Conn, kubeapi.AdminConf, file.Path)
		if err != nil {
			return nil, err
		}
		if sameCredentials(have[kubeapi.AdminConf], have[file.Path]) {
			continue
		}
		what := "write " + file.Path
		if have[file.Path] != nil {
			what = "update " + file.Path + ": the cluster's credentials"
			if !h.Facts.State.Owns(file.Path) {
				what += " (the old file is kept in " + state.OnHost.Backups() + ")"
			}
		}
		work.Add(what, func(ctx context.Context) error {
			have, err := converge.Read(ctx, h.Conn, kubeapi.AdminConf)
			if err != nil {
				return err
			}
			file.Content = have[kubeapi.AdminConf]
			return converge.Apply(ctx, h.Conn, converge.Set{Part: state.PartKubernetes, Files: []converge.File{file}})
		})
	}
	return work, nil
}

// OperatorKubeconfig returns the administrator's kubeconfig with a server that the operator's machine can reach.
func OperatorKubeconfig(ctx context.Context, s *site.Site) ([]byte, error) {
	have, err := converge.Read(ctx, s.Lead.Conn, kubeapi.AdminConf)
	if err != nil {
		return nil, err
	}
	server := net.JoinHostPort(s.Lead.IP().String(), strconv.Itoa(kubeapi.Port))
	if shared, ok := s.SharedAddress(); ok && s.Lead.Spec.Address == s.Lead.IP().String() {
		server = net.JoinHostPort(shared.String(), strconv.Itoa(s.Spec.ControlPlaneEndpoint.Port))
	} else if _, err := net.DefaultResolver.LookupHost(ctx, s.Lead.Spec.Address); err == nil { // Otherwise it is an alias that only SSH knows.
		server = net.JoinHostPort(s.Lead.Spec.Address, strconv.Itoa(kubeapi.Port))
	}
	if !serverLine.Match(have[kubeapi.AdminConf]) {
		return nil, fmt.Errorf("%s: %s names no server", s.Lead.Name, kubeapi.AdminConf)
	}
	return serverLine.ReplaceAll(have[kubeapi.AdminConf], []byte("${1}https://"+server)), nil
}
