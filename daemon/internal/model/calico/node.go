// Package calico reads Calico's objects in the Kubernetes API, and decides how its addresses are shared with Podway's
// nodes and what its policies mean. It is pure.
package calico

import (
	"cmp"
	"context"
	"crypto/sha1"
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/internal/ips"
)

// API is the path of Calico's objects.
const API = "/apis/crd.projectcalico.org/v1/"

// The defaults of Calico's tunnel.
const (
	VNI  = 4096
	Port = 4789
)

const annotationPrefix = "projectcalico.org"

// nodeKeys are the keys of the annotations of one family.
type nodeKeys struct{ address, tunnel, mac string }

func keysOf(v6 bool) nodeKeys {
	const p = annotationPrefix + "/"
	if v6 {
		return nodeKeys{p + "IPv6Address", p + "IPv6VXLANTunnelAddr", p + "VXLANTunnelMACAddrV6"}
	}
	return nodeKeys{p + "IPv4Address", p + "IPv4VXLANTunnelAddr", p + "VXLANTunnelMACAddr"}
}

// Recognise is a cluster.Recogniser. A Node with an address and no VXLAN tunnel is reached by BGP or IPIP.
func Recognise(name string, annotations map[string]string) *cluster.Foreign {
	var f *cluster.Foreign
	for _, v6 := range []bool{false, true} {
		keys := keysOf(v6)
		text, _, _ := strings.Cut(annotations[keys.address], "/")
		public, err := cluster.ParseAddr(text)
		if err != nil || public.Is6() != v6 {
			continue
		}
		f = cmp.Or(f, &cluster.Foreign{Prefix: annotationPrefix, Backend: "BGP or IPIP"})
		addr, err := cluster.ParseAddr(annotations[keys.tunnel])
		if err != nil || addr.Is6() != v6 {
			continue
		}
		f.Backend = cluster.BackendVXLAN
		mac := tunnelMAC(name, annotations[keys.mac], v6)
		*f.End(v6) = cluster.ForeignEnd{Public: public, Addr: addr, VNI: VNI, MAC: mac}
	}
	return f
}

// tunnelMAC follows from the node's name, unless an annotation gives it.
func tunnelMAC(name, annotated string, v6 bool) [6]byte {
	if mac, err := net.ParseMAC(annotated); err == nil && len(mac) == 6 {
		return [6]byte(mac)
	}
	if v6 {
		name += "-v6"
	}
	sum := sha1.Sum([]byte(name))
	return [6]byte(append([]byte{0x66}, sum[:5]...))
}

// Annotations returns those that Calico's nodes need to reach a Podway node that never ran Calico, or whose address
// has changed since.
func Annotations(n *cluster.Node, share *cluster.Inherited) map[string]string {
	missing := map[string]string{}
	for _, addr := range share.Own {
		if v6 := addr.Is6(); lacksTunnel(n, v6) {
			missing[keysOf(v6).address], missing[keysOf(v6).tunnel] = ips.Single(n.Underlay(v6)).String(), addr.String()
		}
	}
	for _, v6 := range []bool{false, true} {
		if hasNewAddress(n, v6) {
			missing[keysOf(v6).address] = ips.Single(n.Underlay(v6)).String()
		}
	}
	return missing
}

// hasNewAddress needs the node's word, since Calico may use another of its addresses than the InternalIP.
func hasNewAddress(n *cluster.Node, v6 bool) bool {
	if n.Foreign == nil || n.Announcement == nil || n.Announcement.Foreign == nil {
		return false
	}
	now := n.Underlay(v6)
	return slices.Contains(n.Announcement.Foreign.Readdressed, now) && n.Foreign.End(v6).Public != now
}

func lacksTunnel(n *cluster.Node, v6 bool) bool {
	return n.Announced && n.Underlay(v6).IsValid() && (n.Foreign == nil || !n.Foreign.End(v6).Addr.IsValid())
}

// stored is any object. Its spec stays undecoded, so that a malformed one does not hide the others.
type stored struct {
	Metadata Metadata
	Spec     json.RawMessage
}

// list returns no items for a kind that is not installed.
func list(ctx context.Context, get foreign.Getter, path string) ([]stored, error) {
	data, err := get(ctx, path)
	if data == nil {
		return nil, err
	}
	var objects struct{ Items []stored }
	if err := json.Unmarshal(data, &objects); err != nil {
		return nil, fmt.Errorf("reading %s: %w", path, err)
	}
	return objects.Items, nil
}

// Metadata is that of any object.
type Metadata struct {
	Name      string            `json:"name"`
	Namespace string            `json:"namespace,omitempty"`
	Labels    map[string]string `json:"labels,omitempty"`
	// ResourceVersion changes with each write.
	ResourceVersion string `json:"resourceVersion,omitempty"`
}

// MadeByPodway is the value of the label ManagedBy on the pools and blocks that the controller creates.
const ManagedBy, MadeByPodway = "app.kubernetes.io/managed-by", "podway"
