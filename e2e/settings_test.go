//go:build e2e

package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"strings"
	"testing"
	"time"

	"kkbundle.dev/kkbundle/e2e/lab"
	"kkbundle.dev/kkbundle/e2e/lab/upstream"
)

// TestSettings turns on the Cluster file's smaller settings together, and looks for the effect of each.
func TestSettings(t *testing.T) {
	s := newScenario(t, "settings", 2, upstream.Kubernetes)
	controlPlane, worker := s.Hosts[0], s.Hosts[1]
	require(t, "the site", func(t *testing.T) {
		s.startNameServer(t, controlPlane, "10.77.0.203 upstream.test")
		s.startNameServer(t, worker, "10.77.0.204 www.zone.test")
	})
	check(t, worker.WriteFile(placedLicence, "the site's", 0o644))
	s.buildWithFiles(t, "full.tar.gz", "v1\n")
	s.cluster.Domain = "lab.internal"

	s.mustInstall(t)
	require(t, "Services are in the chosen domain", func(t *testing.T) { s.greet(t, "node2", "node1") })

	t.Run("hooks run once, in order, on their roles", func(t *testing.T) {
		s.install("-y").Must(t)
		const pre = "pre, before the kubelet, with its material\n"
		equal(t, "on the control plane", controlPlane.Run("cat", "/root/hooks").Must(t), pre+"cluster of 2")
		equal(t, "on the worker", worker.Run("cat", "/root/hooks").Must(t), pre+`post, with $HOME and "quotes" as text`)
	})
	t.Run("extra packages", func(t *testing.T) { worker.Run(upstream.ExtraPackage, "--version").Must(t) })
	t.Run("time zone", func(t *testing.T) { equal(t, "offset", worker.Run("date", "+%z").Must(t), "+0800") })
	t.Run("chrony", func(t *testing.T) {
		// Lab hosts may not set the clock, so chronyd only reads its configuration here.
		contains(t, "the server's configuration", controlPlane.Run("chronyd", "-p").Must(t), "server 10.77.0.1 ", "allow")
		worker.Sh(`chronyd -p | grep -E '^server (node1|10\.77\.0\.11)\b'`).Must(t)
	})
	t.Run("arguments", func(t *testing.T) { wantArguments(t, s) })
	t.Run("feature gates", func(t *testing.T) {
		for _, path := range []string{"/metrics", "/api/v1/nodes/node2/proxy/metrics"} {
			metrics := s.cluster.Kubectl("get", "--raw", path).Must(t)
			equal(t, path+" has the gate on", strings.Contains(metrics, `kubernetes_feature_enabled{name="ImageVolume",stage="BETA"} 1`), true)
		}
	})
	t.Run("kubelet and kube-proxy configuration", func(t *testing.T) {
		contains(t, "the kubelet's", s.cluster.Kubectl("get", "--raw", "/api/v1/nodes/node2/proxy/configz").Must(t), `"containerLogMaxFiles":7`)
		equal(t, "pods", s.get(t, "{.status.capacity.pods}", "node", "node2"), "57")
		equal(t, "kube-proxy", s.Run("curl", "-fsS", "http://10.77.0.12:10349/proxyMode").Must(t), "iptables")
	})
	t.Run("dns", func(t *testing.T) {
		contains(t, "the host's answer", worker.Run("getent", "hosts", "hosts.lab.test").Must(t), "10.77.0.202")
		for name, address := range map[string]string{
			"pods.lab.test.": "10.77.0.201", "alias.lab.test.": "10.77.0.201", "upstream.test.": "10.77.0.203", "www.zone.test.": "10.77.0.204",
		} {
			_, err := s.cluster.InPod("node2", address, "nslookup", "-type=a", name)
			check(t, err)
		}
	})
	t.Run("audit", func(t *testing.T) {
		s.cluster.Kubectl("create", "secret", "generic", "audited", "--from-literal=key=hidden").Must(t)
		const search = `grep audited "$(ps -ww -o args= -C kube-apiserver | grep -oP -- '--audit-log-path=\K\S+')"`
		check(t, s.Eventually(time.Minute, func() error { return controlPlane.Sh(search).Err() }))
		lacks(t, "the audit log", controlPlane.Sh(search).Must(t), "aGlkZGVu") // the value, in base64
	})
	t.Run("etcd's settings", func(t *testing.T) {
		controlPlane.Run("test", "-d", "/data/etcd/member").Must(t)
		controlPlane.Sh(`. /etc/etcd.env; curl -fsS --cacert "$ETCDCTL_CACERT" --cert "$ETCDCTL_CERT" --key "$ETCDCTL_KEY" \
			https://10.77.0.11:2379/metrics | grep ^etcd_server_quota_backend_bytes`).Want(t, 0, " 3e+09")
	})
	t.Run("etcd backups", func(t *testing.T) { wantBackups(t, s) })
	t.Run("certificate renewal", func(t *testing.T) { wantRenewal(t, s) })
	t.Run("files, up to the cluster's deletion", func(t *testing.T) { wantFiles(t, s) })
}

