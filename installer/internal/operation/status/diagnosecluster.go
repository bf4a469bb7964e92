package status

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/kube"
)

// gatheringLimit bounds the time for the Helm releases, and for each namespace.
const gatheringLimit = 5 * time.Minute

// kubectl is for tables, logs and descriptions of nodes, never whole objects: a pod's environment is full of passwords.
func kubectl(name, args string) source {
	return command(name, append([]string{cluster.BinDir + "/kubectl", "--kubeconfig", kube.AdminConf, "--request-timeout=20s",
		// A cache that cannot be made is done without, and the host stays as it is.
		"--cache-dir=/dev/null"}, strings.Fields(args)...)...)
}

func diagnoseCluster(ctx context.Context, a *Archive, c *cluster.Cluster) {
	collect(ctx, a, c.InitNode.Conn, "cluster", []source{
		kubectl("nodes", "get nodes --output=wide"),
		kubectl("pods", "get pods --all-namespaces --output=wide"),
		kubectl("events", "get events --all-namespaces --sort-by=.lastTimestamp"),
		kubectl("workloads", "get deployments,daemonsets,statefulsets,services --all-namespaces --output=wide"),
		kubectl("claims", "get persistentvolumeclaims --all-namespaces --output=wide"),
		kubectl("volumes", "get persistentvolumes --output=wide"),
		kubectl("storage-classes", "get storageclasses"),
		kubectl("nodes-described", "describe nodes"),
		kubectl("readyz", "get --raw=/readyz?verbose"),
	}, hostLimit)

	const name = "cluster/helm-releases.txt"
	revisions, err := helmRevisions(ctx, c.API())
	if err != nil {
		a.Gap(name, err)
	}
	a.Add(name, tail(revisionTable(revisions), entryLimit))
}

// revision is all that is taken from one revision of a Helm release. Its values, manifest and notes hold secrets.
// https://github.com/helm/helm/blob/v3.19.0/pkg/release/release.go
type revision struct {
	Namespace, Name string
	Version         int
	Info            struct {
		Status, Description string
		Deployed            string `json:"last_deployed"`
	}
	Chart struct {
		Metadata struct{ Name, Version, AppVersion string }
	}
}

// helmRevisions reads helm's Secrets, since a cluster with no charts of kkbundle's may have no helm. With an error, it returns those read so far.
func helmRevisions(ctx context.Context, api kube.Client) (all []revision, _ error) {
	ctx, cancel := context.WithTimeout(ctx, gatheringLimit)
	defer cancel()
	// Each may take a megabyte, so the pages are small.
	for query := (url.Values{"labelSelector": {"owner=helm"}, "limit": {"10"}}); ; {
		var page struct {
			Metadata struct{ Continue string }
			Items    []struct {
				Metadata kube.Metadata
				Data     struct{ Release []byte }
			}
		}
		if err := api.Get(ctx, "/api/v1/secrets?"+query.Encode(), &page); err != nil {
			return all, err
		}
		for _, secret := range page.Items {
			all = append(all, decodeRevision(secret.Metadata, secret.Data.Release))
		}
		if page.Metadata.Continue == "" {
			return all, nil
		}
		query.Set("continue", page.Metadata.Continue)
	}
}

// decodeRevision follows https://github.com/helm/helm/blob/v3.19.0/pkg/storage/driver/util.go
func decodeRevision(secret kube.Metadata, data []byte) revision {
	r := revision{Namespace: secret.Namespace, Name: secret.Labels["name"]}
	r.Version, _ = strconv.Atoi(secret.Labels["version"])
	r.Info.Status = secret.Labels["status"]
	text, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(data)))
	if err == nil {
		err = json.NewDecoder(io.LimitReader(text, 32<<20)).Decode(&r)
	}
	if err != nil {
		r.Info.Description = "its Secret cannot be decoded"
	}
	// The cause of a failure follows a colon, and may quote the manifest.
	r.Info.Description, _, _ = strings.Cut(r.Info.Description, ":")
	return r
}

