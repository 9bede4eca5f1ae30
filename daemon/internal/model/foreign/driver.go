// Package foreign describes another pod network to the engine that takes nodes over from it. It also reads the
// formats that such networks share: those of host-local, of libcni's cache and of conflists. It is pure.
package foreign

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/internal/netconf"
)

// Driver is all that Podway knows of one network. The engine does the work.
type Driver struct {
	// Name is the value of --take-over and --return-to. It also names the stored folder, the table and the metrics.
	Name string
	// Title and Daemon are for people, as in "flannel" and "flanneld".
	Title, Daemon string
	// IsDaemonSet recognises the network's DaemonSet by its name.
	IsDaemonSet func(name string) bool
	// Overlaps says that podwayd can take a node over while the network's daemon still runs there.
	Overlaps bool
	// OwnAllocator says that the network issues addresses without regard to podCIDRs, and not with host-local.
	// The controller then shares them out: see cluster.Inherited.
	OwnAllocator bool
	// Operator, if set, may manage the DaemonSet.
	Operator *Operator
	// Review, if set, finds what stands in the way in the network's own API objects.
	Review func(context.Context, Getter, []*cluster.Node) (Review, error)
	// PlanSwitch, if set, can have the network change to a back end that Podway speaks.
	// It returns nil if there is no need.
	PlanSwitch func(context.Context, Getter) (*Switch, error)
	// Health is set for a network whose daemon must have stopped before its pods are adopted.
	Health Health

	Peering
	Files
	Pods
	Rules
}

// Operator is a program that would undo a change to the network's DaemonSet.
type Operator struct {
	// Kind is that of the DaemonSet's owner, and Path is the owner's in the API.
	Kind, Path string
	// Keys lead from the owner's top to the place where it takes a patch for the DaemonSet.
	Keys []string
}

// Health is a page on a node's loopback that the network's daemon serves for as long as it runs.
type Health struct {
	// Says is a part of the page that no other program's has.
	URL, Says string
}

// Switch is a change to the network's own settings, after which its nodes use a back end that Podway speaks.
type Switch struct {
	// Change is for people. Obstacle is the one of Review.Obstacles that the switch removes.
	Change   string  `json:"change"`
	Obstacle string  `json:"-"`
	Patches  []Patch `json:"patches"`
	// Cost, if set, tells people which connections the switch breaks.
	Cost string `json:"cost,omitempty"`
}

// Patch changes one API object.
type Patch struct {
	// Path is the object's in the API, and Object is its kind and name for kubectl.
	Path   string `json:"-"`
	Object string `json:"object"`
	// Do and Undo are JSON patches.
	Do   string `json:"do"`
	Undo string `json:"undo"`
}

// PolicyIgnored is the problem of a policy of the network's own kinds, made after a node has moved.
const PolicyIgnored problem.Kind = "CalicoPolicyIgnored"

// Review is what a network's own API objects mean for a takeover.
type Review struct {
	Obstacles []string
	// Notes say what changes with the move, and need not stop it.
	Notes []string
	// Policies are of the network's own kinds, which Podway does not enforce.
	Policies []Translation
	// Pools are where the network takes its pods' addresses from, if that is not the podCIDRs.
	Pools []Pool
}

// Pool is a range of the network's pods. The network masquerades no traffic that goes to it.
type Pool struct {
	Name  string
	Range netip.Prefix
	// Masquerades says that its pods leave the cluster with their node's address.
	Masquerades bool
	// Disabled says that it gets no new pod.
	Disabled bool
}

// Titles name the policies.
func (r Review) Titles() (titles []string) {
	for _, p := range r.Policies {
		titles = append(titles, p.Name)
	}
	return titles
}

// Ignored describes policies that Podway's nodes do not enforce, by their titles. It returns nil for none.
func Ignored(titles []string) error {
	if len(titles) == 0 {
		return nil
	}
	return fmt.Errorf("the nodes that run Podway do not enforce the %.200s, nor any other of its kind (%d in all); "+
		"write each as a NetworkPolicy or ClusterNetworkPolicy of Kubernetes", slices.Min(titles), len(titles))
}

// Translation is a policy of the network's own kind, in the kinds of Kubernetes.
type Translation struct {
	Name string `json:"name"`
	// Objects are JSON, and empty if nothing can be said in those kinds.
	Objects []json.RawMessage `json:"objects"`
	// Unmatched describes each part that has no equal, and is left out.
	Unmatched []string `json:"unmatched"`
}

// Pods is how a network with no bridge attaches a pod.
type Pods struct {
	// Gateway is the IPv4 address that each pod routes through. In IPv6 that is its veth's link-local address.
	Gateway netip.Addr
	// Metric is that of the route to a pod, unless the node had routes with another.
	Metric int
	// Veth returns the name that the network expects of a pod's link.
	Veth func(netconf.Pod) string
	// ContainerAnnotation on a Pod has the ID of its sandbox.
	ContainerAnnotation string
	// Choices are the annotations with which a Pod or Namespace chooses addresses. Podway does not read them.
	Choices []string
}

