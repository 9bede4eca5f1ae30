package cluster

import (
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
)

// The back ends of flannel that Podway can speak.
const (
	FlannelVXLAN  = "vxlan"
	FlannelHostGW = "host-gw"
)

const flannelMarker = "/kube-subnet-manager"

// Flannel is what a Node's annotations tell flanneld.
type Flannel struct {
	// Prefix is that of the annotations' keys, without the slash.
	Prefix  string     `json:"prefix"`
	Backend string     `json:"backend"`
	V4      FlannelEnd `json:"v4,omitzero"`
	V6      FlannelEnd `json:"v6,omitzero"`
}

// FlannelEnd is where flannel sends a node's packets of one family. It is zero if nowhere.
type FlannelEnd struct {
	Public netip.Addr `json:"public"`
	// VNI and MAC are zero unless the back end is vxlan.
	VNI int     `json:"vni,omitempty"`
	MAC [6]byte `json:"mac,omitzero"`
}

// FlannelSettings are those of flannel's settings that no annotation holds. A node that took over announces them,
// for the nodes that never ran flannel.
type FlannelSettings struct {
	Networks []netip.Prefix `json:"networks,omitempty"`
	// Port is that of the tunnel, and 0 if it is not known.
	Port uint16 `json:"port,omitempty"`
	// DirectRouting says that peers on one link do without the tunnel.
	DirectRouting bool `json:"directRouting,omitempty"`
	Masquerade    bool `json:"masquerade,omitempty"`
	// Open says that the announcing node now takes packets from flannel's nodes.
	Open bool `json:"open,omitempty"`
}

// RunsFlannel reports whether flanneld has registered the node, and Podway has not taken it over.
func (n *Node) RunsFlannel() bool { return n.Flannel != nil && !n.Announced }

// End returns the end of a family.
func (f *Flannel) End(v6 bool) *FlannelEnd {
	if v6 {
		return &f.V6
	}
	return &f.V4
}

// Supported reports whether Podway can speak the back end.
func (f *Flannel) Supported() bool { return f.Backend == FlannelVXLAN || f.Backend == FlannelHostGW }

func (f *Flannel) keys(v6 bool) (public, data string) {
	if v6 {
		return f.Prefix + "/public-ipv6", f.Prefix + "/backend-v6-data"
	}
	return f.Prefix + "/public-ip", f.Prefix + "/backend-data"
}

// ParseFlannel returns nil for a Node that flanneld would ignore. It leaves an end zero that it cannot read.
func ParseFlannel(annotations map[string]string) *Flannel {
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		prefix, found := strings.CutSuffix(key, flannelMarker)
		if !found || annotations[key] != "true" {
			continue
		}
		f := &Flannel{Prefix: prefix, Backend: annotations[prefix+"/backend-type"]}
		for _, v6 := range []bool{false, true} {
			public, data := f.keys(v6)
			*f.End(v6) = f.parseEnd(annotations[public], annotations[data], v6)
		}
		return f
	}
	return nil
}

func (f *Flannel) parseEnd(public, data string, v6 bool) FlannelEnd {
	addr, err := ParseAddr(public)
	if err != nil || addr.Is6() != v6 {
		return FlannelEnd{}
	}
	if f.Backend != FlannelVXLAN {
		return FlannelEnd{Public: addr}
	}
	var tunnel struct {
		VNI     int
		VtepMAC string
	}
	if err := json.Unmarshal([]byte(data), &tunnel); err != nil {
		return FlannelEnd{}
	}
	mac, err := net.ParseMAC(tunnel.VtepMAC)
	if err != nil || len(mac) != 6 {
		return FlannelEnd{}
	}
	// Releases before 0.14 leave out the VNI.
	return FlannelEnd{Public: addr, VNI: max(tunnel.VNI, 1), MAC: [6]byte(mac)}
}

// Annotations is the opposite of ParseFlannel.
func (f *Flannel) Annotations() map[string]string {
	annotations := map[string]string{f.Prefix + flannelMarker: "true", f.Prefix + "/backend-type": f.Backend}
	for _, v6 := range []bool{false, true} {
		end := f.End(v6)
		if !end.Public.IsValid() {
			continue
		}
		public, data := f.keys(v6)
		annotations[public], annotations[data] = end.Public.String(), "null"
		if f.Backend == FlannelVXLAN {
			// flanneld finds the MAC by cutting this text, so its spelling matters.
			annotations[data] = fmt.Sprintf(`{"VNI":%d,"VtepMAC":"%s"}`, end.VNI, net.HardwareAddr(end.MAC[:]))
		}
	}
	return annotations
}

// CheckFlannelBackend fails for the first node whose flannel has a back end that Podway cannot speak.
func CheckFlannelBackend(nodes ...*Node) error {
	for _, n := range nodes {
		if n.RunsFlannel() && !n.Flannel.Supported() {
			return UnsupportedFlannel("node "+n.Name, n.Flannel.Backend)
		}
	}
	return nil
}

// CheckReturnToFlannel fails for a node whose pods flannel could not serve.
func CheckReturnToFlannel(n *Node) error {
	if len(n.ExtraRanges) > 0 {
		return fmt.Errorf("node %s has extra pod ranges, and flannel routes only spec.podCIDRs: take them away first",
			n.Name)
	}
	return nil
}

// UnsupportedFlannel describes a back end that Podway cannot speak, and where it was found.
func UnsupportedFlannel(where, backend string) error {
	return fmt.Errorf("flannel uses the back end %.40q on %s, and Podway can take over only from vxlan and host-gw: "+
		"change flannel's back end first, or move the nodes by draining them", backend, where)
}
