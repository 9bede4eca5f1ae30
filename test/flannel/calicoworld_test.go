package flannel

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/calicolab"
	"github.com/podway/podway/test/testkit"
)

const podsPath = "/api/v1/namespaces/default/pods"

// useCalico installs Calico's definitions, and the chart for Calico or Canal.
func (w *world) useCalico(network string) {
	w.install(network)
	definitions := calicolab.Definitions()
	if calicolab.Real != "" {
		definitions = w.Router.Sh("for f in " + calicolab.Real + "/crds/*; do cat $f; echo ---; done")
	}
	w.API.Apply(definitions)
	lab.Eventually(w.t, "Calico's kinds are served", func() error {
		_, poolsErr := w.API.Request("GET", calicolab.API+"ippools", "", "")
		_, blocksErr := w.API.Request("GET", calicolab.API+"ipamblocks", "", "")
		return errors.Join(poolsErr, blocksErr)
	})
	_, _ = w.API.Request("POST", "/api/v1/namespaces/default/serviceaccounts", "application/json",
		`{"metadata": {"name": "default"}}`)
	w.t.Cleanup(func() {
		_ = os.Remove("/run/flannel/subnet.env") // a return to Canal writes it, and all nodes share the lab's /run
		kinds := []string{"ipamblocks", "ippools", "globalnetworkpolicies", "hostendpoints", "blockaffinities"}
		for _, kind := range kinds {
			_, _ = w.API.Request("DELETE", calicolab.API+kind, "", "")
		}
	})
}

func (w *world) addCalicoObject(plural, kind, name, spec string) {
	w.API.Create(calicolab.API+plural, fmt.Sprintf(
		`{apiVersion: crd.projectcalico.org/v1, kind: %s, metadata: {name: %s}, spec: {%s}}`, kind, name, spec))
}

// addPools makes one for each of the scenario's networks.
func (w *world) addPools() {
	for i, network := range w.config.Networks {
		w.addCalicoObject("ippools", "IPPool", fmt.Sprint("pool", i), fmt.Sprintf(`cidr: "%s", blockSize: %d,
			vxlanMode: CrossSubnet, ipipMode: Never, natOutgoing: true, nodeSelector: all(),
			allowedUses: [Workload, Tunnel]`, network, network.Addr().BitLen()-6))
	}
}

func (w *world) startController() *lab.Process {
	controller := w.Router.Start(exec.Command(testkit.Bin("podwayd"), "controller", "--take-over=calico",
		"--kubeconfig", w.API.AccountKubeconfig("podway-controller")))
	w.t.Cleanup(func() { _ = controller.Stop(syscall.SIGTERM) })
	return controller
}

func (w *world) blocks() []calicolab.Block {
	return testkit.Get[struct{ Items []calicolab.Block }](w.API, calicolab.API+"ipamblocks").Items
}

func (w *world) pools() (ranges []netip.Prefix) {
	type pool struct{ Spec struct{ CIDR netip.Prefix } }
	for _, p := range testkit.Get[struct{ Items []pool }](w.API, calicolab.API+"ippools").Items {
		ranges = append(ranges, p.Spec.CIDR)
	}
	return ranges
}

// allocate issues an address as Calico would, and reports false if it is taken.
func (n *node) allocate(addr netip.Addr, holder calicolab.Attribute) bool {
	block, method, path := calicolab.NewBlock(addr, n.Name), "POST", calicolab.API+"ipamblocks"
	for _, existing := range n.w.blocks() {
		if existing.Spec.CIDR.Contains(addr) {
			block, method, path = existing, "PUT", path+"/"+existing.Metadata.Name
		}
	}
	holder.Owner["node"] = n.Name
	if !block.Allocate(addr, holder) {
		return false
	}
	body, _ := json.Marshal(block)
	_, err := n.w.API.Request(method, path, "application/json", string(body))
	lab.Must(n.w.t, "writing a block", err)
	return true
}

// at returns an address of each of some ranges.
func at(ranges []netip.Prefix, ordinal byte) (addrs []netip.Addr) {
	for _, r := range ranges {
		bytes := r.Addr().AsSlice()
		bytes[len(bytes)-1] = ordinal
		addr, _ := netip.AddrFromSlice(bytes)
		addrs = append(addrs, addr)
	}
	return addrs
}

// registerCalico gives the node its tunnel addresses, and with them its first block. Canal's nodes have none.
func (n *node) registerCalico(tunnels []netip.Addr) {
	n.felix = &calicolab.Felix{Host: n.Host, Addrs: n.Addrs, Tunnels: tunnels}
	for i, addr := range tunnels {
		n.felix.Pools = n.w.config.Networks
		handle, kind := [...]string{"vxlan", "vxlan-v6"}[i], [...]string{"vxlan", "vxlanV6"}[i]
		n.allocate(addr, calicolab.Attribute{
			Handle: handle + "-tunnel-addr-" + n.Name, Owner: map[string]string{"type": kind + "TunnelAddress"},
		})
	}
	n.w.API.Patch(n.path(), n.felix.Annotations())
}

func (n *node) startFelix() {
	kubeconfig := n.w.API.Kubeconfig(testkit.AdminToken)
	n.w.write(n.conflist(), n.felix.Conflist(kubeconfig, n.flanneld.StateDir))
	n.felixRuns = true
	if calicolab.Real == "" {
		n.felix.Start(n.w.isolated)
		n.w.route()
		return
	}
	n.Forward()
	n.realFelix = n.Start(n.felix.Command(kubeconfig))
	n.waitState("has Felix's rules", func(state string) bool { return strings.Contains(state, "cali-to-wl-dispatch") })
}

