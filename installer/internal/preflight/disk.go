package preflight

import (
	slashpath "path"
	"slices"
	"strings"
	"time"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/registry"
	"kkbundle.dev/kkbundle/installer/internal/component/system"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/render/kubeadm"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/progress"
)

const (
	// unpacked is about how much larger binaries are than their tar.gz.
	unpacked = 3
	// etcdRoom holds two preallocated log files of 64 MB and a young cluster's database.
	etcdRoom = 256 << 20
	// ownRoom holds kkbundle's own copy, and kubeletRoom the first pods' logs and volumes.
	ownRoom, kubeletRoom = 64 << 20, 64 << 20
	kubeletDir           = "/var/lib/kubelet"
)

// A write is space that the operation will take.
type write struct {
	dir  string
	size int64
	// resumes means that what the directory holds already counts towards the size.
	resumes bool
}

type imageSizes struct {
	// all is the bundle's blobs, and byImage one platform's of each reference.
	all     int64
	byImage map[string]int64
}

func (c *checker) imageSizes() imageSizes {
	sizes := imageSizes{byImage: map[string]int64{}}
	if c.scope == NewAddresses {
		return sizes
	}
	counted := map[string]bool{}
	for _, image := range c.Bundle.Index().Images {
		graph, err := c.Bundle.Graph(image)
		if err != nil { // The step that pushes reports a damaged bundle, with the exit code for that.
			continue
		}
		for _, blob := range graph.Blobs {
			sizes.byImage[image.Reference] += blob.Size / int64(max(len(image.Platforms), 1))
			if digest := blob.Digest.String(); !counted[digest] {
				counted[digest] = true
				sizes.all += blob.Size
			}
		}
	}
	return sizes
}

// writesOf estimates what is still to be written to a host.
func (c *checker) writesOf(h *cluster.Host, images imageSizes) (writes []write) {
	if c.scope == PackagesOnly || c.scope == NewAddresses {
		return nil
	}
	st := h.Facts.State
	if !st.Owns(cluster.Self) {
		writes = append(writes, write{dir: cluster.BinDir, size: ownRoom}, write{dir: string(state.OnHost), size: 1 << 20})
	}
	if slices.Contains(c.Registry.Hosts, h) && c.Spec.Registry.S3 == nil {
		writes = append(writes, write{dir: c.Spec.Registry.RegistryDataDir, size: images.all, resumes: true})
		if c.Registry.Kind == cluster.Harbor && !st.Owns(registry.HarborDir) {
			if file, ok := c.Selection.File(artifact.Harbor, h.Facts.Arch); ok {
				writes = append(writes, write{dir: registry.HarborDir, size: file.Size})
			}
			writes = append(writes, c.binary(h, artifact.Harbor, c.Spec.Registry.DockerDataDir)...)
		}
	}
	if c.scope != WholeCluster {
		return writes
	}
	writes = append(writes, c.fileWrites(h)...)
	if dir := c.etcdDir(&subject{Host: h}); dir != "" && !st.Owns(dir) {
		writes = append(writes, write{dir: dir, size: etcdRoom})
		if c.State.Decisions.EtcdType == catalog.EtcdKubeKey {
			writes = append(writes, c.binary(h, artifact.Etcd, cluster.BinDir)...)
		}
	}
	if h.Spec.IsNode() && !h.Joined() {
		writes = append(writes, c.nodeWrites(h, images)...)
	}
	if h.Spec.IsNode() && c.Upgrading() {
		writes = append(writes, c.upgradeWrites(h, images)...)
	}
	return writes
}

