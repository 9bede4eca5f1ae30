package flows

import (
	"net/netip"
	"time"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/model/workload"
)

// hostPorts knows which pod was behind which port of a node. Its zero value is empty.
type hostPorts struct {
	pods timeline[hostPort, hostPortTarget]
	// users counts the pods that have each port now, on any node.
	users map[portNumber]int
}

type portNumber struct {
	protocol policy.Protocol
	port     uint16
}

// hostPort has no address if it is on all of the node's.
type hostPort struct {
	node string
	addr netip.Addr
	portNumber
}

type hostPortTarget struct {
	pod  *workload.Pod
	port uint16
}

// eachHostPort passes on the hostPorts of a pod that runs.
func eachHostPort(pod *workload.Pod, each func(hostPort, hostPortTarget)) {
	if len(pod.Addrs) == 0 {
		return
	}
	for _, p := range pod.HostPorts {
		key := hostPort{pod.Node, p.HostIP, portNumber{p.Protocol, p.Port}}
		if key.addr.IsUnspecified() {
			key.addr = netip.Addr{}
		}
		each(key, hostPortTarget{pod, p.ContainerPort})
	}
}

func (h *hostPorts) begin(pod *workload.Pod, now time.Time) {
	if h.users == nil {
		h.users = map[portNumber]int{}
	}
	eachHostPort(pod, func(key hostPort, target hostPortTarget) {
		h.pods.begin(key, target, now)
		h.users[key.portNumber]++
	})
}

func (h *hostPorts) end(pod *workload.Pod, now time.Time) {
	eachHostPort(pod, func(key hostPort, target hostPortTarget) {
		h.pods.end(key, target, now)
		h.users[key.portNumber]--
		if h.users[key.portNumber] == 0 {
			delete(h.users, key.portNumber)
		}
	})
}

// behind returns the pod's address and port to which a node translated a port of its own at a time.
func (h *hostPorts) behind(node string, to netip.AddrPort, protocol policy.Protocol, at time.Time) (
	server netip.AddrPort, found bool,
) {
	for _, addr := range []netip.Addr{to.Addr(), {}} {
		target, found := h.pods.at(hostPort{node, addr, portNumber{protocol, to.Port()}}, at)
		if !found {
			continue
		}
		for _, podAddr := range target.pod.Addrs {
			if podAddr.Is4() == to.Addr().Is4() {
				return netip.AddrPortFrom(podAddr, target.port), true
			}
		}
	}
	return server, false
}
