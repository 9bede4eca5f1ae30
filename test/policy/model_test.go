package policy

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/policymodel"
)

// party is a pod, a node or the outside host.
type party struct {
	*tap
	addrs []netip.Addr
	// node is where a pod runs, or the node itself.
	node  *lab.Node
	isPod bool
}

// lastSeed gives each run of the test other worlds.
var lastSeed atomic.Uint64

// randomPoliciesMatchTheModel sends a packet of every protocol, port and family
// between every two parties, in worlds from the property test's generator.
func randomPoliciesMatchTheModel(s *scene) {
	const worlds = 8
	parties := []party{{tap: newTap(s, s.Outside), addrs: s.OutsideAddrs}}
	others := slices.Clone(s.OutsideAddrs)
	for _, n := range s.Nodes {
		parties = append(parties, party{tap: newTap(s, n.Host), addrs: n.Addrs, node: n})
		others = append(others, n.Addrs...)
	}
	var slots []policymodel.Slot
	for _, n := range []int{0, 0, 0, 0, 1, 2, 2} {
		slots = append(slots, policymodel.Slot{Node: s.Nodes[n].Name})
	}
	world := policymodel.Random(0, slots, others)
	world.Policies = nil
	s.install(world)
	for i, object := range world.Pods {
		n := s.Nodes[slices.IndexFunc(s.Nodes, func(n *lab.Node) bool { return n.Name == object.Spec.NodeName })]
		pod := n.AddPod(object.Namespace + "/" + object.Name)
		defer func() { lab.Must(s, "deleting a pod", pod.Del()) }()
		slots[i].Addrs = pod.Addrs
		parties = append(parties, party{newTap(s, pod.Host), pod.Addrs, n, true})
	}
	for range worlds {
		seed := lastSeed.Add(1)
		s.uninstall(world)
		world = policymodel.Random(seed, slots, others)
		s.install(world)
		allowed, denied := expectations(world, parties)
		converge(s, fmt.Sprintf("packets follow the world of seed %d", seed), allowed, denied)
		s.Logf("seed %d: %d packets arrived and %d were dropped, as they should", seed, len(allowed), len(denied))
	}
	s.uninstall(world)
}

func expectations(world policymodel.World, parties []party) (allowed, denied []probe) {
	for _, from := range parties[1:] { // the outside has no route to pods
		for _, to := range parties {
			if from.tap == to.tap || !from.isPod && !to.isPod {
				continue
			}
			for family, dst := range to.addrs {
				for _, protocol := range policymodel.Protocols {
					for _, port := range policymodel.Ports {
						p := probe{from.tap, dst, protocol, uint16(port)}
						ownNode := !from.isPod && from.node == to.node
						if ownNode || world.Allows(policymodel.Flow{
							Src: from.addrs[family], Dst: dst, Protocol: protocol, Port: port,
						}) {
							allowed = append(allowed, p)
						} else {
							denied = append(denied, p)
						}
					}
				}
			}
		}
	}
	return allowed, denied
}

func (s *scene) install(world policymodel.World) {
	encode := func(object metav1.Object) string {
		data, err := json.Marshal(object)
		lab.Must(s, "encoding "+object.GetName(), err)
		return string(data)
	}
	for _, ns := range world.Namespaces {
		ns.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"}
		s.API.Apply(encode(ns))
	}
	for _, pod := range world.Pods {
		s.API.Create(podsOf(pod.Namespace), encode(pod))
		var addrs []netip.Addr
		for _, ip := range pod.Status.PodIPs {
			addrs = append(addrs, netip.MustParseAddr(ip.IP))
		}
		if len(addrs) > 0 {
			s.publish(pod.Namespace, pod.Name, addrs)
		}
	}
	for _, np := range world.Policies {
		s.API.Create(policiesOf(np.Namespace), encode(np))
	}
	for _, cnp := range world.ClusterPolicies {
		s.API.Create(clusterPolicies, encode(cnp))
	}
}

// uninstall deletes the Pod objects too, since their ports cannot be changed.
func (s *scene) uninstall(world policymodel.World) {
	for _, pod := range world.Pods {
		s.API.Delete(podsOf(pod.Namespace) + "/" + pod.Name)
	}
	for _, np := range world.Policies {
		s.API.Delete(policiesOf(np.Namespace) + "/" + np.Name)
	}
	for _, cnp := range world.ClusterPolicies {
		s.API.Delete(clusterPolicies + "/" + cnp.Name)
	}
}