// fileWrites counts the files to place, each beside its old version until it is whole, and on a new host the scripts' materials.
func (c *checker) fileWrites(h *cluster.Host) (writes []write) {
	settings := c.Spec.System
	for _, f := range settings.Files {
		file, ok := catalog.UserFile(c.Bundle.Index(), f.Name)
		if ok && f.IsFor(h.Spec) && converge.PlacedHash(h.Facts.State, f.Path) != file.SHA256 {
			writes = append(writes, write{dir: slashpath.Dir(f.Path), size: file.Size})
		}
	}
	scripts := slices.Concat(settings.PreInstall, settings.PostClusterInstall, settings.PostInstall)
	for _, addon := range c.Spec.Addons {
		scripts = slices.Concat(scripts, addon.PreInstall, addon.PostInstall)
	}
	if dir, size := system.RoomForScripts(c.Cluster, h, scripts); size > 0 && !h.Facts.State.Owns(cluster.Self) {
		writes = append(writes, write{dir: dir, size: size})
	}
	return writes
}

func (c *checker) nodeWrites(h *cluster.Host, images imageSizes) []write {
	d := c.State.Decisions
	writes := slices.Concat(
		[]write{{dir: kubeletDir, size: kubeletRoom}},
		c.binary(h, artifact.Kubeadm, cluster.BinDir), c.binary(h, artifact.Kubelet, cluster.BinDir), c.binary(h, artifact.Kubectl, cluster.BinDir),
		c.binary(h, artifact.CNI, "/opt/cni/bin"), c.binary(h, artifact.Crictl, "/usr/bin"))
	if !c.hasRuntime(&subject{Host: h}) {
		writes = append(writes, c.binary(h, artifact.Component(d.Runtime), "/usr/bin")...)
	}
	if h.Facts.State.Membership != "" { // Images are pulled before kubeadm runs.
		return writes
	}
	return append(writes, c.pulled(h, images))
}

// upgradeWrites counts each step's images, and a binary that lies beside the old one until it is whole.
func (c *checker) upgradeWrites(h *cluster.Host, images imageSizes) []write {
	kubelet, _ := c.Selection.File(artifact.Kubelet, h.Facts.Arch)
	pulled := c.pulled(h, images)
	pulled.size *= int64(len(c.UpgradePath.Steps))
	return []write{{dir: cluster.BinDir, size: kubelet.Size}, pulled}
}

// pulled returns the write of the images that a node runs.
func (c *checker) pulled(h *cluster.Host, images imageSizes) write {
	d := c.State.Decisions
	roles := []catalog.Role{catalog.Pause, catalog.KubeProxy, catalog.CoreDNS}
	for _, image := range d.Plugin().Images {
		if !image.Optional && image.NeededFor == nil {
			roles = append(roles, catalog.Role(image.Role))
		}
	}
	if h.IsControlPlane() {
		roles = append(roles, catalog.APIServer, catalog.ControllerManager, catalog.Scheduler)
		if d.EtcdType == catalog.EtcdKubeadm {
			roles = append(roles, catalog.Etcd)
		}
	}
	pulled := write{dir: c.runtimeDir()}
	for _, role := range roles {
		if image, ok := c.Selection.Image(role); ok {
			pulled.size += images.byImage[image.Reference] * (1 + unpacked) // containerd keeps the packed layers too.
		}
	}
	return pulled
}

func (c *checker) runtimeDir() string { return c.State.Decisions.CRI().DataDir(c.Spec.Registry) }

// binary returns the write of a component, unless the host has it from an earlier run.
func (c *checker) binary(h *cluster.Host, component artifact.Component, dir string) []write {
	file, ok := c.Selection.File(component, h.Facts.Arch)
	if _, has := h.Facts.State.Archives[string(component)]; !ok || has || h.Facts.State.Owns(dir+"/"+string(component)) {
		return nil
	}
	if !file.Deflated() {
		file.Size *= unpacked
	}
	return []write{{dir: dir, size: file.Size}}
}

