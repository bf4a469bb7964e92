package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/internal/catalog"
)

const limit = 5 * time.Minute

// Health returns the observer of one node: it is Ready, its system pods are, its pods are on the pod network, and cluster DNS answers it.
func Health(c *cluster.Cluster) cluster.Observer {
	return func(ctx context.Context, h *cluster.Host) (engine.Work, error) {
		if c.State.Decisions.Network == catalog.NetworkNone {
			c.Notef("with no network plugin, nodes do not become Ready and DNS does not run: only the system pods that need none are checked")
		}
		if c.Up() && h.Joined() && CheckNode(ctx, c, h) == nil {
			return nil, nil
		}
		return WaitForNode(c, h), nil
	}
}

// Works is Health for a node that the run disturbs, so that how it is beforehand says nothing.
func Works(c *cluster.Cluster) cluster.Observer {
	return func(_ context.Context, h *cluster.Host) (engine.Work, error) { return WaitForNode(c, h), nil }
}

// WaitForNode is Await as a change.
func WaitForNode(c *cluster.Cluster, h *cluster.Host) engine.Work {
	return engine.Do("wait for the node, its system pods and cluster DNS to work", func(ctx context.Context) error { return AwaitNode(ctx, c, h) })
}

// NetworkPod returns the observer that waits for the network plugin's own pods on a node. Its old routes may outlive one that cannot start.
func NetworkPod(c *cluster.Cluster) cluster.Observer {
	prefix := c.State.Decisions.Plugin().PodPrefix
	if prefix == "" {
		return cluster.Sequence()
	}
	return cluster.Always("wait for the network plugin's pod", func(ctx context.Context, h *cluster.Host) error {
		return await(ctx, c, h, func() error {
			pods, err := c.API().Pods(ctx, kube.PodsPath(h.Name))
			for _, pod := range pods {
				if strings.HasPrefix(pod.Metadata.Name, prefix) && !pod.HasEnded() && (pod.IsOver() || !pod.IsReady()) {
					problem, container := pod.Problem()
					return &podError{pod.Metadata.Name, h.Name, container, problem}
				}
			}
			return err
		})
	})
}

// AwaitNode waits until Check passes, and otherwise explains why it does not.
func AwaitNode(ctx context.Context, c *cluster.Cluster, h *cluster.Host) error {
	return await(ctx, c, h, func() error { return CheckNode(ctx, c, h) })
}

func await(ctx context.Context, c *cluster.Cluster, h *cluster.Host, check func() error) error {
	err := engine.Until(ctx, limit, 500*time.Millisecond, check)
	if pod, ok := errors.AsType[*podError](err); ok {
		if on := c.Host(pod.node); on != nil && pod.container != "" {
			containers := c.Containers(on)
			return engine.Explain(err, containers.Log(ctx, pod.container), "see 'kubectl -n kube-system describe pod "+pod.name+"', then run the same command again")
		}
	}
	return converge.ExplainUnit(ctx, h.Conn, KubeletUnit, err)
}

// CheckNode looks at one node once, and returns the first thing that is wrong with it.
func CheckNode(ctx context.Context, c *cluster.Cluster, h *cluster.Host) error {
	var node kube.Node
	if err := c.API().Get(ctx, kube.NodePath(h.Name), &node); err != nil {
		return err
	}
	networked := c.State.Decisions.Network != catalog.NetworkNone
	if condition, ready := node.Status.Conditions.Ready(); !ready && networked {
		return fmt.Errorf("the node is not Ready: %s", condition.Message)
	}
	if err := systemPods(ctx, c, h); err != nil || !networked {
		return err
	}
	if err := podAddresses(ctx, c, node); err != nil {
		return err
	}
	if h == c.InitNode {
		if _, err := podsReady(ctx, c, kube.DNSSelector, "kube-dns"); err != nil {
			return err
		}
	}
	if c.Spec.Kubernetes.DisableKubeProxy && !c.State.Decisions.Plugin().ReplacesKubeProxy {
		c.Notef("with no kube-proxy, Services do not work until something replaces it: DNS is not checked")
		return nil
	}
	return dns(ctx, c, h)
}

func systemPods(ctx context.Context, c *cluster.Cluster, h *cluster.Host) error {
	expected := StaticPods(c, h)
	if c.LoadBalancer() == cluster.HAProxy && !h.IsControlPlane() {
		expected = append(expected, "kube-haproxy")
	}
	if !c.Spec.Kubernetes.DisableKubeProxy {
		expected = append(expected, "kube-proxy")
	}
	_, err := podsReady(ctx, c, "fieldSelector="+url.QueryEscape("spec.nodeName="+h.Name), expected...)
	return err
}

type podError struct{ name, node, container, problem string }

func (e *podError) Error() string {
	return fmt.Sprintf("the pod %s is not ready: %s", e.name, e.problem)
}

// podsReady checks that the pods of a query include each expected application, and counts those that are ready.
// Others in kube-system are the user's: an addon's trouble is not the cluster's.
func podsReady(ctx context.Context, c *cluster.Cluster, query string, expected ...string) (count int, _ error) {
	pods, err := c.API().Pods(ctx, kube.SystemPath("pods", "")+"?"+query)
	if err != nil {
		return 0, err
	}
	for _, app := range expected {
		before := count
		for _, pod := range pods {
			labels := pod.Metadata.Labels
			isApp := labels["component"] == app || labels["k8s-app"] == app
			if !isApp || pod.IsOver() {
				continue
			}
			if _, ready := pod.Status.Conditions.Ready(); ready {
				count++
			} else if pod.Spec.NodeName == "" || c.Host(pod.Spec.NodeName) != nil {
				problem, container := pod.Problem()
				return count, &podError{pod.Metadata.Name, pod.Spec.NodeName, container, problem}
			}
		}
		if count == before {
			return count, fmt.Errorf("there is no %s pod", app)
		}
	}
	return count, nil
}

// multusAnnotation marks a pod whose address is rightly outside the pod CIDR.
// https://github.com/k8snetworkplumbingwg/multus-cni/blob/v3.9.3/docs/configuration.md
const multusAnnotation = "v1.multus-cni.io/default-network"

// podAddresses finds a pod that another CNI configuration than the cluster's has networked. It is Ready, and other nodes cannot reach it.
func podAddresses(ctx context.Context, c *cluster.Cluster, node kube.Node) error {
	cidrs := c.Spec.Network.PodCIDRs()
	plugin := c.State.Decisions.Plugin()
	if plugin.Bridged && len(node.Spec.PodCIDRs) > 0 {
		cidrs = node.Spec.PodCIDRs
	}
	pods, err := c.API().Pods(ctx, kube.PodsPath(node.Metadata.Name))
	for _, pod := range pods {
		isMarked := pod.Metadata.Annotations[multusAnnotation] != "" || pod.Metadata.Annotations[plugin.AddressAnnotation] != ""
		if pod.Spec.HostNetwork || pod.IsOver() || isMarked || len(pod.Addresses()) == 0 {
			continue
		}
		address := pod.Addresses()[0]
		if !slices.ContainsFunc(cidrs, func(cidr netip.Prefix) bool { return cidr.Contains(address) }) {
			cause := fmt.Errorf("the pod %s/%s has the address %s, outside the node's pod CIDR %v", pod.Metadata.Namespace, pod.Metadata.Name, address, cidrs)
			return engine.Explain(cause, nil, "move other networks' files out of /etc/cni/net.d on "+node.Metadata.Name+", delete the pod, then run the same command again")
		}
	}
	return err
}
