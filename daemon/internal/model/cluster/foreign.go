package cluster

import "net/netip"

// The ways in which another pod network may carry packets between nodes, for Podway to speak to it.
const (
	BackendVXLAN = "vxlan"
	// BackendHostGW routes to a peer on the same link, with no tunnel.
	BackendHostGW = "host-gw"
)

// Foreign is how the nodes of another pod network reach a node, as its annotations tell them.
type Foreign struct {
	// Prefix is that of the annotations' keys, without the slash.
	Prefix  string     `json:"prefix"`
	Backend string     `json:"backend"`
	V4      ForeignEnd `json:"v4,omitzero"`
	V6      ForeignEnd `json:"v6,omitzero"`
}

// ForeignEnd is where the other network sends a node's packets of one family. It is zero if nowhere.
type ForeignEnd struct {
	Public netip.Addr `json:"public"`
	// Addr is that of the tunnel, where it is not the first of the pod range.
	Addr netip.Addr `json:"addr,omitzero"`
	// VNI and MAC are zero unless the back end is vxlan.
	VNI int     `json:"vni,omitempty"`
	MAC [6]byte `json:"mac,omitzero"`
}

// ForeignSettings are those of the other network's settings that no annotation holds. A node that took over
// announces them, for the nodes that never ran that network.
type ForeignSettings struct {
	// Networks hold the pods of all nodes.
	Networks []netip.Prefix `json:"networks,omitempty"`
	// Port is that of the tunnel, and 0 if it is not known.
	Port uint16 `json:"port,omitempty"`
	// DirectRouting says that peers on one link do without the tunnel.
	DirectRouting bool `json:"directRouting,omitempty"`
	Masquerade    bool `json:"masquerade,omitempty"`
	// Open says that the announcing node now takes packets from the other network's nodes.
	Open bool `json:"open,omitempty"`
	// Readdressed has the node's addresses that replace those in its annotations, where only the controller may
	// write these.
	Readdressed []netip.Addr `json:"readdressed,omitempty"`
}

// Recogniser reads one network's annotations. It returns nil for a Node that has none of them.
type Recogniser func(node string, annotations map[string]string) *Foreign

// RunsForeign reports whether the other network has registered the node, and Podway has not taken it over.
func (n *Node) RunsForeign() bool { return n.Foreign != nil && !n.Announced }

// End returns the end of a family.
func (f *Foreign) End(v6 bool) *ForeignEnd {
	if v6 {
		return &f.V6
	}
	return &f.V4
}

// Supported reports whether Podway can speak the back end.
func (f *Foreign) Supported() bool { return f.Backend == BackendVXLAN || f.Backend == BackendHostGW }