// disk adds up the writes of each file system.
func (c *checker) disk(h *subject) {
	var firsts []string
	need := map[uint64]int64{}
	dirs := map[uint64][]string{}
	for _, w := range h.writes {
		w.size = h.unwritten(w)
		disk, known := h.seen.Disks[w.dir]
		if !known || w.size <= 0 {
			continue
		}
		if need[disk.Device] == 0 {
			firsts = append(firsts, w.dir)
		}
		if need[disk.Device] += w.size; !slices.Contains(dirs[disk.Device], w.dir) {
			dirs[disk.Device] = append(dirs[disk.Device], w.dir)
		}
	}
	const fix = "free space there, mount a larger disk, or move a data directory in the Cluster file"
	for _, first := range firsts {
		disk := h.seen.Disks[first]
		size := need[disk.Device]
		list := strings.Join(dirs[disk.Device], ", ")
		switch {
		case disk.ReadOnly:
			c.report(Error, checkDisk, h, "mount it writable", "%s is read-only, and %s must be written", disk.Mount, list)
		case disk.Total == 0: // Some file systems report no size.
		case size > disk.Free:
			c.report(Error, checkDisk, h, fix, "%s has %s free, and about %s will be written to %s", disk.Mount, progress.Size(disk.Free), progress.Size(size), list)
		}
	}
}

// eviction refuses a node whose kubelet would evict its pods for want of room. One that has joined may not have had the thresholds so far.
func (c *checker) eviction(h *subject) {
	if !h.Spec.IsNode() {
		return
	}
	for _, watched := range []struct{ signal, dir string }{{"imagefs.available", c.runtimeDir()}, {"nodefs.available", kubeletDir}} {
		disk := h.seen.Disks[watched.dir]
		left := disk.Free
		for _, w := range h.writes {
			if h.seen.Disks[w.dir].Device == disk.Device {
				left -= h.unwritten(w)
			}
		}
		least := kubeadm.DiskThresholds[watched.signal]
		if isFull := left < 0; isFull || left*100 >= disk.Total*least || !kubeadm.UsesThreshold(c.File, watched.signal) {
			continue
		}
		c.report(Error, checkDisk, h, "free space there, or give a lower "+watched.signal+" under evictionHard in kubernetes.kubeletConfiguration",
			"%s will have %s of %s free, and the kubelet evicts pods below %d%%", disk.Mount, progress.Size(left), progress.Size(disk.Total), least)
		return
	}
}

// unwritten returns how much of a write is still to come.
func (h *subject) unwritten(w write) int64 {
	if w.resumes {
		return max(w.size-h.seen.Sizes[w.dir], 0)
	}
	return w.size
}

const (
	// goodSync is what etcd wants of nearly all writes, and at heartbeat a member misses its own:
	// https://etcd.io/docs/v3.5/faq/#what-does-the-etcd-warning-failed-to-send-out-heartbeat-on-time-mean
	goodSync  = 10 * time.Millisecond
	heartbeat = 100 * time.Millisecond
)

// etcdDisk refuses only a disk on which even the fastest write is too slow, since the rest may be a passing load.
func (c *checker) etcdDisk(h *subject) {
	times := h.seen.Syncs
	if len(times) == 0 {
		return
	}
	severity := Warning
	median := times[len(times)/2]
	if times[0] > heartbeat {
		severity = Error
	} else if median <= goodSync {
		return
	}
	c.report(severity, checkEtcdDisk, h, "give etcd an SSD, or a disk that nothing else uses",
		"an fsync in %s takes %s, and etcd needs under %s", c.etcdDir(h), median.Round(time.Millisecond), goodSync)
}

// https://docs.docker.com/engine/storage/drivers/overlayfs-driver/#prerequisites
func (c *checker) overlay(h *subject) {
	if disk := h.seen.Disks[c.runtimeDir()]; disk.NoFileTypes && h.newNode() {
		c.report(Error, checkDisk, h, "make it anew with mkfs.xfs -n ftype=1, or move the runtime's data directory in the Cluster file",
			"%s is an XFS with ftype=0, on which overlayfs cannot hold the images in %s", disk.Mount, c.runtimeDir())
	}
}
