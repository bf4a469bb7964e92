// Package status observes the health of an installed cluster, and gathers what is needed to find a fault into an
// archive that may leave the site. It changes nothing.
//
// Secrets are kept out of that archive twice over: only listed files and commands are read, and all that is read is redacted.
package status

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
)

// questionLimit bounds each question, so that a broken part cannot hold up the report.
const questionLimit = 10 * time.Second

// Result is the verdict on one part of a cluster.
type Result string

// The results. Only Error makes a cluster unhealthy.
const (
	OK      Result = "ok"
	Warning Result = "warning"
	Error   Result = "error"
)

// Health is a verdict and, unless it is OK, the reason.
type Health struct {
	Result  Result `json:"result"`
	Problem string `json:"problem,omitempty"`
}

func healthOf(err error) Health {
	if err != nil {
		return Health{Error, err.Error()}
	}
	return Health{Result: OK}
}

// Report is the health of a cluster. Its JSON is a promise to scripts.
type Report struct {
	Cluster           string        `json:"cluster"`
	Healthy           bool          `json:"healthy"`
	KubernetesVersion string        `json:"kubernetesVersion,omitempty"`
	Hosts             []Host        `json:"hosts"`
	Nodes             []Node        `json:"nodes"`
	Etcd              Etcd          `json:"etcd"`
	Registries        []Registry    `json:"registries"`
	Addons            []Addon       `json:"addons"`
	Backups           []Backup      `json:"backups"`
	Certificates      []Certificate `json:"certificates"`
	// Unchecked is what could not be seen from one host with no Cluster file, or by a kubeconfig.
	Unchecked []string `json:"unchecked,omitempty"`

	// hasAllNodes means that Nodes leaves none out.
	hasAllNodes bool
	onlyAddons  bool
}

// newReport has empty lists, which scripts get in place of nulls.
func newReport(c *cluster.Cluster) *Report {
	return &Report{
		Cluster: c.State.Name, Hosts: []Host{}, Nodes: []Node{}, Etcd: Etcd{Members: []Member{}}, Registries: []Registry{}, Addons: []Addon{},
		Backups: []Backup{}, Certificates: []Certificate{},
	}
}

// ObserveAddons looks at a cluster that is reached by a kubeconfig. The rest of it may be others' to judge.
func ObserveAddons(ctx context.Context, c *cluster.Cluster) *Report {
	r := newReport(c)
	r.KubernetesVersion = c.Direct.Version
	r.Addons = append(r.Addons, observeAddons(ctx, c)...)
	r.Healthy = r.Count(Error) == 0
	r.Unchecked = []string{"the hosts, nodes, etcd, registry, backups and certificates"}
	r.onlyAddons = true
	return r
}

// Observe looks at everything at once. unreached says, by node name, why each host that is not connected is not.
func Observe(ctx context.Context, c *cluster.Cluster, unreached map[string]string) *Report {
	r := newReport(c)
	var wg sync.WaitGroup
	wg.Go(func() { r.Hosts = observeHosts(ctx, c, unreached) })
	wg.Go(func() { r.Certificates = append(r.Certificates, certificates(ctx, c)...) })
	if c.State.Settled || c.State.InitNode != "" {
		wg.Go(func() { r.Registries = append(r.Registries, observeRegistries(ctx, c)...) })
	}
	if c.State.Settled {
		r.KubernetesVersion = c.State.Decisions.KubernetesVersion
		r.Etcd.Type = c.State.Decisions.EtcdType
		wg.Go(func() { r.Nodes, r.hasAllNodes = observeNodes(ctx, c) })
		wg.Go(func() { r.Addons = append(r.Addons, observeAddons(ctx, c)...) })
		wg.Go(func() { r.Backups = append(r.Backups, observeBackups(ctx, c)...) })
		wg.Go(func() { r.Etcd.Members = append(r.Etcd.Members, observeMembers(ctx, c)...) })
	}
	wg.Wait()
	r.Healthy = r.Count(Error) == 0
	if h := here(c); h != nil {
		r.Healthy = r.Healthy && r.hasAllNodes
		r.Unchecked = r.unchecked(c, h)
	}
	return r
}

// Count returns how many parts have a result.
func (r *Report) Count(result Result) int { return count(r.verdicts(), result) }

// Redact passes every problem through redact, since other software wrote parts of them.
func (r *Report) Redact(redact func(string) string) {
	for _, h := range r.verdicts() {
		h.Problem = redact(h.Problem)
	}
}

func (r *Report) verdicts() []*Health {
	return slices.Concat(verdictsOf(r.Hosts), verdictsOf(r.Nodes), verdictsOf(r.Etcd.Members), verdictsOf(r.Registries),
		verdictsOf(r.Addons), verdictsOf(r.Backups), verdictsOf(r.Certificates))
}

func (h *Health) health() *Health { return h }

// verdictsOf points at the Health that each part embeds.
func verdictsOf[T any, P interface {
	*T
	health() *Health
}](parts []T) (verdicts []*Health) {
	for i := range parts {
		verdicts = append(verdicts, P(&parts[i]).health())
	}
	return verdicts
}

func count(verdicts []*Health, result Result) int {
	return len(slices.DeleteFunc(verdicts, func(h *Health) bool { return h.Result != result }))
}

// worsen adds a problem.
func (h *Health) worsen(result Result, problem string) {
	if h.Result != Error {
		h.Result = result
	}
	if h.Problem != "" {
		problem = h.Problem + "; " + problem
	}
	h.Problem = problem
}

// observeEach observes all items at once, each with its own deadline.
func observeEach[T, R any](ctx context.Context, items []T, observe func(context.Context, T) R) []R {
	results := make([]R, len(items))
	var wg sync.WaitGroup
	for i, item := range items {
		wg.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, questionLimit)
			defer cancel()
			results[i] = observe(ctx, item)
		})
	}
	wg.Wait()
	return results
}

func orDash(text string) string { return cmp.Or(text, "-") }
