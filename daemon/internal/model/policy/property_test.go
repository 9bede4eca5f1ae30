package policy_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"go4.org/netipx"
	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/source/policywatch"
	"github.com/podway/podway/test/policymodel"
)

func addrs(texts ...string) (list []netip.Addr) {
	for _, text := range texts {
		list = append(list, netip.MustParseAddr(text))
	}
	return list
}

var (
	here = policy.Node{
		Name: "here", Addrs: addrs("192.0.2.1", "2001:db8::1"), TunnelAddrs: addrs("10.244.1.1", "fd00:1::1"),
	}
	there = policy.Node{
		Name: "there", Addrs: addrs("192.0.2.2", "2001:db8::2"), TunnelAddrs: addrs("10.244.2.1", "fd00:2::1"),
		Ranges: []netip.Prefix{netip.MustParsePrefix("10.244.2.0/24"), netip.MustParsePrefix("fd00:2::/64")},
	}

	outside   = addrs("198.51.100.7", "2001:db8:ffff::7")
	protocols = map[corev1.Protocol]policy.Protocol{
		"TCP": policy.TCP, "UDP": policy.UDP, "SCTP": policy.SCTP, "ICMP": 1,
	}
)

// accepts runs a program as its comments say that the kernel must.
func accepts(p *policy.Program, e policy.Elements, link string, d policy.Direction, f policy.Flow) bool {
	peer := [2]netip.Addr{policy.Ingress: f.Src, policy.Egress: f.Dst}[d]
	peerMatches := func(s policy.Step) bool {
		switch {
		case s.UnknownPods:
			return !slices.Contains(e.Peers[s.Peers], peer) &&
				slices.ContainsFunc(e.PodRanges, func(r netipx.IPRange) bool { return r.Contains(peer) })
		case s.Peers != "":
			return slices.Contains(e.Peers[s.Peers], peer)
		case s.Block == "":
			return true
		case d == policy.Ingress && slices.Contains(e.Tunnels, peer):
			return slices.Contains(e.BlockTunnels[s.Block], peer)
		}
		return slices.ContainsFunc(p.Blocks[s.Block], func(r netipx.IPRange) bool { return r.Contains(peer) })
	}
	inRange := func(r policy.PortRange) bool {
		return r.Protocol == f.Protocol && r.First <= f.Port && f.Port <= r.Last
	}
	named := func(id policy.ID) bool {
		return p.Names[id].Protocol == f.Protocol && slices.Contains(e.Names[id], netip.AddrPortFrom(f.Dst, f.Port))
	}
	isLink := func(pod policy.Isolated) bool { return pod.Link == link }
	run := func(pods []policy.Isolated, tier policy.Tier) policy.Action {
		i := slices.IndexFunc(pods, isLink)
		if i < 0 {
			return policy.Pass
		}
		for _, chain := range pods[i].Chains {
			for _, s := range chain.Steps {
				ports := p.Ports[s.Ports]
				if chain.Tier == tier && peerMatches(s) && (s.Ports == "" ||
					slices.ContainsFunc(ports.Ranges, inRange) || slices.ContainsFunc(ports.Names, named)) {
					return s.Action
				}
			}
		}
		return policy.Pass
	}
	if action := run(e.Subjects[d], policy.Admin); action != policy.Pass {
		return action == policy.Accept
	}
	if slices.ContainsFunc(e.Isolated[d], isLink) {
		return run(e.Isolated[d], policy.Namespaced) == policy.Accept
	}
	return run(e.Subjects[d], policy.Baseline) != policy.Deny
}

var slots = func() (slots []policymodel.Slot) {
	for i := range 7 {
		slots = append(slots, policymodel.Slot{
			Node:  []string{here.Name, there.Name}[i%2],
			Addrs: addrs(fmt.Sprintf("10.244.%d.%d", 1+i%2, 2+i), fmt.Sprintf("fd00:%d::%d", 1+i%2, 2+i)),
		})
	}
	return slots
}()

func convert(world policymodel.World) ([]*policy.Policy, policy.Cluster, []policy.Attachment) {
	var policies []*policy.Policy
	for _, np := range world.Policies {
		policies = append(policies, policywatch.Policy(np))
	}
	for _, cnp := range world.ClusterPolicies {
		policies = append(policies, policywatch.ClusterPolicy(cnp))
	}
	cluster := policy.Cluster{Namespaces: map[string]policy.Labels{}, Nodes: []policy.Node{here, there}}
	for _, ns := range world.Namespaces {
		cluster.Namespaces[ns.Name] = ns.Labels
	}
	var attachments []policy.Attachment
	for _, object := range world.Pods {
		pod := policywatch.Pod(object)
		cluster.Pods = append(cluster.Pods, pod)
		if pod.Node == here.Name {
			attachments = append(attachments, policy.Attachment{Link: pod.Name, Addrs: pod.Addrs, Pod: pod.Ref})
		}
	}
	return policies, cluster, attachments
}

