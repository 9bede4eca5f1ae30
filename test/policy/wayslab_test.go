package policy

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/policymodel"
	"github.com/podway/podway/test/testkit"
)

// wayPort is a port of every backend. Its offset sets its Service port, NodePort and hostPort apart.
type wayPort struct {
	protocol corev1.Protocol
	number   int32
	name     string
	offset   int
}

var (
	judgedPorts = []wayPort{{corev1.ProtocolTCP, 80, "judged-tcp", 0}, {corev1.ProtocolUDP, 81, "judged-udp", 1}}
	echoPort    = wayPort{corev1.ProtocolTCP, lab.EchoPort, "echo-tcp", 2}
	wayPorts    = append(slices.Clone(judgedPorts), echoPort, wayPort{corev1.ProtocolUDP, lab.EchoPort, "echo-udp", 2})

	// The second node has these too. It reports the first pair as its ExternalIPs, and the other not at all.
	externalAddrs = []netip.Addr{netip.MustParseAddr("192.168.1.112"), netip.MustParseAddr("fd00:1::112")}
	floatingAddrs = []netip.Addr{netip.MustParseAddr("192.168.1.212"), netip.MustParseAddr("fd00:1::212")}
)

func servicePortOf(port wayPort) uint16           { return uint16(500 + port.offset) }
func nodePortOf(backend int, port wayPort) uint16 { return uint16(30000 + 10*backend + port.offset) }
func hostPortOf(backend int, port wayPort) uint16 { return uint16(7000 + 10*backend + port.offset) }

func familyOf(addr netip.Addr) int {
	if addr.Is4() {
		return 0
	}
	return 1
}

// ways is pods on three nodes, each behind a hostPort and a Service with every kind of address.
type ways struct {
	pods  []*lab.Pod
	taps  []*tap
	slots []policymodel.Slot
	// backends are the Services of the pods, and then one whose endpoint is outside the cluster.
	backends []policymodel.Service
	nodes    map[string][]netip.Addr
	seed     uint64
	detours  int
}

func newWays(s *scene) *ways {
	w := &ways{nodes: map[string][]netip.Addr{}}
	for _, n := range s.Nodes {
		w.nodes[n.Name] = n.Addrs
	}
	s.addAddresses(s.Nodes[1])
	w.nodes[s.Nodes[1].Name] = slices.Concat(s.Nodes[1].Addrs, externalAddrs)
	for i, node := range []int{0, 0, 1, 2} {
		n := s.Nodes[node]
		pod := n.NewPod(fmt.Sprintf("%s/pod-%d", policymodel.Namespaces[i%len(policymodel.Namespaces)], i))
		var mappings []map[string]any
		for _, port := range wayPorts {
			mappings = append(mappings, map[string]any{
				"hostPort": hostPortOf(i, port), "containerPort": port.number,
				"protocol": strings.ToLower(string(port.protocol)),
			})
		}
		pod.Runtime.CapabilityArgs = map[string]any{"portMappings": mappings}
		lab.Must(s, "adding a pod", pod.Add())
		w.pods, w.taps = append(w.pods, pod), append(w.taps, newTap(s, pod.Host))
		w.slots = append(w.slots, policymodel.Slot{Node: n.Name, Addrs: pod.Addrs})
		w.backends = append(w.backends, s.serve(i, pod.Addrs, n.Name))
	}
	newTap(s, s.Outside)
	w.backends = append(w.backends, s.serve(len(w.pods), s.OutsideAddrs, ""))
	// Checksums are then made in software, before and after the first node rewrites a packet, and so are checked.
	w.pods[0].Run(testkit.Path("ethtool"), "-K", "eth0", "tx", "off")
	s.Nodes[0].Run(testkit.Path("ethtool"), "-K", "eth0", "tx", "off")
	return w
}

func (s *scene) addAddresses(n *lab.Node) {
	for _, addr := range slices.Concat(externalAddrs, floatingAddrs) {
		// A deprecated address is never picked as a source.
		n.Run(testkit.Path("ip"), "addr", "add", netip.PrefixFrom(addr, addr.BitLen()).String(), "dev", "eth0",
			"preferred_lft", "0", "nodad")
	}
	s.API.Patch("/api/v1/nodes/"+n.Name+"/status", fmt.Sprintf(`{"status": {"addresses": [
		{"type": "InternalIP", "address": %q}, {"type": "InternalIP", "address": %q},
		{"type": "ExternalIP", "address": %q}, {"type": "ExternalIP", "address": %q}]}}`,
		n.Addrs[0], n.Addrs[1], externalAddrs[0], externalAddrs[1]))
}

