//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"kkbundle.dev/kkbundle/e2e/lab"
	"kkbundle.dev/kkbundle/e2e/lab/upstream"
)

// A delivery is the shop of examples/application on its way from a vendor to a cluster.
type delivery struct {
	*scenario
	vendor *vendor
	// worker runs the shop.
	worker *lab.Host
	// secrets may be neither shown nor logged.
	secrets []string
}

// TestDeliver runs the commands of docs/guides/applications.md, holds their output to the page, and looks at the hosts between
// its sections. Later releases then meet mishaps. The shop's database is a stand-in, made of busybox's httpd and files on a volume.
//
// The page and the example are changed as in TestTutorial, except that OS packages come from the lab's small archive.
func TestDeliver(t *testing.T) {
	guide := applicationsGuide(t)
	needTools(t, upstream.Tools{"curl": "curl", "openssl": "openssl"})
	s := newScenario(t, "", 3, upstream.Kubernetes)
	nodes := s.Hosts[:2]
	d := &delivery{scenario: s, vendor: s.newVendor(t, s.Hosts[2]), worker: nodes[1]}
	var err error
	s.cluster, err = s.Cluster(upstream.Kubernetes, "kubeconfig-shop", "--namespace=shop")
	check(t, err)
	write(t, "vendor/cluster.yaml", withLabAddresses(t, read(t, "vendor/cluster.yaml")))
	check(t, s.Upstream.Prepare(t.Context(), upstream.Manifest{LocalPackages: []string{"shop-tools.deb"}}))
	repositories := fmt.Sprintf("      repositories: [{url: %q, suite: ./, trusted: true}]\n", upstream.ArchiveURL)
	write(t, "vendor/manifest.yaml", read(t, "vendor/manifest.yaml")+repositories+labComponents)
	operate := func(t *testing.T, section string) {
		t.Helper()
		output := follow(t, s.Lab, section, lab.Command{Env: d.vendor.shell.Env[:1]})
		d.secrets = regexp.MustCompile(`[0-9a-f]{24}`).FindAllString(read(t, "site-values.yaml"), 1)
		equal(t, "passwords in the site's values", len(d.secrets), 1)
		d.wantNoSecret(t, output)
	}

	require(t, "version 1 is delivered with the cluster", func(t *testing.T) {
		d.worker.Sh("command -v "+upstream.ExtraPackage).Want(t, 1)
		d.vendor.follow(t, guide[1])
		d.vendor.carry(t, "shop-1.tar.gz", "cluster.yaml", "release.pub")
		operate(t, guide[2])
		model := s.Run("sha256sum", "vendor/model.bin").Must(t)[:12]
		equal(t, "the shop", d.ask(t), "shop 1.0.0\nmodel: "+model+"\norders: one kettle")
		d.worker.Run("shop-files").Want(t, 0, "200000000]  /opt/shop/model.bin")
		nodes[0].Run("test", "-e", "/opt/shop").Want(t, 1)
	})

	require(t, "version 2 is a small delta, and disturbs nothing", func(t *testing.T) {
		d.vendor.follow(t, guide[3])
		d.vendor.carry(t, "shop-2.tar.gz")
		wantSmall(t, "shop-2.tar.gz")
		poller := d.poll(t)
		d.wantOnlyWebChanged(t, nodes, func() { operate(t, guide[4]) })
		poller.wantNoFailure(t)
		d.wantServing(t, "2.0.0")
		equal(t, "migrations", d.worker.Run("cat", "/data/shop/migrations").Must(t), "1.0.0\n2.0.0")
		revisions := d.revisions(t)
		d.deploy(t, "shop-2.tar.gz").Want(t, 0, nothingToDo)
		equal(t, "the release's revisions", d.revisions(t), revisions)
	})

	require(t, "version 3 is broken, and version 2 serves on", func(t *testing.T) {
		d.vendor.follow(t, guide[5])
		d.vendor.carry(t, "shop-3.tar.gz")
		poller := d.poll(t)
		operate(t, guide[6])
		poller.wantNoFailure(t)
		d.wantServing(t, "2.0.0")
	})

	require(t, "a broken StatefulSet is rolled back, and its pod returns", func(t *testing.T) {
		d.deliver(t, "shop-4.tar.gz", "sed -i /PAYMENT_URL/d web/start",
			`sed -i '2i echo "cannot read the old format as shop:$DATABASE_PASSWORD"; exit 3' database/start`, release("4.0.0", "2"))
		d.deploy(t, "shop-4.tar.gz", "--timeout=25s").Want(t, 1, "rolled back", "shop-database-0", "log:   cannot read the old format")
		contains(t, "the database", s.get(t, "{.spec.containers[0].image} ready={.status.containerStatuses[0].ready}", "pod", "shop-database-0"), "/database:1", "ready=true")
		d.wantServing(t, "2.0.0")
	})

	require(t, "interruptions", d.testInterruptions)

	require(t, "new content under the same tag reaches the pods", func(t *testing.T) {
		d.deliver(t, "shop-5b.tar.gz", "sed -i 's/nshop %s/nshop %s, mended/' web/index.cgi", release("5.0.0", "1"))
		poller := d.poll(t)
		d.deploy(t, "shop-5b.tar.gz").Must(t)
		poller.wantNoFailure(t)
		d.wantServing(t, "5.0.0, mended")
		contains(t, "the image", s.get(t, "{.spec.template.spec.containers[0].image}", "deployment", "shop-web"), "@sha256:")
		d.deploy(t, "shop-5b.tar.gz").Want(t, 0, nothingToDo)
	})

	t.Run("a new password is in the plan, but hidden", func(t *testing.T) {
		values := read(t, "site-values.yaml")
		defer write(t, "site-values.yaml", values)
		d.secrets = append(d.secrets, "the-next-secret")
		write(t, "site-values.yaml", strings.Replace(values, d.secrets[0], d.secrets[1], 1))
		d.deploy(t, "shop-5b.tar.gz", "--dry-run").Want(t, 0, "database.password")
	})

	t.Run("an addon that left the file", d.testRemoval)

	t.Run("the first bundle repairs a node and adds one, and does not take the shop back", func(t *testing.T) {
		added, err := s.Add(1)
		check(t, err)
		edit(t, "cluster.yaml", "  roleGroups:", fmt.Sprintf("    - {name: node4, address: %s}\n  roleGroups:", added[0].Address))
		edit(t, "cluster.yaml", "worker: [node2]", "worker: [node2, node4]")
		d.worker.Run("rm", "/opt/shop/model.bin").Must(t)
		revisions := d.revisions(t)
		s.bundle = "shop-1.tar.gz"
		s.install("-y").Want(t, 4, "1.0.0", "5.0.0", "--skip-install-addons")
		result := s.install("-y", "--skip-install-addons")
		result.Must(t)
		d.wantNoSecret(t, result.Output())
		s.wantNodes(t, upstream.Kubernetes, upstream.WithContainerd, "node1", "node2", "node4")
		for _, h := range []*lab.Host{d.worker, added[0]} {
			h.Sh("test -s /opt/shop/model.bin; command -v shop-files").Must(t)
		}
		equal(t, "the release's revisions", d.revisions(t), revisions)
		d.wantServing(t, "5.0.0, mended")
		s.bundle = "shop-5b.tar.gz"
		s.install("--base", "shop-1.tar.gz", "--dry-run").Want(t, 0, nothingToDo)
	})
}

