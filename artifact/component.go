package artifact

import (
	"path"
	"strings"

	"kkbundle.dev/kkbundle/internal/archname"
)

// Component says what a file is for.
type Component string

// The components. Each is one file per version and architecture, up to Repository.
const (
	Installer  Component = "kkbundle"
	Kubeadm    Component = "kubeadm"
	Kubelet    Component = "kubelet"
	Kubectl    Component = "kubectl"
	Etcd       Component = "etcd"
	CNI        Component = "cni"
	Crictl     Component = "crictl"
	Helm       Component = "helm" // the bare binary, not upstream's archive
	Containerd Component = "containerd"
	Runc       Component = "runc"
	Docker     Component = "docker"
	CRIDockerd Component = "cri-dockerd"
	Calicoctl  Component = "calicoctl"
	Registry   Component = "registry"
	Harbor     Component = "harbor"
	Compose    Component = "compose"

	Repository Component = "repository" // an ISO of OS packages
	Network    Component = "network"    // a network plugin's YAML or chart
	Chart      Component = "chart"
	YAML       Component = "yaml"
	UserFile   Component = "file" // one of the Manifest's files that is no Kubernetes YAML

	// Other is a file of a KubeKey artifact that kkbundle has no use for, such as k3s.
	Other Component = "other"
)

// pathPatterns holds KubeKey's paths. {m} is the architecture as uname spells it.
var pathPatterns = map[Component]string{
	Installer:  "bin/linux-{a}/kkbundle",
	Kubeadm:    "kube/{v}/{a}/kubeadm",
	Kubelet:    "kube/{v}/{a}/kubelet",
	Kubectl:    "kube/{v}/{a}/kubectl",
	Etcd:       "etcd/{v}/{a}/etcd-{v}-linux-{a}.tar.gz",
	CNI:        "cni/{v}/{a}/cni-plugins-linux-{a}-{v}.tgz",
	Crictl:     "crictl/{v}/{a}/crictl-{v}-linux-{a}.tar.gz",
	Helm:       "helm/{v}/{a}/helm",
	Containerd: "containerd/{v}/{a}/containerd-{v}-linux-{a}.tar.gz",
	Runc:       "runc/{v}/{a}/runc.{a}",
	Docker:     "docker/{v}/{a}/docker-{v}.tgz",
	CRIDockerd: "cri-dockerd/{v}/{a}/cri-dockerd-{v}.tgz",
	Calicoctl:  "cni/{v}/{a}/calicoctl",
	Registry:   "registry/registry/{v}/{a}/registry-{v}-linux-{a}.tar.gz",
	Harbor:     "registry/harbor/{v}/{a}/harbor-offline-installer-{v}.tgz",
	Compose:    "registry/compose/{v}/{a}/docker-compose-linux-{m}",
}

// FilePath returns where a component lies in a bundle, which is where KubeKey keeps it. The version is used
// as given: containerd, docker, cri-dockerd and registry are spelled without a "v". For components that
// have no fixed path it returns ""; see RepositoryPath, AddonPath and UserFilePath.
func FilePath(component Component, version, arch string) string {
	return strings.NewReplacer("{v}", version, "{a}", arch, "{m}", archname.Machine(arch)).Replace(pathPatterns[component])
}

// RepositoryPath returns where the ISO for an operating system lies in a bundle.
func RepositoryPath(os OS, arch string) string {
	return "repository/" + arch + "/" + os.ID + "/" + os.Version + "/" + os.ID + "-" + os.Version + "-" + arch + ".iso"
}

// AddonPath returns where a file of an addon or network plugin lies in a bundle.
func AddonPath(name, fileName string) string {
	return "addons/" + name + "/" + fileName
}

// UserFilePath returns where a UserFile lies in a bundle.
func UserFilePath(name string) string { return "files/" + name }

// BlobPath returns where the blob with a digest such as "sha256:..." lies in a bundle.
func BlobPath(digest string) string {
	return blobsDir + strings.Replace(digest, ":", "/", 1)
}

const blobsDir = "images/blobs/"

// Deflated reports whether a bundle compresses this file. That is so for bare binaries only: the rest is
// compressed already or small, and stays addressable by offset.
func (f File) Deflated() bool {
	switch f.Component {
	case Installer, Kubeadm, Kubelet, Kubectl, Helm, Runc, Calicoctl, Compose:
		return true
	}
	return false
}

// DescribePath works out from its path what a binary or an ISO is.
func DescribePath(name string) File {
	parts := strings.Split(name, "/")
	if len(parts) == 5 && parts[0] == "repository" && path.Ext(name) == ".iso" {
		return File{Path: name, Component: Repository, Arch: parts[1], Version: parts[3], OS: &OS{ID: parts[2], Version: parts[3]}}
	}
	if len(parts) < 4 {
		return File{Path: name, Component: Other}
	}
	version := parts[len(parts)-3]
	arch := parts[len(parts)-2]
	for component := range pathPatterns {
		if FilePath(component, version, arch) == name {
			return File{Path: name, Component: component, Version: version, Arch: arch}
		}
	}
	return File{Path: name, Component: Other, Name: path.Base(name), Version: version, Arch: arch}
}
