package kubelab

import (
	"fmt"

	"github.com/podway/podway/internal/owned"
)

const killContainerdTasks = `
for task in $(ctr -n k8s.io tasks list --quiet); do ctr -n k8s.io tasks kill --signal KILL "$task" || true; done
while ctr -n k8s.io tasks list | grep -q RUNNING; do sleep 0.1; done`

// PowerOff kills the kubelet and all containers, and takes away what the kernel and /run would lose in a reboot.
// The node's files stay. RestartKubelet then boots it.
func (n *Node) PowerOff() {
	n.c.t.Helper()
	killContainers := killContainerdTasks
	if CRIO != "" {
		killContainers = n.crashCRIO()
	}
	n.Shell(fmt.Sprintf(`
rm %[1]s/kubelet.args; kill -KILL "$(<%[1]s/kubelet.pid)"; rm %[1]s/kubelet.pid
%[4]s
for link in $(ip -o link | grep -o ': %[2]s[^:@]*' | cut -c3-); do ip link delete "$link" || true; done
for family in -4 -6; do
	ip $family route flush table all proto %[3]d
	while ip $family rule delete protocol %[3]d 2>/dev/null; do :; done
done
tc qdisc delete dev eth0 clsact 2>/dev/null || true
nft flush ruleset
conntrack --flush
rm -rf /run/podway/*
echo 0 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding
`, n.Dir, owned.LinkPrefix, owned.Protocol, killContainers))
}
