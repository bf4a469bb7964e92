package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/engine"
)

// An admission webhook that fails closed refuses what its own pod needs in order to start: nodes, leases, kube-proxy and the network.
// While a cluster is brought back, it is therefore narrowed. What is created or changed in users' namespaces stays under its control.
// https://kubernetes.io/docs/concepts/cluster-administration/admission-webhooks-good-practices/#avoid-dependency-loops

// exemptionAnnotation holds a configuration's webhooks as they were, so that any later run can put them back.
const exemptionAnnotation = "kkbundle.dev/before-exemption"

type webhookConfiguration struct {
	Metadata Metadata
	Webhooks []struct {
		webhookScope
		FailurePolicy string
		ClientConfig  struct {
			Service struct{ Namespace, Name string }
		}
	}
	path string
}

// webhookScope is what a webhook covers. As an item of a strategic merge patch, it replaces exactly that.
type webhookScope struct {
	Name              string        `json:"name"`
	Rules             []webhookRule `json:"rules"`
	NamespaceSelector struct {
		MatchExpressions []labelRequirement `json:"matchExpressions"`
	} `json:"namespaceSelector"`
}

type labelRequirement struct {
	Key      string   `json:"key"`
	Operator string   `json:"operator"`
	Values   []string `json:"values,omitempty"`
}

type webhookRule struct {
	APIGroups   []string `json:"apiGroups"`
	APIVersions []string `json:"apiVersions"`
	Operations  []string `json:"operations"`
	Resources   []string `json:"resources"`
	Scope       string   `json:"scope,omitempty"`
}

func (r webhookRule) coversBuiltIns() bool {
	return slices.ContainsFunc(r.APIGroups, func(group string) bool {
		return !strings.Contains(group, ".") || slices.Contains([]string{"coordination", "discovery", "certificates", "rbac.authorization"}, strings.TrimSuffix(group, ".k8s.io"))
	})
}

// coversEndpoints reports whether it keeps the API servers from publishing their addresses, which they do in the namespace default.
func (r webhookRule) coversEndpoints() bool {
	return r.coversBuiltIns() && slices.ContainsFunc(r.Resources, func(name string) bool { return strings.HasPrefix(name, "*") || strings.HasPrefix(name, "endpoint") })
}

// narrowed returns the scope without the objects that are in no namespace or in one of these, and without deletions.
// With no namespaces, it leaves out all of Kubernetes' own kinds.
func (s webhookScope) narrowed(namespaces []string) webhookScope {
	next := s
	next.Rules = nil
	for _, r := range s.Rules {
		if !r.coversBuiltIns() {
			next.Rules = append(next.Rules, r)
			continue
		}
		operations := slices.DeleteFunc([]string{"CREATE", "UPDATE", "CONNECT"}, func(operation string) bool {
			return !slices.Contains(r.Operations, operation) && !slices.Contains(r.Operations, "*")
		})
		if r.Scope != "Cluster" && len(operations) > 0 && len(namespaces) > 0 {
			next.Rules = append(next.Rules, webhookRule{r.APIGroups, r.APIVersions, operations, r.Resources, "Namespaced"})
		}
	}
	if len(namespaces) == 0 {
		return next
	}
	if slices.ContainsFunc(s.Rules, webhookRule.coversEndpoints) {
		namespaces = append(slices.Clone(namespaces), "default")
	}
	next.NamespaceSelector.MatchExpressions = append(slices.Clone(s.NamespaceSelector.MatchExpressions), labelRequirement{"kubernetes.io/metadata.name", "NotIn", namespaces})
	return next
}

func (c Client) webhookConfigurations(ctx context.Context) (all []webhookConfiguration, _ error) {
	for _, kind := range []string{"mutating", "validating"} {
		path := "/apis/admissionregistration.k8s.io/v1/" + kind + "webhookconfigurations"
		list, err := Items[webhookConfiguration](ctx, c, path)
		if err != nil {
			return nil, err
		}
		for _, config := range list {
			config.path = path + "/" + config.Metadata.Name
			all = append(all, config)
		}
	}
	return all, nil
}