func TestCompilerAndExplainAgreeWithTheNaiveModel(t *testing.T) {
	t.Parallel()
	outcomes := map[bool]int{}
	for seed := range uint64(300) {
		world := policymodel.Random(seed, slots, slices.Concat(there.Addrs, there.TunnelAddrs, outside))
		policies, cluster, attachments := convert(world)
		program := policy.Compile(policies)
		elements := program.Fill(policy.NewView(cluster, here.Name, attachments))
		apiView := policy.NewView(cluster, "", nil)

		// check takes the source as the model knows it, and as the packet shows it.
		check := func(link string, d policy.Direction, src, wireSrc, dst netip.Addr) {
			for name, protocol := range protocols {
				for _, port := range policymodel.Ports {
					flow := policy.Flow{Src: wireSrc, Dst: dst, Protocol: protocol, Port: uint16(port)}
					model := policymodel.Flow{Src: src, Dst: dst, Protocol: name, Port: port}
					verdict := policy.Explain(policies, apiView, flow)
					want, explained := world.AllowsIngress(model), verdict.Ingress
					if d == policy.Egress {
						want, explained = world.AllowsEgress(model), verdict.Egress
					}
					if got := accepts(program, elements, link, d, flow); got != want || explained.Allowed() != want {
						t.Fatalf("seed %d, %s of %+v: the model says %t, the program %t, and Explain %q",
							seed, d, flow, want, got, explained)
					}
					outcomes[want]++
				}
			}
		}
		// One family for each seed keeps the test quick.
		family := seed % 2
		peers := []netip.Addr{there.Addrs[family], outside[family]}
		for _, slot := range slots {
			peers = append(peers, slot.Addrs[family])
		}
		for _, a := range attachments {
			own := a.Addrs[family]
			check(a.Link, policy.Ingress, there.Addrs[family], there.TunnelAddrs[family], own)
			for _, peer := range peers {
				if peer != own {
					check(a.Link, policy.Ingress, peer, peer, own)
					check(a.Link, policy.Egress, own, own, peer)
				}
			}
		}
	}
	if allowed, denied := outcomes[true], outcomes[false]; denied < allowed/10 || allowed < denied/10 {
		t.Errorf("%d flows were allowed and %d denied: the random worlds are too one-sided to prove much",
			allowed, denied)
	}
}

// Whatever the API has yet to show, the rules let nothing pass that the whole truth denies.
func TestWhatTheAPIDoesNotShowFailsClosed(t *testing.T) {
	t.Parallel()
	for seed := range uint64(600) {
		world := policymodel.Random(seed, slots, outside)
		policies, cluster, attachments := convert(world)
		local, remote := cluster.Pods[0], cluster.Pods[1]
		switch seed / 3 % 4 {
		case 0:
			cluster.Pods = slices.Delete(cluster.Pods, 0, 1)
		case 1:
			cluster.Pods = slices.Delete(cluster.Pods, 1, 2)
		case 2:
			delete(cluster.Namespaces, local.Namespace)
		case 3:
			delete(cluster.Namespaces, remote.Namespace)
		}
		program := policy.Compile(policies)
		elements := program.Fill(policy.NewView(cluster, here.Name, attachments))
		for name, protocol := range protocols {
			for _, port := range policymodel.Ports {
				passes := func(d policy.Direction, src, dst *policy.Pod) (bool, policymodel.Flow) {
					flow := policy.Flow{Src: src.Addrs[0], Dst: dst.Addrs[0], Protocol: protocol, Port: uint16(port)}
					return accepts(program, elements, local.Name, d, flow),
						policymodel.Flow{Src: flow.Src, Dst: flow.Dst, Protocol: name, Port: port}
				}
				if passed, flow := passes(policy.Ingress, remote, local); passed && !world.AllowsIngress(flow) {
					t.Fatalf("seed %d: ingress passes %+v", seed, flow)
				}
				if passed, flow := passes(policy.Egress, local, remote); passed && !world.AllowsEgress(flow) {
					t.Fatalf("seed %d: egress passes %+v", seed, flow)
				}
			}
		}
	}
}

func TestRefillEqualsFill(t *testing.T) {
	t.Parallel()
	world := func(seed uint64) ([]*policy.Policy, policy.Cluster, []policy.Attachment) {
		return convert(policymodel.Random(seed, slots, there.Addrs))
	}
	random := rand.New(rand.NewPCG(1, 0))
	policies, cluster, attachments := world(0)
	var last policy.Elements
	var view *policy.View
	for step := range uint64(1000) {
		otherPolicies, other, otherAttachments := world(step)
		cluster.Pods, cluster.Namespaces = slices.Clone(cluster.Pods), maps.Clone(cluster.Namespaces)
		i, namespace := random.IntN(len(slots)), policymodel.Namespaces[random.IntN(len(policymodel.Namespaces))]
		change := random.IntN(8)
		switch change {
		case 0:
			policies = otherPolicies
		case 1:
			cluster.Namespaces[namespace] = other.Namespaces[namespace]
		case 2:
			delete(cluster.Namespaces, namespace)
		case 3:
			attachments = otherAttachments[random.IntN(2):]
		case 4:
			cluster.Nodes = []policy.Node{
				here, {Addrs: slots[i].Addrs, TunnelAddrs: there.TunnelAddrs}, there,
			}[:1+random.IntN(3)]
		case 5:
			other.Pods[i].Addrs = slots[random.IntN(len(slots))].Addrs[random.IntN(3):]
			fallthrough
		default:
			cluster.Pods[i] = other.Pods[i]
		}
		program, fresh := policy.Compile(policies), policy.NewView(cluster, here.Name, attachments)
		if change == 3 && view != nil {
			view = view.With(attachments)
		} else {
			view = fresh
		}
		last = program.Refill(view, last)
		got, want := last, program.Fill(fresh)
		if g, w := fmt.Sprint(got.Peers, got.Names, got.BlockTunnels),
			fmt.Sprint(want.Peers, want.Names, want.BlockTunnels); g != w {
			t.Fatalf("step %d:\n got %s\nwant %s", step, g, w)
		}
	}
}
