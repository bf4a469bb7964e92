//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"testing"

	"kkbundle.dev/kkbundle/e2e/lab"
	"kkbundle.dev/kkbundle/e2e/lab/upstream"
)

// TestDeliverByKubeconfig deploys the shop to a cluster that others made. The operator has a kubeconfig, and no SSH, helm or kubectl.
// The node trusts the site's registry, but has no password for it.
func TestDeliverByKubeconfig(t *testing.T) {
	needTools(t, upstream.Tools{"curl": "curl"})
	s := newScenario(t, "", 2, upstream.Kubernetes)
	site := s.Hosts[0]
	d := &delivery{scenario: s, vendor: s.newVendor(t, site), worker: s.Hosts[1], secrets: []string{registryPassword, "database-secret"}}
	registry := site.Address + ":5443"
	use := func(t *testing.T, namespace string) {
		var err error
		s.cluster, err = s.Cluster(upstream.Kubernetes, "kubeconfig-lab", "--namespace="+namespace)
		check(t, err)
	}
	kkbundle := func(t *testing.T, args ...string) lab.Result {
		t.Helper()
		env := []string{"PATH=/nonexistent", "HOME=" + t.TempDir(), "REGISTRY_PASSWORD=" + registryPassword}
		result := s.StartKkbundle(lab.Command{Args: args, Env: env}).Wait()
		d.wantNoSecret(t, result.Output())
		return result
	}
	deploy := func(t *testing.T, kubeconfig, bundle string, flags ...string) lab.Result {
		t.Helper()
		return kkbundle(t, append([]string{"deploy", "-a", bundle, "-f", "addons.yaml", "--kubeconfig", kubeconfig, "-y"}, flags...)...)
	}
	deliver := func(t *testing.T, bundle, flags string, commands ...string) {
		t.Helper()
		d.vendor.run(t, append(commands, "kkbundle build -m images.yaml -f addons.yaml -o "+bundle+" "+flags)...)
		d.vendor.carry(t, bundle)
	}

	require(t, "others make the cluster", func(t *testing.T) {
		newAuthority(t).serveFrom(t, site)
		s.startRegistry(t, site, siteRegistry{port: "5443", password: true, tls: true})
		write(t, "cluster.yaml", lab.ClusterFile(d.worker)+fmt.Sprintf("  registry: {auths: {%q: {caFile: ca.pem}}}\n", registry))
		s.build(t, upstream.Manifest{})
		s.install("-y").Must(t)
		check(t, s.cluster.Apply(read(t, "vendor/storage.yaml")))
		check(t, d.worker.WriteFile("/opt/shop/model.bin", "a small model", 0o644))
		d.worker.Run("systemctl", "stop", "ssh").Must(t)
		check(t, os.Remove(lab.Key))
		use(t, "shop")
	})

	require(t, "version 1", func(t *testing.T) {
		write(t, "vendor/images.yaml", read(t, "vendor/images.yaml")+"  components: {helm: v"+upstream.Helm+"}\n") // The lab has no other.
		edit(t, "vendor/addons.yaml", "registry.example.com", registry)
		deliver(t, "shop-1.tar.gz", "", release("1.0.0", "1"))
		lacks(t, "the bundle", s.Run("tar", "-tzf", "shop-1.tar.gz").Must(t), "kubeadm", "kubelet", "containerd")
		d.vendor.carry(t, "addons.yaml")
		edit(t, "addons.yaml", "username: robot", "caFile: ca.pem, username: robot")

		deploy(t, "kubeconfig-lab", "shop-1.tar.gz").Want(t, 4, "site-values.yaml")
		write(t, "site-values.yaml", "database: {password: database-secret}\n")
		kkbundle(t, "verify", "-a", "shop-1.tar.gz", "--addons-only", "-f", "addons.yaml").Must(t)
		deploy(t, "kubeconfig-lab", "shop-1.tar.gz").Must(t)
		d.ask(t, "--data", "one kettle")
		d.wantServing(t, "1.0.0")
		image := d.get(t, "{.spec.template.spec.containers[0].image}", "job", "shop-migrate")
		contains(t, "the hook's image", image, registry+"/apps/shop/web:1.0.0")
		d.worker.Run("crictl", "pull", image).Want(t, 1, "auth")
	})

	// The migration hook is the first to need the new image, so it must have the pull secret.
	require(t, "version 2", func(t *testing.T) {
		deliver(t, "shop-2.tar.gz", "--base shop-1.tar.gz", "echo '# 2' >>web/start", release("2.0.0", "1"))
		wantSmall(t, "shop-2.tar.gz")
		poller := d.poll(t)
		deploy(t, "kubeconfig-lab", "shop-2.tar.gz", "--base", "shop-1.tar.gz").Must(t)
		poller.wantNoFailure(t)
		d.wantServing(t, "2.0.0")
		deploy(t, "kubeconfig-lab", "shop-2.tar.gz", "--base", "shop-1.tar.gz").Want(t, 0, nothingToDo)
	})

	require(t, "a broken version 3", func(t *testing.T) {
		deliver(t, "shop-3.tar.gz", "--base shop-1.tar.gz", "sed -i '2i echo no licence; exit 1' web/start", release("3.0.0", "1"))
		poller := d.poll(t)
		deploy(t, "kubeconfig-lab", "shop-3.tar.gz", "--base", "shop-1.tar.gz", "--timeout=25s").Want(t, 1, "rolled back", "event: ", "log:   no licence")
		poller.wantNoFailure(t)
		d.wantServing(t, "2.0.0")
	})

	t.Run("status", func(t *testing.T) {
		kkbundle(t, "status", "--kubeconfig", "kubeconfig-lab").Want(t, 0, "shop")
		kkbundle(t, "status", "--kubeconfig", "kubeconfig-lab", "-f", "addons.yaml").Want(t, 0, "shop")
		s.cluster.Kubectl("delete", "deployment", "shop-web").Must(t)
		kkbundle(t, "status", "--kubeconfig", "kubeconfig-lab").Want(t, 1, "shop-web")
	})

	t.Run("the admin of one namespace", func(t *testing.T) {
		use(t, "team")
		d.addVolume(t, "team")
		d.writeTeamKubeconfig(t)
		edit(t, "addons.yaml", "namespace: shop", "namespace: team")
		write(t, "site-values.yaml", read(t, "site-values.yaml")+"web: {nodePort: 30081}\n")
		deploy(t, "kubeconfig-team", "shop-1.tar.gz").Must(t)
		d.ask(t, "--data", "one kettle")
		d.wantServing(t, "1.0.0")
		deploy(t, "kubeconfig-team", "shop-1.tar.gz").Want(t, 0, nothingToDo)
		deploy(t, "kubeconfig-team", "shop-3.tar.gz", "--base", "shop-1.tar.gz", "--timeout=25s").Want(t, 1, "rolled back", "log:   no licence")
		d.wantServing(t, "1.0.0")
		kkbundle(t, "status", "--kubeconfig", "kubeconfig-team", "-f", "addons.yaml").Want(t, 0, "shop")
	})
}

