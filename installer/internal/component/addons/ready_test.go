package addons

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/render/workloads"
	"kkbundle.dev/kkbundle/installer/internal/testutil/clustertest"
)

const (
	dbPath   = "/apis/apps/v1/namespaces/shop/statefulsets/db"
	podsPath = "/api/v1/namespaces/shop/pods"
)

// db gives the cluster a StatefulSet of one pod, which has this status. A Job's pod with the same labels is crashing.
func db(ready int, status string) func(*clustertest.Cluster) {
	return func(c *clustertest.Cluster) {
		c.Objects[dbPath] = json.RawMessage(fmt.Sprintf(`{"spec": {"replicas": 1, "selector": {"matchLabels": {"app": "db"}}},
			"status": {"updatedReplicas": 1, "readyReplicas": %d}}`, ready))
		c.Objects[podsPath] = json.RawMessage(`{"items": [
			{"metadata": {"name": "db-0", "ownerReferences": [{"kind": "StatefulSet", "name": "db", "controller": true}]}, "status": {` + status + `}},
			{"metadata": {"name": "db-dump", "ownerReferences": [{"kind": "Job", "name": "db", "controller": true}]}, "status": {` + crashing + `}}]}`)
	}
}

func runningSince(start time.Time) string {
	return `"containerStatuses": [{"name": "main", "ready": true, "state": {"running": {"startedAt": "` + start.Format(time.RFC3339) + `"}}}]`
}

const (
	unbound  = `"phase": "Pending", "conditions": [{"status": "False", "message": "pod has unbound immediate PersistentVolumeClaims"}]`
	crashing = `"containerStatuses": [{"name": "main", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]`
)

func addonsReady(when workloads.When, object workloads.Object) func(*clustertest.Cluster) cluster.Observer {
	return func(c *clustertest.Cluster) cluster.Observer {
		w := workloads.Workload{Name: "addon db", Phase: workloads.PhaseAddons, Addon: &workloads.Addon{Name: "db", Namespace: "shop"}, When: when, Wait: []workloads.Object{object}}
		isHeld := lock{release: func() {}}
		return (&Deployer{Cluster: c.Cluster, api: c.API, all: []workloads.Workload{w}, lock: isHeld}).AddonsReady
	}
}

func TestAddonsReady(t *testing.T) {
	set := workloads.Object{Kind: "StatefulSet", Namespace: "shop", Name: "db"}
	wait := []string{"wait for addon db"}
	justStarted := func(c *clustertest.Cluster) { db(1, runningSince(time.Now()))(c) }
	clustertest.Test(t, addonsReady(workloads.AtTheEnd, set), []clustertest.Case{
		{Name: "it runs", Host: "cp1", Given: func(c *clustertest.Cluster) { db(1, runningSince(time.Now().Add(-time.Hour)))(c) }},
		{Name: "it has just started", Host: "cp1", Given: justStarted, Plan: wait},
		{Name: "it is Ready, and then crashes", Host: "cp1", Plan: wait, Error: "the pod db-0: CrashLoopBackOff", Given: func(c *clustertest.Cluster) {
			justStarted(c)
			c.After(3*time.Second, func() { db(0, crashing)(c) })
		}},
		{Name: "its controller has not seen the crash", Host: "cp1", Given: db(1, crashing), Plan: wait, Error: "statefulset/db is not steady yet"},
		{Name: "it has no volume", Host: "cp1", Given: db(0, unbound), Plan: wait, Error: "statefulset/db has 0 of 1 pods ready: the pod db-0: pod has unbound"},
		{Name: "it is gone", Host: "cp1", Plan: wait, Error: "statefulset/db does not exist in shop"},
	})
	clustertest.Test(t, addonsReady(workloads.Never, set), []clustertest.Case{{Name: "wait: false", Host: "cp1", Given: db(0, unbound)}})
	clustertest.Test(t, addonsReady(workloads.AtTheEnd, workloads.Object{Kind: "Job", Namespace: "shop", Name: "once"}), []clustertest.Case{{Name: "a Job that has been cleared away", Host: "cp1"}})
}

func TestAllOfANamespaceIsChecked(t *testing.T) {
	all := workloads.Object{Kind: "StatefulSet", Namespace: "shop"}
	check := clustertest.Doing(func(ctx context.Context, c *clustertest.Cluster, _ *cluster.Host) error {
		return judge{api: c.API()}.check(ctx, []workloads.Object{all})
	})
	clustertest.Test(t, check, []clustertest.Case{{Name: "one does not start", Host: "cp1", Error: "statefulset/db has 0 of 1", Given: func(c *clustertest.Cluster) {
		c.Objects[all.Path()] = json.RawMessage(`{"items": [{"metadata": {"name": "db"}}]}`)
		db(0, crashing)(c)
	}}})
}

func TestAReleaseWithNoRevisionOnRecord(t *testing.T) {
	for _, tc := range []struct {
		status, version, description string
		want                         bool
	}{
		{"deployed", "1.0.0", "Install complete", true},
		{"deployed", "1.1.0", "Upgrade complete", false},
		{"deployed", "1.0.0", "Rollback to 1", false},
		{"failed", "1.0.0", "", false},
	} {
		live := release{status: tc.status}
		live.Chart.Metadata.Version = tc.version
		live.Info.Description = tc.description
		if isOurs(live, about{}, "1.0.0") != tc.want {
			t.Errorf("%+v", tc)
		}
	}
}