func wantArguments(t *testing.T, s *scenario) {
	s.cluster.Kubectl("create", "service", "nodeport", "low", "--tcp=80", "--node-port=20080").Must(t)
	arguments := func(program string) string { return s.Hosts[0].Run("ps", "-ww", "-o", "args=", "-C", program).Must(t) }
	contains(t, "the controller manager", arguments("kube-controller-manager"), "--terminated-pod-gc-threshold=77")
	contains(t, "the scheduler", arguments("kube-scheduler"), "--kube-api-burst=88")
	equal(t, "labelled by the kubelet", s.get(t, "{.items[*].metadata.name}", "nodes", "-l", "example.com/from=arguments"), "node1 node2")
	certificate, err := servedCertificate(t, s)
	check(t, err)
	check(t, certificate.VerifyHostname("api.lab.test"))
}

func wantBackups(t *testing.T, s *scenario) {
	h := s.Hosts[0]
	h.Sh("systemctl is-enabled backup-etcd.timer; systemctl is-active backup-etcd.timer").Must(t)
	for range 3 {
		h.Sh("systemctl start --wait backup-etcd.service; sleep 1").Must(t) // a backup is named by its second
	}
	snapshots := strings.Fields(h.Sh("ls /data/backups/etcd-*/snapshot.db").Must(t))
	equal(t, "backups kept", len(snapshots), 2)
	h.Sh(`"$1" snapshot restore "$2" --data-dir /tmp/restored; grep -q /registry/minions/node2 /tmp/restored/member/snap/db`,
		s.copyProgram(t, h, "etcdutl"), snapshots[0]).Must(t)
}

func wantRenewal(t *testing.T, s *scenario) {
	const apiServer, renew = "/etc/kubernetes/pki/apiserver", "systemctl start --wait k8s-certs-renew.service"
	h := s.Hosts[0]
	h.Sh("systemctl is-enabled k8s-certs-renew.timer; systemctl is-active k8s-certs-renew.timer").Must(t)
	original := readKeyPair(t, h, apiServer).Leaf
	h.Sh(renew).Must(t)
	equal(t, "a fresh certificate is kept", readKeyPair(t, h, apiServer).Leaf.Equal(original), true)

	ca := readKeyPair(t, h, "/etc/kubernetes/pki/ca")
	expiring := *original
	expiring.NotAfter = time.Now().AddDate(0, 0, 10)
	check(t, h.WriteFile(apiServer+".crt", authority{ca.Leaf, ca.PrivateKey}.sign(t, &expiring, original.PublicKey), 0o644))
	h.Sh(renew).Must(t)
	check(t, s.Eventually(lab.Timeout, func() error {
		served, err := servedCertificate(t, s)
		if err == nil && (served.Equal(original) || served.NotAfter.Before(time.Now().AddDate(0, 11, 0))) {
			err = fmt.Errorf("the API server still has a certificate that ends on %s", served.NotAfter)
		}
		return err
	}))
	check(t, s.Eventually(lab.Timeout, func() error { return h.Run("kubectl", "get", "nodes").Err() }))
}

func servedCertificate(t *testing.T, s *scenario) (*x509.Certificate, error) {
	roots := x509.NewCertPool()
	roots.AddCert(readKeyPair(t, s.Hosts[0], "/etc/kubernetes/pki/ca").Leaf)
	conn, err := s.Dial(t.Context(), "tcp", s.Hosts[0].Address+":6443")
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	client := tls.Client(conn, &tls.Config{RootCAs: roots, ServerName: "kubernetes"})
	if err := client.HandshakeContext(t.Context()); err != nil {
		return nil, err
	}
	return client.ConnectionState().PeerCertificates[0], nil
}
