//go:build e2e

package e2e

import (
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/e2e/lab"
	"kkbundle.dev/kkbundle/e2e/lab/upstream"
)

// A vendor has a copy of examples/application, Docker and the lab's upstream. The operator gets only what is carried.
type vendor struct {
	lab   *lab.Lab
	shell lab.Command
}

// newVendor runs Docker's daemon on h, where it pulls from upstream.
func (s *scenario) newVendor(t *testing.T, h *lab.Host) *vendor {
	t.Helper()
	const port = "2375"
	for _, runtime := range []upstream.Runtime{upstream.WithContainerd, upstream.WithDocker} {
		check(t, s.Upstream.Prepare(t.Context(), upstream.Manifest{Runtime: runtime}))
	}
	check(t, h.Copy(s.Upstream.File(upstream.DockerURL), "/srv/site/docker.tgz"))
	h.Sh("tar -xzf /srv/site/docker.tgz -C /usr/local/bin --strip-components=1").Must(t)
	stop, err := h.ServeUpstream()
	check(t, err)
	t.Cleanup(stop)
	daemon := "tcp://" + net.JoinHostPort(h.Address, port)
	s.serve(t, h, port, "dockerd", "--host="+daemon, "--tls=false", "--bridge=none", "--iptables=false", "--registry-mirror=http://"+upstream.RegistryAddress)

	kkbundle, err := s.Binary()
	check(t, err)
	check(t, os.Mkdir(lab.Path("bin"), 0o755))
	check(t, os.Symlink(kkbundle, lab.Path("bin/kkbundle")))
	check(t, os.Symlink(s.Upstream.Path("debs/usr/bin/docker"), lab.Path("bin/docker")))
	check(t, os.CopyFS(lab.Path("vendor"), os.DirFS("../examples/application")))
	env := []string{"PATH=" + lab.Path("bin") + ":/usr/bin:/bin", "DOCKER_HOST=" + daemon}
	return &vendor{s.Lab, lab.Command{Dir: lab.Path("vendor"), Env: env}}
}

// follow runs a part of the guide, with upstream in reach.
func (v *vendor) follow(t *testing.T, part string) {
	t.Helper()
	stop, err := v.lab.ServeUpstream()
	check(t, err)
	defer stop()
	follow(t, v.lab, withMirrors(t, part), v.shell)
}

// run is follow for commands that the guide does not have.
func (v *vendor) run(t *testing.T, commands ...string) {
	t.Helper()
	v.follow(t, "```sh\n"+strings.Join(commands, "\n")+"\n```\n")
}

// release returns the commands that set the chart's version and the database's tag, build both images, and save them.
func release(version, databaseTag string) string {
	return strings.NewReplacer("VERSION", version, "TAG", databaseTag).Replace(`sed -i 's/^version: .*/version: VERSION/' chart/Chart.yaml
sed -i 's/^  tag: .*/  tag: "TAG"/' chart/values.yaml
docker build -q -t example.com/shop/web:VERSION web
docker build -q -t example.com/shop/database:TAG database
docker save -o images.tar example.com/shop/web:VERSION example.com/shop/database:TAG`)
}

// carry gives files to the operator.
func (v *vendor) carry(t *testing.T, names ...string) {
	t.Helper()
	for _, name := range names {
		v.lab.Run("cp", filepath.Join(v.shell.Dir, name), lab.Dir).Must(t)
	}
}

// edit replaces a text in a file of the operator's directory.
func edit(t *testing.T, name, old, replacement string) {
	t.Helper()
	write(t, name, replaced(t, read(t, name), old, replacement))
}

var (
	numberedHeading = regexp.MustCompile(`(?m)^## \d+\. `)
	yamlBlock       = regexp.MustCompile("(?s)```yaml\n(.*?)```\n")
)

// applicationsGuide returns the numbered sections of the guide, from 1. It checks that the YAML in them is the example's, and leaves that out.
func applicationsGuide(t *testing.T) []string {
	t.Helper()
	page, err := os.ReadFile("../docs/guides/applications.md")
	check(t, err)
	example := here(t, "../examples/application", nil, "cat", "manifest.yaml", "cluster.yaml", "addons.yaml") + "\n"
	for _, block := range yamlBlock.FindAllStringSubmatch(string(page), -1) {
		contains(t, "the example", example, block[1])
	}
	steps, _, _ := strings.Cut(yamlBlock.ReplaceAllString(string(page), ""), "<!-- end of the steps -->")
	return numberedHeading.Split(withLabAddresses(t, steps), -1)
}