// serve makes the Service of a backend.
func (s *scene) serve(backend int, endpoint []netip.Addr, node string) policymodel.Service {
	const services = "/api/v1/namespaces/default/services"
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("backend-", backend)},
		Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeLoadBalancer, IPFamilyPolicy: new(corev1.IPFamilyPolicyRequireDualStack),
			ClusterIP:   fmt.Sprint("10.96.0.5", backend),
			ClusterIPs:  []string{fmt.Sprint("10.96.0.5", backend), fmt.Sprint("fd00:10:96::5", backend)},
			ExternalIPs: []string{fmt.Sprint("198.51.100.1", backend), fmt.Sprint("2001:db8:5::1", backend)},
		},
		Status: corev1.ServiceStatus{LoadBalancer: corev1.LoadBalancerStatus{Ingress: []corev1.LoadBalancerIngress{
			{IP: fmt.Sprint("198.51.100.2", backend)}, {IP: fmt.Sprint("2001:db8:5::2", backend)},
		}}},
	}
	for _, port := range wayPorts {
		service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{
			Name: port.name, Protocol: port.protocol, Port: int32(servicePortOf(port)),
			NodePort: int32(nodePortOf(backend, port)), TargetPort: intstr.FromInt32(port.number),
		})
	}
	object, err := json.Marshal(service)
	lab.Must(s, "encoding a Service", err)
	s.API.Create(services, string(object))
	s.API.Patch(services+"/"+service.Name+"/status", string(object))
	s.endpoints(service.Name, endpoint, node, wayPorts)
	return policymodel.Service{Object: service, Endpoint: endpoint}
}

// endpoints writes the slices of a Service with one endpoint, which is on no node if that is "".
func (s *scene) endpoints(service string, addrs []netip.Addr, node string, ports []wayPort) {
	var list []string
	for _, port := range ports {
		list = append(list, fmt.Sprintf("{name: %s, protocol: %s, port: %d}", port.name, port.protocol, port.number))
	}
	for i, family := range []string{"IPv4", "IPv6"} {
		s.API.Apply(fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice,
			metadata: {name: %s-%d, namespace: default, labels: {kubernetes.io/service-name: %[1]s}},
			addressType: %[3]s, endpoints: [{addresses: ["%s"], nodeName: %s}], ports: [%s]}`,
			service, i, family, addrs[i], cmp.Or(node, "null"), strings.Join(list, ", ")))
	}
}

// waysTo returns every address and port that leads to a port of a backend.
func (w *ways) waysTo(backend int, port wayPort) (to []netip.AddrPort) {
	service := w.backends[backend]
	for _, addr := range service.Endpoint {
		to = append(to, netip.AddrPortFrom(addr, uint16(port.number)))
	}
	addrs := slices.Concat(service.Object.Spec.ClusterIPs, service.Object.Spec.ExternalIPs)
	for _, ingress := range service.Object.Status.LoadBalancer.Ingress {
		addrs = append(addrs, ingress.IP)
	}
	for _, addr := range addrs {
		to = append(to, netip.AddrPortFrom(netip.MustParseAddr(addr), servicePortOf(port)))
	}
	if backend < len(w.pods) {
		for _, addr := range w.nodes[w.pods[backend].Node.Name] {
			to = append(to, netip.AddrPortFrom(addr, hostPortOf(backend, port)))
		}
	}
	return append(to, w.nodePortsOf(backend, port)...)
}

func (w *ways) nodePortsOf(backend int, port wayPort) (to []netip.AddrPort) {
	for _, addrs := range w.nodes {
		for _, addr := range addrs {
			to = append(to, netip.AddrPortFrom(addr, nodePortOf(backend, port)))
		}
	}
	return to
}

func (w *ways) nextSeed() uint64 {
	w.seed++
	return w.seed
}

// world returns a random world with the Services and hostPorts.
func (w *ways) world(seed uint64) policymodel.World {
	others := slices.Clone(w.backends[len(w.pods)].Endpoint)
	for _, pod := range w.pods {
		others = append(others, pod.Node.Addrs...)
	}
	world := policymodel.Random(seed, w.slots, others)
	world.Services, world.Nodes = w.backends, w.nodes
	for i, pod := range world.Pods {
		container := corev1.Container{Name: "host-ports", Image: "none"}
		for _, port := range wayPorts {
			container.Ports = append(container.Ports, corev1.ContainerPort{
				Protocol: port.protocol, ContainerPort: port.number, HostPort: int32(hostPortOf(i, port)),
			})
		}
		pod.Spec.Containers = append(pod.Spec.Containers, container)
	}
	return world
}