// testInterruptions ends runs while a hook holds the release in a pending state, and one while it waits for pods.
func (d *delivery) testInterruptions(t *testing.T) {
	const bundle = "shop-5.tar.gz"
	here(t, ".", nil, "cp", "testdata/deliver/hold.yaml", lab.Path("vendor/chart/templates"))
	d.deliver(t, bundle, "sed -i '/old format/d' database/start", release("5.0.0", "1"))
	poller := d.poll(t)
	values := read(t, "site-values.yaml")
	inHook := func(t *testing.T, name string) *lab.Process {
		t.Helper()
		d.worker.Run("touch", "/opt/shop/hold").Must(t)
		write(t, "site-values.yaml", values+"hold: "+name+"\n")
		run := d.startDeploy(bundle)
		d.await(t, "Running", "{.items[*].status.phase}", "pods", "--selector=hold="+name)
		contains(t, "the release's revisions", d.revisions(t), "pending-upgrade")
		return run
	}

	require(t, "Ctrl-C in a hook leaves no helm", func(t *testing.T) {
		run := inHook(t, "interrupted")
		check(t, run.Signal(os.Interrupt))
		run.Wait().Want(t, 1, "interrupted")
		d.Hosts[0].Run("pidof", "helm").Want(t, 1)
		d.wantServing(t, "2.0.0")
	})
	require(t, "the next run starts, and is killed in the hook", func(t *testing.T) {
		inHook(t, "killed").Kill().Want(t, -1)
	})
	require(t, "the next starts too, and is killed with its helm", func(t *testing.T) {
		run := inHook(t, "orphaned")
		check(t, run.Signal(syscall.SIGSTOP)) // Or it would see helm end, and roll back.
		d.Hosts[0].Sh("kill -KILL $(pidof helm)").Must(t)
		run.Kill()
	})
	require(t, "the next recovers the release, and is killed as the pods change", func(t *testing.T) {
		d.worker.Run("rm", "/opt/shop/hold").Must(t)
		run := d.startDeploy(bundle)
		check(t, run.WaitFor("stuck in pending-upgrade"))
		d.await(t, "5.0.0", "{.spec.template.spec.containers[0].env[0].value}", "deployment", "shop-web")
		run.Kill().Want(t, -1)
	})
	d.deploy(t, bundle).Must(t)
	poller.wantNoFailure(t)
	d.wantServing(t, "5.0.0")
	d.deploy(t, bundle).Want(t, 0, nothingToDo)
	d.Kkbundle("status", "-f", "cluster.yaml").Must(t)
}

