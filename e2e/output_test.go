//go:build e2e

package e2e

import (
	"archive/tar"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/e2e/lab"
	"kkbundle.dev/kkbundle/e2e/lab/upstream"
)

// TestOutput reads a failure's text, the log, status and diagnose as an operator would.
func TestOutput(t *testing.T) {
	const password, scripted = `Plan"ted 'pa$$ 4711`, "only-in-a-script"
	s := newScenario(t, "", 2, upstream.Kubernetes)
	one, two := s.Hosts[0], s.Hosts[1]
	write(t, "cluster.yaml", lab.ClusterFile(s.Hosts...)+fmt.Sprintf(`  # %s
  registry:
    auths:
      other.example: {username: ops, password: %q}
  system:
    postInstall:
      - name: gate
        bash: "true %[1]s; ! cat /root/closed"
`, scripted, password))
	s.build(t, upstream.Manifest{Runtime: upstream.WithContainerd2})
	status := func(flags ...string) lab.Result {
		return s.Kkbundle(append([]string{"status", "-f", "cluster.yaml"}, flags...)...)
	}

	require(t, "status before an install", func(t *testing.T) {
		unchanged(t, s.Hosts, func() { status().Want(t, 1, "nothing of this cluster is installed") })
	})
	require(t, "a failure", func(t *testing.T) {
		check(t, two.WriteFile("/root/closed", "looking\nerror: "+password+" is refused\n", 0o600))
		result := s.install("-y")
		result.Want(t, 1, "new files", "node2 failed in step post-install", "error: [hidden] is refused", "fix:", "kkbundle-lab.log")
		log := read(t, "kkbundle-lab.log")
		contains(t, "the log", log, "write /etc/containerd/config.toml", "node2 failed in step post-install")
		lacks(t, "the output and the log", result.Output()+log, password)
	})
	t.Run("status", func(t *testing.T) {
		status().Want(t, 0, "cluster lab is healthy", "kubelet", "leader", embeddedRegistry, "DAYS LEFT")
	})
	t.Run("diagnose", func(t *testing.T) {
		// Each is a secret of the real cluster, or a piece of one: not from its start, which certificates share with their CA.
		secrets := strings.Fields(one.Sh(`cut -d: -f2 /etc/kubekey/registry/credential
			for key in /etc/kubernetes/pki/*.key /etc/ssl/registry/ssl/*-key.pem; do sed -n 3p $key; done
			awk '/client-(key|certificate)-data/ {print substr($2, 900, 60)}' /etc/kubernetes/admin.conf`).Must(t))
		encoded := base64.StdEncoding.EncodeToString([]byte("ops:" + password))
		one.Sh(`log=$(ls -dt /var/log/pods/kube-system_etcd*/etcd | sed -n 1p)/9.log
			{ echo "planted $1 $2 abcdef.0123456789abcdef"; cat /etc/kubekey/registry/credential /etc/kubernetes/pki/ca.key /etc/kubernetes/admin.conf; } >$log`,
			password, encoded).Must(t)
		s.Kkbundle("diagnose", "-f", "cluster.yaml", "-o", "out.tar.gz").Want(t, 0, "wrote out.tar.gz")
		all := unpackDiagnosis(t, "out.tar.gz")
		contains(t, "the archive", all, "planted [hidden]", "/hosts/node2/journal/kubelet.service.txt", "/hosts/node1/files/etc/containerd/config.toml",
			"/hosts/node1/state.json", "/cluster/events.txt", "NOMINATED NODE", "other.example", "node2 failed in step post-install")
		lacks(t, "the archive", all, append(secrets, "pa$$", encoded, scripted, "abcdef.0123456789abcdef", "PRIVATE KEY", "/missing.txt")...)
	})
	t.Run("images that are pushed later", func(t *testing.T) {
		two.Run("rm", "/root/closed").Must(t)
		testLaterImages(t, s, two, embeddedRegistry)
	})
	t.Run("diagnose an application", func(t *testing.T) { testApplicationDiagnosis(t, s) })
	t.Run("with no file", func(t *testing.T) { testWithNoFile(t, s) })
	t.Run("status with faults", func(t *testing.T) {
		one.Run("systemctl", "stop", "registry").Must(t)
		two.Run("systemctl", "stop", "ssh.socket", "ssh.service")
		status().Want(t, 1, "registry.service is inactive", "not healthy")
		var report struct {
			Healthy           bool
			Hosts, Registries []struct{ Result string }
			Etcd              struct{ Members []struct{ Result string } }
		}
		check(t, json.Unmarshal([]byte(status("--json").Stdout), &report))
		equal(t, "healthy, hosts, registry and etcd", fmt.Sprint(report), "{false [{error} {error}] [{error}] {[{ok}]}}")
	})
}

// shopChart has a claim, a Secret and a pod whose first container crashes.
const shopChart = `{apiVersion: v1, kind: Secret, metadata: {name: shop}, stringData: {word: "{{ .Values.word }}"}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: orders}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
---
apiVersion: v1
kind: Pod
metadata: {name: till}
spec:
  nodeName: node2
  volumes: [{name: v, emptyDir: {}}]
  containers:
    - name: c
      image: ` + upstream.Busybox + `
      env: [{name: WORD, value: "{{ .Values.word }}"}]
      volumeMounts: [{name: v, mountPath: /v}]
      command: [sh, -c, 'mkdir /v/ran 2>&- && { echo first run password=hunter22; exit 7; }; echo second run; exec sleep 3600']
`