// Peering is how the network's nodes find and reach each other.
type Peering struct {
	Recognise cluster.Recogniser
	// Annotations is the opposite of Recognise. It is nil where only the controller may write them.
	Annotations func(*cluster.Foreign) map[string]string
	// ReadSettings asks the API server. It leaves out what it cannot read. It is nil with OwnAllocator.
	ReadSettings func(context.Context, Getter) cluster.ForeignSettings
	// TunnelName is that of the VXLAN device of a family. IsTunnel recognises any such name.
	TunnelName func(vni int, v6 bool) string
	IsTunnel   func(name string) bool
	// Port is the tunnel's unless the settings give another.
	Port uint16
	// RetiredTunnel, if set, is the kernel's own device of a back end that the network has switched away from.
	RetiredTunnel string
	// FiltersSenders says that the network takes tunnel packets only from its nodes' public addresses.
	FiltersSenders bool
	// RouteProtocols mark the network's routes, beside those through its tunnel. No other program uses the first, and
	// Podway gives back with it.
	RouteProtocols []int
	// Backends names those that Podway can speak, for people. OtherBackends are the rest, by the name of their link.
	Backends      string
	OtherBackends map[string]string
	// PeerUnreachable is the problem of a node that Podway cannot speak to.
	PeerUnreachable problem.Kind
}

// Getter returns the JSON at a path of the API server, or nil if there is no such object.
type Getter func(ctx context.Context, path string) ([]byte, error)

// Files are what the network keeps on a node's disk.
type Files struct {
	// Layout holds where no conflist says otherwise.
	Layout Layout
	// ConfDirs may hold a conflist, beside Podway's own folder.
	ConfDirs []string
	// Examine, if set, finds an obstacle in files of the node.
	Examine func(read func(path string) ([]byte, error)) error
	// ParseConflist reports false for a file that is not the network's.
	ParseConflist func(name string, data []byte) (Conflist, bool)
	// ParseSubnet and FormatSubnet read and write Layout.SubnetFile, if there is one.
	ParseSubnet  func(text string) Subnet
	FormatSubnet func(Subnet) string
	// Delegate returns what Layout.DelegateDir holds for each pod, if there is such a folder.
	Delegate func(Subnet, Layout) []byte
}

// Conflist is what a CNI config says of the network.
type Conflist struct {
	Layout
	// Obstacle, if set, is why the pods cannot be adopted. It completes "The file ...".
	Obstacle string
}

// Subnet is what the network's daemon tells its plugin.
type Subnet struct {
	// Networks hold the pods of all nodes, and Ranges those of this one.
	Networks, Ranges []netip.Prefix
	MTU              int
	Masquerade       bool
}

// Rules are what the network writes to netfilter.
type Rules struct {
	// Own go once no node runs the network.
	Own Leftovers
	// Policy are those of a program that enforces NetworkPolicy. They go once Podway enforces.
	Policy Leftovers
	// PolicyQueue, if set, is the netfilter queue through which Policy.Tables send connections to that program.
	PolicyQueue int
	// Enforcing is set for a network that always enforces. It is part of the name of a chain that exists
	// once the network's rules hold every link with Layout.LinkPrefix.
	Enforcing string
	// ForwardChain, if set, lets pods through the FORWARD chain of iptables.
	ForwardChain string
	// MasqueradeTable, if set, starts the name of one of Own.Tables for each family. Podway writes to it for the time
	// in which the network's daemon does not run.
	MasqueradeTable string
}

// Leftovers name what a program leaves in netfilter.
type Leftovers struct {
	// Chains start the names of chains in iptables.
	Chains []string
	// Comment is part of the comment of each rule that is in another program's chain.
	Comment string
	// Tables are whole tables of nftables, in any family.
	Tables []string
	// Sets start the names of IP sets.
	Sets []string
}

// CheckBackends fails for the first node that runs the network with a back end that Podway cannot speak.
func (d *Driver) CheckBackends(nodes ...*cluster.Node) error {
	for _, n := range nodes {
		if n.RunsForeign() && !n.Foreign.Supported() {
			return d.Unsupported("node "+n.Name, n.Foreign.Backend)
		}
	}
	return nil
}

// Unsupported describes a back end that Podway cannot speak, and where it was found.
func (d *Driver) Unsupported(where, backend string) error {
	return fmt.Errorf("%[1]s uses the back end %.40[2]q on %[3]s, and Podway can take over only from %[4]s: "+
		"change %[1]s's back end first, or move the nodes by draining them", d.Title, backend, where, d.Backends)
}

// CheckReturn fails for a node whose pods the network could not serve.
func (d *Driver) CheckReturn(n *cluster.Node) error {
	if len(n.ExtraRanges) > 0 {
		return fmt.Errorf("node %s has extra pod ranges, which %s would not route: take them away first",
			n.Name, d.Title)
	}
	return nil
}
