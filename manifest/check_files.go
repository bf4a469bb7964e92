package manifest

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"kkbundle.dev/kkbundle/manifest/internal/rule"
)

// maxFileName leaves room, within the 255 bytes that file systems allow, for the marks of a temporary file.
const maxFileName = 200

// fileName accepts the name of one of the Manifest's files, which becomes one element of a path.
func fileName(text string) (string, error) {
	name, err := rule.Line(text)
	switch {
	case err != nil:
		return "", err
	case name == "" || name == "." || name == ".." || strings.ContainsAny(name, `/\`) || !utf8.ValidString(name):
		return "", fmt.Errorf(`%s cannot be a file's name in the bundle; give a name with no directory, such as model.bin`, quote(text))
	case len(name) > maxFileName:
		return "", fmt.Errorf("a file's name has at most %d bytes; give a shorter one", maxFileName)
	}
	return name, nil
}

// Permissions returns the file's mode as a number.
func (f HostFile) Permissions() fs.FileMode {
	mode, _ := strconv.ParseUint(f.Mode, 8, 32) // The loader has checked it.
	return fs.FileMode(mode)
}

var octalMode = regexp.MustCompile(`^(?:0[oO]|0)?0?([0-7]{3})$`)

// fileMode reads a mode as chmod does, in octal however it is written.
func fileMode(text string) (string, error) {
	match := octalMode.FindStringSubmatch(text)
	if match == nil {
		return "", fmt.Errorf("%s is not a mode such as 0644 or 0755: three octal digits, with no setuid, setgid or sticky bit", quote(text))
	}
	mode := HostFile{Mode: match[1]}.Permissions()
	owner := mode >> 6
	others := (mode>>3 | mode) & 0o7
	if owner&0o4 == 0 || others&^owner != 0 { // Such as 420, which is how Kubernetes prints 0644.
		return "", fmt.Errorf("%s is read in octal, as %s, which leaves its owner out; write a mode such as 0644 or 0755", quote(text), mode)
	}
	return "0" + match[1], nil
}

// Patterns of the paths at and below which no file may be placed.
var (
	systemPaths = strings.Fields(`/dev /proc /sys /etc/passwd /etc/shadow /etc/group /etc/sudoers`)
	// managedPaths would be written by two steps in turn, on every run.
	managedPaths = strings.Fields(`
		/var/lib/kkbundle /etc/kkbundle /etc/kubekey /etc/*/*kkbundle* /etc/*/*/*kkbundle* /etc/systemd/system/*/kkbundle*
		/etc/hosts /etc/hostname /etc/fstab /etc/sysctl.conf /etc/ufw/sysctl.conf /etc/localtime /etc/timezone /etc/chrony.conf /etc/chrony/chrony.conf
		/usr/local/bin/kkbundle* /usr/local/bin/kubeadm /usr/local/bin/kubelet /usr/local/bin/kubectl /usr/local/bin/kube-scripts
		/usr/local/bin/helm /usr/local/bin/calicoctl /usr/local/bin/etcd /usr/local/bin/etcd[cu]tl /usr/local/sbin/runc
		/usr/bin/containerd /usr/bin/containerd-shim /usr/bin/containerd-shim-runc-* /usr/bin/ctr /usr/bin/crictl /usr/bin/runc
		/usr/bin/docker /usr/bin/dockerd /usr/bin/docker-init /usr/bin/docker-proxy /usr/bin/cri-dockerd
		/etc/containerd/config.toml /etc/containerd/certs.d /etc/docker/daemon.json /etc/crictl.yaml
		/etc/etcd.env /etc/ssl/etcd/ssl /etc/ssl/registry/ssl /opt/harbor /root/.kube/config
		/etc/kubernetes/*.conf /etc/kubernetes/kubeadm-config.yaml /etc/kubernetes/addons /etc/kubernetes/manifests /etc/kubernetes/audit/audit-*.yaml
		/etc/kubernetes/pki/ca.* /etc/kubernetes/pki/sa.* /etc/kubernetes/pki/apiserver* /etc/kubernetes/pki/front-proxy-*
		/etc/kubernetes/pki/etcd /etc/kubernetes/pki/secrets-encryption.yaml
		/var/lib/kubelet/config.yaml /var/lib/kubelet/kubeadm-flags.env /var/lib/kubelet/pki /var/lib/kubelet/pods
		/etc/systemd/system/kubelet.service /etc/systemd/system/kubelet.service.d/05-swap.conf /etc/systemd/system/kubelet.service.d/10-kubeadm.conf
		/etc/systemd/system/containerd.service /etc/systemd/system/docker.service /etc/systemd/system/cri-docker.service
		/etc/systemd/system/etcd.service /etc/systemd/system/registry.service /etc/systemd/system/harbor.service
		/etc/systemd/system/backup-etcd.* /etc/systemd/system/k8s-certs-renew.* /etc/systemd/system/swap.target`)
)

// isWithin reports whether a path, or a directory above it, matches a pattern.
func isWithin(name, pattern string) bool {
	for ; name != "/"; name = path.Dir(name) {
		if matches, _ := path.Match(pattern, name); matches {
			return true
		}
	}
	return false
}

// hostPath checks where a file is to be placed.
func hostPath(c *Cluster, text string) (string, error) {
	if !path.IsAbs(text) || slices.Contains(strings.Split(text, "/"), "..") {
		return "", fmt.Errorf(`%s must be an absolute path on the hosts, with no ".."`, quote(text))
	}
	name := path.Clean(text)
	if len(path.Base(name)) > maxFileName {
		return "", fmt.Errorf("its last part has more than %d bytes; give a shorter one", maxFileName)
	}
	data := c.Spec.Registry
	dataDirs := []string{c.Spec.Etcd.DataDir, data.ContainerdDataDir, data.DockerDataDir, data.RegistryDataDir}
	within := func(pattern string) bool { return isWithin(name, pattern) }
	holds := func(pattern string) bool { return strings.HasPrefix(pattern, name+"/") }
	switch {
	case slices.ContainsFunc(systemPaths, within):
		return "", fmt.Errorf("%s belongs to the operating system; choose another path", quote(name))
	case slices.ContainsFunc(managedPaths, within):
		return "", fmt.Errorf("%s is written by kkbundle or Kubernetes; choose another path", quote(name))
	case slices.ContainsFunc(dataDirs, within):
		return "", fmt.Errorf("%s is in the data directory of etcd, the runtime or the registry; choose another path", quote(name))
	case slices.ContainsFunc(slices.Concat(managedPaths, dataDirs), holds):
		return "", errors.New(quote(name) + ` is a directory; end it with "/" to place the file in it`)
	}
	return name, nil
}

func (l *loader) hostFiles(c *Cluster) {
	const list = "spec.system.files"
	files := c.Spec.System.Files
	for i := range files {
		f := &files[i]
		field := index(list, i)
		l.require(field+".name", f.Name, "say which of the Manifest's files to place")
		l.require(field+".path", f.Path, "say where on the hosts to place the file")
		l.apply(field+".name", &f.Name, fileName)
		l.apply(field+".mode", &f.Mode, fileMode)
		if strings.HasSuffix(f.Path, "/") {
			f.Path += f.Name
		}
		l.apply(field+".path", &f.Path, func(text string) (string, error) { return hostPath(c, text) })
		if f.Role = canonicalRole(f.Role); f.Role != "" && len(c.Spec.RoleGroups[f.Role]) == 0 {
			l.Warnf(field+".role", "no host has the role %s, so the file is placed nowhere", quote(string(f.Role)))
		}
		if j := slices.IndexFunc(files[:i], func(other HostFile) bool { return collide(c, *f, other) }); j >= 0 {
			l.Errorf(field+".path", "%s collides with %s of line %d; give them other paths, or roles that share no host",
				quote(f.Path), quote(files[j].Path), l.Line(index(list, j)))
		}
	}
}

// collide reports whether a host would get two files at one path, or one in place of the other's directory.
func collide(c *Cluster, a, b HostFile) bool {
	if a.Path == "" || b.Path == "" {
		return false
	}
	overlap := strings.HasPrefix(a.Path+"/", b.Path+"/") || strings.HasPrefix(b.Path, a.Path+"/")
	return overlap && slices.ContainsFunc(c.Spec.Hosts, func(h Host) bool { return a.IsFor(&h) && b.IsFor(&h) })
}

// IsFor reports whether a host is to have the file.
func (f HostFile) IsFor(h *Host) bool { return f.Role == "" || h.HasRole(f.Role) }
