package balancer

import (
	"syscall"
	"testing"

	"github.com/podway/podway/internal/lab"
)

func TestServicesGetKeepShareAndLoseAddresses(t *testing.T) {
	t.Parallel()
	site := lab.NewSite(t, lab.DualStack)
	site.AddNode(site.Near)
	w := newWorld(t, site, false)
	status := func(name, addr string) {
		w.API.Patch(services+"/"+name+"/status", `{"status":{"loadBalancer":{"ingress":[{"ip":"`+addr+`"}]}}}`)
	}
	w.expose("moved", "", "")
	status("moved", "10.9.1.2")
	w.expose("theirs", "", "loadBalancerClass: example.com/other")
	status("theirs", "10.9.1.3")
	const ranges = "--load-balancer-cidr=10.9.0.254-10.9.1.4, fd00:9::/126,192.168.1.11/32"
	controller := w.startController(ranges)
	w.waitEvent("node1", "192.168.1.11/32 overlaps the address 192.168.1.11 of node node1")

	w.expose("dual", "", "ipFamilyPolicy: RequireDualStack")
	w.waitAddresses("dual", "10.9.0.254", "fd00:9::")
	w.expose("next", "", "loadBalancerClass: podway.github.io/load-balancer")
	w.waitAddresses("next", "10.9.1.1") // none that ends in .255 or .0
	const share = "metallb.universe.tf/allow-shared-ip: dns"
	w.expose("tcp", share+", metallb.io/loadBalancerIPs: 10.9.1.4", "ports: [{port: 53}]")
	w.waitAddresses("tcp", "10.9.1.4")
	w.expose("udp", share, "loadBalancerIP: 10.9.1.4, ports: [{port: 53, protocol: UDP}]")
	w.waitAddresses("udp", "10.9.1.4")
	w.expose("tls", share, "ports: [{port: 853}]")
	w.waitAddresses("tls", "10.9.1.4") // by the key alone

	w.expose("clash", share+", podway.github.io/addresses: 10.9.1.4", "ports: [{port: 53}]")
	w.waitEvent("clash", "10.9.1.4", "Service default/tcp has", "port in common")
	w.expose("outside", "podway.github.io/addresses: 10.8.0.1", "")
	w.waitEvent("outside", "10.8.0.1", "outside --load-balancer-cidr")
	w.expose("typo", "podway.github.io/addresses: 10.9.1", "")
	w.waitEvent("typo", `"10.9.1" is not an IP address`, "podway.github.io/addresses")
	w.expose("late", "", "")
	w.waitEvent("late", "no IPv4 address", "10.9.0.254-10.9.1.4")

	lab.Must(t, "stopping the controller", controller.Stop(syscall.SIGTERM))
	w.API.Patch(services+"/next", `{"spec":{"type":"ClusterIP","loadBalancerClass":null}}`)
	w.startController(ranges)
	w.waitAddresses("late", "10.9.1.1")
	w.waitAddresses("next")
	w.waitAddresses("clash")
	w.waitAddresses("moved", "10.9.1.2")
	w.waitAddresses("theirs", "10.9.1.3")
}