// ExemptFromWebhooks narrows every webhook that fails closed on Kubernetes' own kinds.
// byNamespace says that namespaces have their names as labels, as they do from v1.21.
func (c Client) ExemptFromWebhooks(ctx context.Context, byNamespace bool) error {
	configs, err := c.webhookConfigurations(ctx)
	var namespaces []string
	if byNamespace {
		namespaces = exemptNamespaces(configs)
	}
	for _, config := range configs {
		var before, after []webhookScope
		for _, hook := range config.Webhooks {
			if hook.FailurePolicy != "Ignore" && slices.ContainsFunc(hook.Rules, webhookRule.coversBuiltIns) {
				before = append(before, hook.webhookScope)
				after = append(after, hook.narrowed(namespaces))
			}
		}
		if err == nil && len(before) > 0 && config.Metadata.Annotations[exemptionAnnotation] == "" {
			text, _ := json.Marshal(before) // It holds only strings.
			err = c.setWebhooks(ctx, config, after, new(string(text)))
		}
	}
	return err
}

// exemptNamespaces returns those of the system, and those in which webhooks run.
func exemptNamespaces(configs []webhookConfiguration) []string {
	names := []string{"kube-system", "kube-node-lease", "kube-public"}
	for _, config := range configs {
		for _, hook := range config.Webhooks {
			if name := hook.ClientConfig.Service.Namespace; name != "" && hook.FailurePolicy != "Ignore" && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

func (c Client) setWebhooks(ctx context.Context, config webhookConfiguration, scopes []webhookScope, annotation *string) error {
	patch := Object{"metadata": Object{"annotations": Object{exemptionAnnotation: annotation}}}
	if len(scopes) > 0 {
		patch["webhooks"] = scopes
	}
	return c.Patch(ctx, config.path, patch)
}

// ExemptingWebhooksRun returns an error that names a narrowed webhook whose Service has no ready pod. It is engine.Lasting if there is no such Service.
func (c Client) ExemptingWebhooksRun(ctx context.Context) (absent error) {
	configs, err := c.webhookConfigurations(ctx)
	if err != nil {
		return err
	}
	for _, config := range configs {
		for _, hook := range config.Webhooks {
			service := hook.ClientConfig.Service
			if service.Name == "" || hook.FailurePolicy == "Ignore" || config.Metadata.Annotations[exemptionAnnotation] == "" {
				continue
			}
			var endpoints struct {
				Subsets []struct{ Addresses []struct{} }
			}
			found, err := c.Find(ctx, CorePath(service.Namespace, "endpoints", service.Name), &endpoints)
			isReady := slices.ContainsFunc(endpoints.Subsets, func(s struct{ Addresses []struct{} }) bool { return len(s.Addresses) > 0 })
			problem := fmt.Errorf("the admission webhook %s has no ready pod behind the Service %s/%s", hook.Name, service.Namespace, service.Name)
			switch {
			case err != nil || (found && !isReady):
				return cmp.Or(err, problem)
			case !found:
				absent = engine.Lasting(problem)
			}
		}
	}
	return absent
}

// EndExemption puts back what ExemptFromWebhooks narrowed, in any run.
func (c Client) EndExemption(ctx context.Context) error {
	configs, err := c.webhookConfigurations(ctx)
	for _, config := range configs {
		text := config.Metadata.Annotations[exemptionAnnotation]
		if err != nil || text == "" {
			continue
		}
		var before, back []webhookScope
		if err := json.Unmarshal([]byte(text), &before); err != nil {
			return fmt.Errorf("the annotation %s of %s: %w", exemptionAnnotation, config.path, err)
		}
		for _, hook := range config.Webhooks { // Its owner may have taken some out meanwhile.
			if i := slices.IndexFunc(before, func(s webhookScope) bool { return s.Name == hook.Name }); i >= 0 {
				back = append(back, before[i])
			}
		}
		err = c.setWebhooks(ctx, config, back, nil)
	}
	return err
}