func revisionTable(revisions []revision) []byte {
	slices.SortFunc(revisions, func(a, b revision) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Version, b.Version))
	})
	var text bytes.Buffer
	table := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "NAMESPACE\tRELEASE\tREVISION\tSTATUS\tCHART\tVERSION\tAPP VERSION\tUPDATED\tDESCRIPTION")
	for _, r := range revisions {
		chart := r.Chart.Metadata
		fmt.Fprintf(table, "%s\t%s\t%d\t%s\t%s\t%s\t%s\t%s\t%s\n", r.Namespace, r.Name, r.Version, r.Info.Status,
			orDash(chart.Name), orDash(chart.Version), orDash(chart.AppVersion), orDash(r.Info.Deployed), r.Info.Description)
	}
	_ = table.Flush() // A buffer takes it all.
	return text.Bytes()
}

// diagnoseNamespace gathers an application's workloads, events and logs. It reports false if there is no such namespace.
func diagnoseNamespace(ctx context.Context, a *Archive, c *cluster.Cluster, namespace string, budget int) (exists bool) {
	ctx, cancel := context.WithTimeout(ctx, gatheringLimit)
	defer cancel()
	dir := "namespaces/" + namespace
	if exists, err := c.API().Exists(ctx, "/api/v1/namespaces/"+namespace); err == nil && !exists {
		a.Gap(dir, "there is no such namespace")
		return false
	}
	in := " --namespace=" + namespace
	const state = ":.status.containerStatuses[*]."
	list := []source{
		kubectl("workloads", "get deployments,replicasets,statefulsets,daemonsets,jobs,cronjobs,pods,services,endpoints,ingresses,persistentvolumeclaims --output=wide"+in),
		kubectl("containers", "get pods --output=custom-columns=POD:.metadata.name,CONTAINERS"+state+"name,RESTARTS"+state+"restartCount,WAITING"+state+
			"state.waiting.reason,LAST-END"+state+"lastState.terminated.reason,LAST-EXIT-CODE"+state+"lastState.terminated.exitCode"+in),
		kubectl("events", "get events --sort-by=.lastTimestamp"+in),
	}
	var pods []kube.Pod
	err := c.API().Each(ctx, "/api/v1/namespaces/"+namespace+"/pods", func(object json.RawMessage) error {
		pods = append(pods, kube.Pod{})
		return json.Unmarshal(object, &pods[len(pods)-1])
	})
	nodes, nodesErr := c.API().Nodes(ctx)
	if err = cmp.Or(err, nodesErr); err != nil {
		a.Gap(dir+"/logs", err)
	}
	pods = slices.DeleteFunc(pods, func(pod kube.Pod) bool {
		isSilent := slices.ContainsFunc(nodes, func(node kube.Node) bool {
			ready, _ := node.Status.Conditions.Ready()
			return node.Metadata.Name == pod.Spec.NodeName && ready.Status == "Unknown"
		})
		if isSilent { // Each request would wait out its time.
			a.Gap(dir+"/logs/"+pod.Metadata.Name, "the kubelet of "+pod.Spec.NodeName+" does not report")
		}
		return isSilent
	})
	collect(ctx, a, c.InitNode.Conn, dir, append(list, logSources(pods)...), budget)
	return true
}

// logSources lists the log of each container that has run, and of its previous run. Pods in trouble come first, while there is room.
func logSources(pods []kube.Pod) []source {
	var troubled, others []source
	for _, pod := range pods {
		list := &troubled
		if pod.IsReady() || pod.Status.Phase == "Succeeded" {
			list = &others
		}
		for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			name := "logs/" + pod.Metadata.Name + "/" + c.Name
			args := fmt.Sprintf("logs --namespace=%s %s --container=%s --tail=%d", pod.Metadata.Namespace, pod.Metadata.Name, c.Name, logLines)
			if c.State.Waiting == nil || c.RestartCount > 0 {
				*list = append(*list, kubectl(name, args))
			}
			if c.RestartCount > 0 {
				*list = append(*list, kubectl(name+".previous", args+" --previous"))
			}
		}
	}
	return append(troubled, others...)
}