func (d *delivery) testRemoval(t *testing.T) {
	const (
		bundle = "shop-5c.tar.gz"
		addon  = "    - {name: archive, namespace: shop, sources: {chart: {path: archive}}}\n"
	)
	check(t, os.CopyFS(lab.Path("vendor/archive"), os.DirFS("testdata/deliver/archive")))
	d.addVolume(t, "archive")
	without := read(t, "cluster.yaml")
	write(t, "vendor/cluster.yaml", without+addon)
	d.deliver(t, bundle)
	d.vendor.carry(t, "cluster.yaml")
	defer write(t, "cluster.yaml", without)
	d.deploy(t, bundle).Must(t)

	write(t, "cluster.yaml", without)
	d.deploy(t, bundle).Want(t, 0, "--remove archive")
	equal(t, "its ready pods", d.get(t, "{.status.readyReplicas}", "deployment", "archive"), "1")

	d.deploy(t, bundle, "--remove", "archive").Must(t)
	d.cluster.Kubectl("get", "deployment", "archive").Want(t, 1, "NotFound")
	equal(t, "its claim", d.get(t, "{.status.phase}{.metadata.deletionTimestamp}", "pvc", "archive"), "Bound")
	next := d.deploy(t, bundle)
	next.Want(t, 0, nothingToDo)
	lacks(t, "the next run", next.Output(), "archive")
}

// addVolume makes a volume like the example's, under another name.
func (d *delivery) addVolume(t *testing.T, name string) {
	t.Helper()
	_, volume, _ := strings.Cut(read(t, "vendor/storage.yaml"), "---\n")
	check(t, d.cluster.Apply(replaced(t, volume, "shop", name)))
}

// deliver has the vendor run commands, and then carries a signed delta of the result.
func (d *delivery) deliver(t *testing.T, bundle string, commands ...string) {
	t.Helper()
	build := "kkbundle build -m manifest.yaml -f cluster.yaml --lock shop.lock --sign-key release.key --base shop-1.tar.gz -o " + bundle
	d.vendor.run(t, append(commands, build)...)
	d.vendor.carry(t, bundle)
	wantSmall(t, bundle)
}

func wantSmall(t *testing.T, delta string) {
	t.Helper()
	const limit = 50_000
	info, err := os.Stat(lab.Path(delta))
	check(t, err)
	if info.Size() > limit {
		t.Errorf("%s has %d bytes, for a few changed lines", delta, info.Size())
	}
}