// writeTeamKubeconfig makes the namespace "team", and a kubeconfig for a ServiceAccount that has rights nowhere else.
func (d *delivery) writeTeamKubeconfig(t *testing.T) {
	t.Helper()
	d.cluster.Kubectl("create", "namespace", "team").Must(t)
	d.cluster.Kubectl("create", "serviceaccount", "deployer").Must(t)
	d.cluster.Kubectl("create", "rolebinding", "deployer", "--clusterrole=admin", "--serviceaccount=team:deployer").Must(t)
	token := d.cluster.Kubectl("create", "token", "deployer").Must(t)
	d.secrets = append(d.secrets, token)
	cluster := d.cluster.Kubectl("config", "view", "--raw", "--minify", "-o", "jsonpath={.clusters[0].cluster}").Must(t)
	write(t, "kubeconfig-team", fmt.Sprintf(`apiVersion: v1
kind: Config
clusters: [{name: lab, cluster: %s}]
users: [{name: deployer, user: {token: %s}}]
contexts: [{name: team, context: {cluster: lab, user: deployer, namespace: team}}]
current-context: team
`, cluster, token))
	team, err := d.Cluster(upstream.Kubernetes, "kubeconfig-team")
	check(t, err)
	team.Kubectl("get", "pods", "--namespace=kube-system").Want(t, 1, "Forbidden")
}
