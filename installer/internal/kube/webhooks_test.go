package kube

import (
	"fmt"
	"strings"
	"testing"
)

func TestANarrowedWebhookStillCoversUsersObjects(t *testing.T) {
	rule := func(group, operations, resource, scope string) webhookRule {
		return webhookRule{[]string{group}, []string{"v1"}, strings.Fields(operations), []string{resource}, scope}
	}
	system := []string{"kube-system"}
	for name, c := range map[string]struct {
		rule       webhookRule
		namespaces []string
		want       string
	}{
		"pods":              {rule("", "CREATE DELETE", "pods", "*"), system, "[{[] [v1] [CREATE] [pods] Namespaced}] [kube-system]"},
		"everything":        {rule("*", "*", "*", ""), system, "[{[*] [v1] [CREATE UPDATE CONNECT] [*] Namespaced}] [kube-system default]"},
		"nodes":             {rule("", "UPDATE", "nodes", "Cluster"), system, "[] [kube-system]"},
		"leases, on v1.20":  {rule("coordination.k8s.io", "UPDATE", "leases", ""), nil, "[]"},
		"a kind of its own": {rule("example.com", "DELETE", "shops", "Cluster"), nil, "[{[example.com] [v1] [DELETE] [shops] Cluster}]"},
	} {
		scope := webhookScope{Rules: []webhookRule{c.rule}}.narrowed(c.namespaces)
		got := fmt.Sprint(scope.Rules)
		for _, requirement := range scope.NamespaceSelector.MatchExpressions {
			got += fmt.Sprint(" ", requirement.Values)
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
