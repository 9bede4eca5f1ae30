package balancer

import (
	"fmt"
	"os/exec"
	"syscall"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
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
	controller = w.startController(ranges)
	w.waitAddresses("late", "10.9.1.1")
	w.waitAddresses("next")
	w.waitAddresses("clash")
	w.waitAddresses("moved", "10.9.1.2")
	w.waitAddresses("theirs", "10.9.1.3")

	t.Log("a rival that overwrites a status is named, and the address stays")
	w.API.Patch(services+"/moved/status?fieldManager=k3s",
		`{"status":{"loadBalancer":{"ingress":[{"ip":"192.168.1.11"}]}}}`)
	w.waitEvent("moved", `"k3s"`, "10.9.1.2", "--disable=servicelb")
	w.waitAddresses("moved", "10.9.1.2")

	t.Log("it also stays if the rival writes while no controller runs")
	lab.Must(t, "stopping the controller", controller.Stop(syscall.SIGTERM))
	w.API.Patch(services+"/moved/status?fieldManager=metallb",
		`{"status":{"loadBalancer":{"ingress":[{"ip":"10.9.1.0"}]}}}`)
	controller = w.startController(ranges)
	w.waitAddresses("moved", "10.9.1.2")

	t.Log("each waiting Service gets its Event, even after one in a namespace that accepts none")
	lab.Must(t, "stopping the controller", controller.Stop(syscall.SIGTERM))
	w.API.Create("/api/v1/namespaces", "metadata: {name: closing}")
	w.API.Create("/api/v1/namespaces/closing/services",
		"{metadata: {name: first}, spec: {type: LoadBalancer, ports: [{port: 80}]}}")
	w.API.Delete("/api/v1/namespaces/closing")
	for i := range 42 {
		w.expose(fmt.Sprint("waiting", i), "", "")
	}
	w.expose("private", "metallb.io/address-pool: internal", "")
	w.startController(ranges)
	for i := range 42 {
		w.waitEvent(fmt.Sprint("waiting", i), "no IPv4 address")
	}
	w.waitEvent("private", `address pool "internal"`)
}

func TestChartRefusesExactlyTheRangesThatTheDaemonRefuses(t *testing.T) {
	t.Parallel()
	for text, valid := range map[string]bool{
		"192.168.0.200-210,fd00::200-2ff,fd00::/120,10.0.0.1/32": true,
		"192.168.0.210-200": false, "192.168.0.200/24": false, "10.0.0.1-300": false, "fd00::1/120": false,
		"10.0.0.1-fd00::1": false, "224.0.0.0/24": false,
	} {
		_, chartErr := renderChart("loadBalancer.cidrs={" + text + "}")
		daemonErr := exec.Command(testkit.Bin("podwayd"), "--load-balancer-cidr="+text, "--help").Run()
		if (chartErr == nil) != valid || (daemonErr == nil) != valid {
			t.Errorf("for %s the chart says %v, and the daemon %v", text, chartErr, daemonErr)
		}
	}
}
