package plugin

import "testing"

// CRI-O sends CHECK for every pod when it starts, and forgets the address of a pod that fails.
func TestCheckAcceptsAPodThatHasReplacedItsRoutes(t *testing.T) {
	t.Parallel()
	n := newNode(t, range4, range6)
	for _, script := range []string{
		"ip route replace default dev vpn; ip -6 route del default; ip -6 route add default dev vpn",
		"ip route del default; ip route add 0.0.0.0/1 dev vpn; ip route add 128.0.0.0/1 dev vpn",
		"ip route replace unreachable default",
	} {
		p := n.start()
		sh(p.Host, "ip link add vpn up type veth peer name other; ip link set other up; %s", script)
		must(t, p.call("CHECK"))
	}
}