func (d *delivery) startDeploy(bundle string, flags ...string) *lab.Process {
	return d.StartKkbundle(lab.Command{Args: append([]string{"deploy", "-a", bundle, "--base", "shop-1.tar.gz", "-f", "cluster.yaml", "--pubkey", "release.pub", "-y"}, flags...)})
}

func (d *delivery) deploy(t *testing.T, bundle string, flags ...string) lab.Result {
	t.Helper()
	result := d.startDeploy(bundle, flags...).Wait()
	d.wantNoSecret(t, result.Output())
	return result
}

func (d *delivery) wantNoSecret(t *testing.T, output string) {
	t.Helper()
	lacks(t, "the output", output, d.secrets...)
	logs, err := filepath.Glob(lab.Path("*.log"))
	check(t, err)
	for _, log := range logs {
		lacks(t, log, read(t, filepath.Base(log)), d.secrets...)
	}
}

// ask returns the shop's page. flags are for curl.
func (d *delivery) ask(t *testing.T, flags ...string) string {
	t.Helper()
	port := d.get(t, "{.spec.ports[0].nodePort}", "service", "shop-web")
	return d.Run(append([]string{"curl", "-sS", "--max-time", "10", d.worker.Address + ":" + port}, flags...)...).Must(t)
}

// wantServing checks, with no second try, that several answers in a row are of a version and have the first order.
func (d *delivery) wantServing(t *testing.T, version string) {
	t.Helper()
	for range 6 {
		if page := d.ask(t); !strings.HasPrefix(page, "shop "+version+"\n") || !strings.Contains(page, "orders: one kettle") {
			t.Fatalf("want shop %s with the first order, got:\n%s", version, page)
		}
	}
}

// poll asks the shop for the first order, which takes the database too.
func (d *delivery) poll(t *testing.T) *poller {
	t.Helper()
	return startPoller(t, d.worker, d.get(t, "{.spec.clusterIP}", "service", "shop-web"), "orders: one kettle")
}

// revisions lists those of the shop's release, as "1=superseded 2=deployed".
func (d *delivery) revisions(t *testing.T) string {
	t.Helper()
	return d.get(t, "{range .items[*]}{.metadata.labels.version}={.metadata.labels.status} {end}", "secrets", "--selector=owner=helm,name=shop")
}

// ofWorkloads matches the paths that change whenever an image is pushed or a pod is replaced.
// A push writes state.json again, so its content is compared instead.
var ofWorkloads = regexp.MustCompile(`^node\d:/(var/lib/(containerd/|etcd/|cni/|kubelet/(pods/|\w+_state$)|kkbundle/state\.json$)|mnt/registry/|data/shop/)`)

// wantOnlyWebChanged checks that do leaves the hosts' own files, their services and all other pods as they are.
func (d *delivery) wantOnlyWebChanged(t *testing.T, nodes []*lab.Host, do func()) {
	t.Helper()
	running := func() string {
		const containers = `{range .items[*]}{.metadata.name} {.status.containerStatuses[*].containerID}{"\n"}{end}`
		text := d.get(t, containers, "pods", "--all-namespaces", "--selector=app!=shop-web,!job-name")
		for _, h := range nodes {
			text += "\n" + h.Sh(`systemctl list-units --no-legend --plain --type=service --state=running 'k*' 'containerd*' 'registry*' |
				cut -d' ' -f1 | xargs systemctl show --property=Id,InvocationID
				sha256sum /var/lib/kkbundle/state.json`).Must(t)
		}
		return text
	}
	filesBefore := files(t, nodes...)
	runningBefore := running()
	contains(t, "what runs", runningBefore, "shop-database-0 containerd://", "Id=kubelet.service", "Id=containerd.service")
	do()
	equal(t, "what runs", running(), runningBefore)
	if paths := slices.DeleteFunc(changed(filesBefore, files(t, nodes...)), ofWorkloads.MatchString); len(paths) > 0 {
		t.Errorf("files changed:\n%s", strings.Join(paths, "\n"))
	}
}