func testApplicationDiagnosis(t *testing.T, s *scenario) {
	const value, notes = "only-in-values", "only-in-notes"
	check(t, os.MkdirAll(lab.Path("shop/templates"), 0o755))
	write(t, "shop/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.2.3}\n")
	write(t, "shop/templates/all.yaml", shopChart)
	write(t, "shop/templates/NOTES.txt", notes)
	for range 2 {
		s.Run(s.Upstream.Path("helm/bin/helm"), "upgrade", "--install", "shop", "./shop", "--kubeconfig=kubeconfig-lab",
			"--namespace=shop", "--create-namespace", "--set=word="+value).Must(t)
	}
	s.await(t, "1 true", "{.status.containerStatuses[0]['restartCount', 'ready']}", "pod", "till", "-n", "shop")

	s.Kkbundle("diagnose", "-f", "cluster.yaml", "-o", "plain.tar.gz").Must(t)
	all := unpackDiagnosis(t, "plain.tar.gz")
	contains(t, "the archive", strings.Join(strings.Fields(all), " "), "shop shop 1 superseded shop 1.2.3", "shop shop 2 deployed shop 1.2.3",
		"shop orders Pending", "/cluster/volumes.txt", "/cluster/storage-classes.txt")
	lacks(t, "the archive", all, value, notes, "first run", "second run")

	s.Kkbundle("diagnose", "-f", "cluster.yaml", "-o", "shop.tar.gz", "-n", "shop", "--namespace", "shpo").Want(t, 0, "there is no namespace shpo")
	all = unpackDiagnosis(t, "shop.tar.gz")
	contains(t, "the archive", all, "/namespaces/shop/logs/till/c.txt\nsecond run", "/namespaces/shop/logs/till/c.previous.txt\nfirst run password=[hidden]",
		"/namespaces/shop/events.txt", "persistentvolumeclaim/orders", "namespaces/shpo: there is no such namespace")
	contains(t, "the archive", strings.Join(strings.Fields(all), " "), "till c 1 <none> Error 7")
	lacks(t, "the archive", all, value, notes, "hunter22")
}

// onHost runs the kkbundle that an install has left on a host, with no Cluster file.
func onHost(h *lab.Host, args ...string) lab.Result {
	return h.Start(lab.Command{Args: append([]string{"/usr/local/bin/kkbundle"}, args...), Echo: true}).Wait()
}

func testWithNoFile(t *testing.T, s *scenario) {
	plane, worker := s.Hosts[0], s.Hosts[1]
	result := onHost(plane, "status")
	result.Want(t, 0, "cluster lab is healthy, as far as this host can see", "node2", "leader", embeddedRegistry, "registry replicas on node2")
	lacks(t, "the report", result.Output(), "warning", "another cluster")
	// Its kubelet may not read the other nodes.
	result = onHost(worker, "status")
	result.Want(t, 1, "cannot see whether cluster lab is healthy", "whether the other nodes are Ready", embeddedRegistry, "v"+upstream.Kubernetes)
	lacks(t, "the report", result.Stdout, "error", "warning")

	for _, h := range s.Hosts {
		onHost(h, "certs", "check-expiration").Want(t, 0, "kubelet-client-current.pem", "any other host")
		onHost(h, "diagnose", "-n", "shop").Want(t, 0, "wrote diagnose-lab-")
		contains(t, h.Name+"'s archive", h.Sh("tar xzOf diagnose-lab-*").Must(t), "first run password=[hidden]", `"cluster": "lab"`)
		onHost(h, "delete", "cluster", "-y").Want(t, 4, "it is a host of cluster lab", "give that file with -f")
		onHost(h, "certs", "renew", "-y").Want(t, 4, "it is a host of cluster lab")
	}

	worker.Run("systemctl", "stop", "kubelet").Must(t)
	onHost(worker, "status").Want(t, 1, "kubelet.service is inactive", "cluster lab is not healthy")
	s.await(t, "node1=True node2=Unknown", readiness, "nodes")
	onHost(plane, "status").Want(t, 1, "it is not Ready", "cluster lab is not healthy")
	worker.Run("systemctl", "start", "kubelet").Must(t)
}

// unpackDiagnosis returns the names and contents of an archive that only its owner can read.
func unpackDiagnosis(t *testing.T, name string) string {
	t.Helper()
	info, err := os.Stat(lab.Path(name))
	check(t, err)
	equal(t, "mode", info.Mode().String(), "-rw-------")
	plain, err := gzip.NewReader(strings.NewReader(read(t, name)))
	check(t, err)
	var all strings.Builder
	for archive := tar.NewReader(plain); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return all.String()
		}
		check(t, err)
		all.WriteString(header.Name + "\n")
		_, err = io.Copy(&all, archive)
		check(t, err)
	}
}
