package upgrade

import (
	"errors"
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

func (c *cluster) addPodInExtraRange(n *lab.Node) *lab.Pod {
	c.API.Patch("/api/v1/nodes/"+n.Name,
		fmt.Sprintf(`{"metadata": {"annotations": {%q: %q}}}`, owned.ExtraRangesAnnotation, extraRange))
	testkit.WaitStatus(c.t, n, "has opened its extra range", func(s testkit.DaemonStatus) bool {
		for _, r := range s.Ranges {
			if r.Range == extraRange {
				return !r.Closed
			}
		}
		return false
	})
	return c.addPod(n, "extra")
}

// expose puts a LoadBalancer Service in front of a pod.
func (c *cluster) expose(pod *lab.Pod) (clusterIP, balancer netip.Addr) {
	c.API.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: web, namespace: default},
  spec: {type: LoadBalancer, ports: [{name: echo, port: %d}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4,
  metadata: {name: web, namespace: default, labels: {kubernetes.io/service-name: web}},
  endpoints: [{addresses: [%s], nodeName: %s}], ports: [{name: echo, port: %[1]d}]}`,
		lab.EchoPort, pod.Addrs[0], pod.Node.Name))
	lab.Eventually(c.t, "the Service has its address", func() error {
		service := testkit.Get[corev1.Service](c.API, "/api/v1/namespaces/default/services/web")
		if len(service.Status.LoadBalancer.Ingress) == 0 {
			return errors.New("it has none")
		}
		clusterIP = netip.MustParseAddr(service.Spec.ClusterIP)
		balancer = netip.MustParseAddr(service.Status.LoadBalancer.Ingress[0].IP)
		return nil
	})
	return clusterIP, balancer
}
