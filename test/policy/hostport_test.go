package policy

import (
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/podway/podway/internal/lab"
)

// runWithHostPort starts a pod whose EchoPort is behind a port of its node.
func (s *scene) runWithHostPort(n *lab.Node, name, protocol string, hostPort uint16) *lab.Pod {
	s.Helper()
	s.API.Create(podsOf(s.namespace), fmt.Sprintf(`{metadata: {name: %s, labels: {app: backend}}, spec: {nodeName: %s,
		containers: [{name: main, image: none, ports: [{protocol: %s, hostPort: %d, containerPort: %d}]}]}}`,
		name, n.Name, protocol, hostPort, lab.EchoPort))
	pod := n.NewPod(s.namespace + "/" + name)
	pod.Runtime.CapabilityArgs = map[string]any{"portMappings": []map[string]any{
		{"hostPort": hostPort, "containerPort": lab.EchoPort, "protocol": strings.ToLower(protocol)},
	}}
	s.start(pod)
	return pod
}

// The client's node translates the hostPort, so it must forget the old pod too.
func udpSenderFollowsAReplacedHostPortPod(s *scene) {
	const udpHostPort = 5454
	far := s.Nodes[2]
	s.policy("client", "podSelector: {matchLabels: {app: client}}, policyTypes: [Egress], "+
		"egress: [{to: [{podSelector: {matchLabels: {app: backend}}}]}]")
	client := s.run(s.Nodes[0], "client")
	for _, name := range []string{"old", "new"} {
		backend := s.runWithHostPort(far, name, "UDP", udpHostPort)
		for _, addr := range far.Addrs {
			lab.Eventually(s, "the sender reaches the "+name+" pod", func() error {
				return converseWith(client, netip.AddrPortFrom(addr, udpHostPort), 1, 200*time.Millisecond)
			})
		}
		lab.Must(s, "deleting a pod", backend.Del())
		s.API.Delete(podsOf(s.namespace) + "/" + name)
	}
}
