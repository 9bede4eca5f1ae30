package network

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

func TestDelIsCompleteWithOrWithoutTheDaemonsHelp(t *testing.T) {
	t.Parallel()
	c := testkit.NewFileCluster(t, lab.NewThreeNodes(t, lab.DualStack)).Start()
	node, staying := c.Nodes[0], c.AddPods()
	gone := func(pod *lab.Pod) error {
		if links := pod.Run("ip", "link"); strings.Contains(links, "eth0") {
			return errors.New(links)
		}
		for _, addr := range pod.Addrs {
			if routes := node.Run("ip", "route", "show", "table", "all"); strings.Contains(routes,
				addr.String()+" dev") {
				return errors.New(routes)
			}
		}
		return nil
	}
	helped, unhelped, killed := node.AddPod("helped"), node.AddPod("unhelped"), node.AddPod("killed")

	lab.Must(t, "DEL beside the daemon", errors.Join(helped.Del(), gone(helped)))

	node.Daemon.Signal(syscall.SIGSTOP)
	lab.Must(t, "DEL beside a frozen daemon", errors.Join(unhelped.Del(), gone(unhelped)))
	node.Daemon.Signal(syscall.SIGCONT)

	// What a DEL leaves if it is killed just after the handover.
	veth, err := node.Netlink.LinkByIndex(killed.Link("eth0").Attrs().ParentIndex)
	lab.Must(t, "finding the veth", err)
	node.Run("ip", "link", "set", veth.Attrs().Name, "group", fmt.Sprint(owned.LeavingGroup))
	lab.Eventually(t, "the daemon deletes the link", func() error { return gone(killed) })
	lab.Must(t, "repeating DEL", killed.Del())

	testkit.WaitPromises(t, staying)
	testkit.WaitWell(t, node)
}
