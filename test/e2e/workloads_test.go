//go:build e2e

package e2e

import (
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/kubelab"
)

// The ports at which the two backends are offered. Each is followed by the second backend's.
const (
	backendHostPort      = 8080
	backendNodePort      = 30080
	backendLocalNodePort = 30090
)

// tester is the container of most pods, in YAML's flow style.
const tester = `name: tester, image: "tester:lab", ` +
	`readinessProbe: {tcpSocket: {port: 3000}, periodSeconds: 1, timeoutSeconds: 10}`

// pod returns a pod that the scheduler puts on a node. Extra is more of its spec.
func pod(name, app, node, container, extra string) string {
	return fmt.Sprintf(`---
apiVersion: v1
kind: Pod
metadata: {name: %s, labels: {app: %s, name: %[1]s}}
spec:
  nodeSelector: {kubernetes.io/hostname: %[3]s}
  terminationGracePeriodSeconds: 1
  containers: [{%s}]
  %s
`, name, app, node, container, extra)
}

func deployment(app, extra string) string {
	return fmt.Sprintf(`---
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s}
spec:
  replicas: 1
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec:
      terminationGracePeriodSeconds: 1
      containers: [{%s}]
      %s
`, app, tester, extra)
}

func service(name, spec string) string {
	return fmt.Sprintf("---\napiVersion: v1\nkind: Service\nmetadata: {name: %s}\nspec: {ipFamilyPolicy: "+
		"PreferDualStack, %s}\n", name, spec)
}

// startClients runs a client on every node.
func (s *scene) startClients() []peer {
	var manifest string
	for _, n := range s.Nodes {
		manifest += pod("client-"+n.Name, "client", n.Name, tester, "")
	}
	s.Apply(manifest)
	return s.pods("client", len(s.Nodes))
}

// startPods runs the clients, and a backend on each side of the router.
func (s *scene) startPods() {
	var manifest string
	for i, node := range []string{"node1", "node3"} {
		name := "backend-" + node
		manifest += pod(name, "backend", node, tester+fmt.Sprintf(
			", ports: [{containerPort: 3000, hostPort: %[1]d}, {containerPort: 3000, hostPort: %[1]d, protocol: UDP}]",
			backendHostPort+i), "")
		const spec = `type: NodePort, externalTrafficPolicy: %s, selector: {name: %s}, ports: [` +
			`{name: tcp, port: 80, targetPort: 3000, nodePort: %[3]d}, ` +
			`{name: udp, port: 80, targetPort: 3000, nodePort: %[3]d, protocol: UDP}]`
		manifest += service(name, fmt.Sprintf(spec, "Cluster", name, backendNodePort+i))
		manifest += service(name+"-local", fmt.Sprintf(spec, "Local", name, backendLocalNodePort+i))
	}
	s.Apply(manifest)
	s.clients = s.startClients()
}

func (s *scene) backends() []peer { return s.pods("backend", 2) }

func (s *scene) clusterIPs(name string) []netip.Addr {
	s.t.Helper()
	object, err := kubelab.Get[corev1.Service](s.Cluster, "/api/v1/namespaces/default/services/"+name)
	lab.Must(s.t, "reading a Service", err)
	if len(object.Spec.ClusterIPs) != len(s.PodCIDRs) {
		s.t.Fatalf("the Service %s has the addresses %v", name, object.Spec.ClusterIPs)
	}
	return parseAddrs(object.Spec.ClusterIPs...)
}