func (n *node) stopFelix() {
	if n.realFelix != nil {
		_ = n.realFelix.Stop(syscall.SIGKILL) // its pod has no grace period
	}
	n.felixRuns, n.realFelix = false, nil
}

// createPod makes a pod's object, which Calico's plugin and every policy need.
func (n *node) createPod(pod *lab.Pod, labels string, wanted []netip.Addr) {
	annotations := ""
	if len(wanted) > 0 && len(n.felix.Tunnels) > 0 {
		list, _ := json.Marshal(wanted)
		annotations = fmt.Sprintf("cni.projectcalico.org/ipAddrs: '%s'", list)
	}
	n.w.API.Create(podsPath, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, labels: {%s},
		annotations: {%s}}, spec: {nodeName: %s, containers: [{name: c, image: i}]}}`,
		pod.Name, labels, annotations, n.Name))
	n.w.t.Cleanup(func() { _, _ = n.w.API.Request("DELETE", podsPath+"/"+pod.Name+"?gracePeriodSeconds=0", "", "") })
}

func (w *world) reportAddrs(pod *lab.Pod) {
	status := corev1.PodStatus{Phase: corev1.PodRunning, PodIP: pod.Addrs[0].String()}
	for _, addr := range pod.Addrs {
		status.PodIPs = append(status.PodIPs, corev1.PodIP{IP: addr.String()})
	}
	patch, _ := json.Marshal(map[string]corev1.PodStatus{"status": status})
	w.API.Patch(podsPath+"/"+pod.Name+"/status", string(patch))
}

// calicoPod starts a pod with these addresses. Under Canal they must be the next that host-local would issue.
func (n *node) calicoPod(labels string, addrs []netip.Addr) *lab.Pod {
	pod := n.newPod(nil)
	n.createPod(pod, labels, addrs)
	defer n.w.reportAddrs(pod)
	if calicolab.Real != "" {
		lab.Must(n.w.t, "adding a pod to Calico", n.runtime()(add(pod)))
		slices.SortFunc(pod.Addrs, netip.Addr.Compare)
		return pod
	}
	id := pod.Runtime.ContainerID
	for _, addr := range addrs {
		holder := calicolab.Attribute{Handle: "k8s-pod-network." + id, Owner: map[string]string{"pod": pod.Name}}
		if len(n.felix.Tunnels) == 0 {
			lease := filepath.Join(n.flanneld.StateDir, "networks", "k8s-pod-network", addr.String())
			n.w.write(lease, id+"\r\neth0")
			lab.Must(n.w.t, "ageing a lease", os.Chtimes(lease, time.Time{}, time.Now().Add(-time.Minute)))
		} else if !n.allocate(addr, holder) {
			n.w.t.Fatalf("%s is taken", addr)
		}
	}
	pod.Addrs = addrs
	n.felix.Attach(pod)
	n.w.API.Patch(podsPath+"/"+pod.Name, fmt.Sprintf(
		`{"metadata": {"annotations": {"cni.projectcalico.org/containerID": %q}}}`, id))
	n.w.route()
	return pod
}

// registeredPod starts a pod of Podway's that Felix can know of.
func (n *node) registeredPod() *lab.Pod {
	pod := n.unreportedPod()
	n.w.reportAddrs(pod)
	n.w.route()
	return pod
}

// unreportedPod starts a pod of Podway's whose object has no address yet.
func (n *node) unreportedPod() *lab.Pod {
	pod := n.newPod(nil)
	n.createPod(pod, "", nil)
	lab.Must(n.w.t, "adding a pod to Podway", pod.Add())
	return pod
}

// addVaultPolicy adds a policy that lets nothing reach or leave the pods with the label app=vault.
// The stand-in is told the name of the one such pod.
func (w *world) addVaultPolicy(pod string) {
	const path = "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies"
	w.API.Create(path, `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: vault},
		spec: {podSelector: {matchLabels: {app: vault}}, policyTypes: [Ingress, Egress]}}`)
	w.t.Cleanup(func() { w.API.Delete(path + "/vault") })
	w.isolated = append(w.isolated, pod)
}

func (w *world) keepTrying(from, to *lab.Pod) { w.traffic.Deny(from.Host, to.Host, to.Addrs) }

// returnInTwoHalves starts Felix between the two runs that a network with policy needs.
func (n *node) returnInTwoHalves() {
	if out := n.giveBack(); !strings.Contains(out, "Half done") {
		n.w.t.Fatalf("the pods left Podway's policy before Felix ran: %s", out)
	}
	if n.w.network == "calico" {
		n.felix.Prune()
	}
	n.w.traffic.Check("the first half of the return of " + n.Name)
	if n.w.network == "canal" {
		n.startFlannel()
	}
	n.startFelix()
	if out := n.giveBack(); strings.Contains(out, "Half done") {
		n.w.t.Fatalf("Felix's rules were not found: %s", out)
	}
	n.w.traffic.Check("the return of " + n.Name)
	n.waitState("has nothing of Podway's", lacks("pwv", "pw-", "podway", "proto 112"))
}
