// Package attachment is a pod's place on its node: the record, the veth with
// its addresses and routes, hostPorts, shaping, and the table podway-pods. The
// plugin makes and removes attachments, and the daemon lists and repairs them.
// All of it works in the network namespace of the calling thread.
package attachment

import (
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/podway/podway/internal/netconf"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/ipam"
)

// Record describes one attachment.
type Record struct {
	// Owner is the Network, ContainerID and IfName.
	ipam.Owner
	// HostLink is the name of the veth's end on the node.
	HostLink string
	Addrs    []netip.Addr
	Detail
	// Adding is set by List while ADD still runs.
	Adding bool
}

// Detail is what the store keeps beside an attachment's addresses.
type Detail struct {
	// Netns is the namespace's path. It is empty in a rebuilt record.
	Netns string `json:"netns,omitempty"`
	// Gateways has an entry for each address.
	Gateways  []netip.Addr       `json:"gateways"`
	Pod       netconf.Pod        `json:"pod,omitzero"`
	HostPorts []netconf.HostPort `json:"hostPorts,omitempty"`
	Bandwidth netconf.Bandwidth  `json:"bandwidth,omitzero"`
	// Origin is set for a pod that another plugin started. See Adopt.
	Origin *Origin `json:"origin,omitempty"`
}

func recordOf(lease ipam.Lease[Detail]) Record {
	return Record{Owner: lease.Owner, HostLink: hostLink(lease.Owner.Key()), Addrs: lease.Addrs, Detail: lease.Detail}
}

func (r *Record) lease() ipam.Lease[Detail] {
	return ipam.Lease[Detail]{Owner: r.Owner, Addrs: r.Addrs, Detail: r.Detail}
}

func hostLink(key ipam.Key) string   { return owned.PodLinkPrefix + string(key) }
func shaperLink(key ipam.Key) string { return owned.ShaperPrefix + string(key) }

// HostMAC is the address of the veth's end on the node.
func (r *Record) HostMAC() net.HardwareAddr { return mac(0x02, r.Key()) }

// PodMAC is the address that ADD gives the pod's end. A later plugin may change it.
func (r *Record) PodMAC() net.HardwareAddr { return mac(0x06, r.Key()) }

func mac(first byte, key ipam.Key) net.HardwareAddr {
	addr := net.HardwareAddr{first, 0, 0, 0, 0, 0}
	for i, c := range []byte(key) {
		addr[1+i%5] = addr[1+i%5]*33 + c
	}
	return addr
}

func (r *Record) hasIPv6() bool { return slices.ContainsFunc(r.Addrs, netip.Addr.Is6) }

// The host link's alias repeats the record, so that a lost store can be
// rebuilt. ADD sets it last, so it also says that ADD was finished:
//
//	podway1 network/container/eth0 10.244.1.2@10.244.1.1 namespace/name/uid
const (
	aliasMark = "podway1"
	maxAlias  = 255
)

// alias leaves out the pod's UID, then its name, and then all, to fit.
func (r *Record) alias() string {
	pairs := make([]string, len(r.Addrs))
	for i := range min(len(r.Addrs), len(r.Gateways)) {
		pairs[i] = r.Addrs[i].String() + "@" + r.Gateways[i].String()
	}
	core := aliasMark + " " + r.Network + "/" + r.ContainerID + "/" + r.IfName + " " + strings.Join(pairs, ",")
	forms := []string{core}
	if p := r.Pod; netconf.IsName(p.Namespace) && netconf.IsName(p.Name) {
		forms = append(forms, core+" "+p.String())
		if netconf.IsName(p.UID) {
			forms = append(forms, core+" "+p.String()+"/"+p.UID)
		}
	}
	for _, form := range slices.Backward(forms) {
		if len(form) <= maxAlias {
			return form
		}
	}
	return aliasMark
}

func parseAlias(alias string) (Record, bool) {
	fields := strings.Split(alias, " ")
	if len(fields) < 3 || fields[0] != aliasMark {
		return Record{}, false
	}
	names := strings.Split(fields[1], "/")
	if len(names) != 3 || !netconf.IsName(names[0]) {
		return Record{}, false
	}
	r := Record{Owner: ipam.Owner{Network: names[0], ContainerID: names[1], IfName: names[2]}}
	r.HostLink = hostLink(r.Key())
	for pair := range strings.SplitSeq(fields[2], ",") {
		left, right, _ := strings.Cut(pair, "@")
		addr, addrErr := netip.ParseAddr(left)
		gateway, gatewayErr := netip.ParseAddr(right)
		if addrErr != nil || gatewayErr != nil {
			return Record{}, false
		}
		r.Addrs = append(r.Addrs, addr)
		r.Gateways = append(r.Gateways, gateway)
	}
	if len(fields) > 3 {
		pod := append(strings.Split(fields[3], "/"), "", "")
		r.Pod = netconf.Pod{Namespace: pod[0], Name: pod[1], UID: pod[2]}
	}
	return r, true
}
