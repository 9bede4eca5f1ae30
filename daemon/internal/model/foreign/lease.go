package foreign

import (
	"cmp"
	"crypto/sha512"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/netconf"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/ipam"
)

// Lease is the addresses that host-local gave one pod. The pod may be gone, or still starting.
type Lease struct {
	ContainerID string       `json:"containerID"`
	IfName      string       `json:"ifName"`
	Addrs       []netip.Addr `json:"addresses"`
	Written     time.Time    `json:"written"`
}

// Owner is who holds the lease in Podway's store.
func (l Lease) Owner() ipam.Owner {
	return ipam.Owner{Network: owned.Network, ContainerID: l.ContainerID, IfName: l.IfName}
}

// LeaseFile is a file in host-local's folder.
type LeaseFile struct {
	Name, Content string
	Written       time.Time
}

// LeaseContent is what host-local writes into the file of an address.
func LeaseContent(owner ipam.Owner) []byte { return []byte(owner.ContainerID + "\r\n" + owner.IfName) }

// ParseLeases joins the files of each pod. Of two addresses of one family, the later is the pod's.
func ParseLeases(files []LeaseFile) (leases []Lease) {
	newestFirst := func(a, b LeaseFile) int { return b.Written.Compare(a.Written) }
	for _, file := range slices.SortedStableFunc(slices.Values(files), newestFirst) {
		addr, err := netip.ParseAddr(file.Name)
		words := append(strings.Fields(file.Content), "eth0") // early releases wrote only the ID
		if err != nil || len(words) == 1 || !netconf.IsName(words[0]) {
			continue
		}
		lease := Lease{ContainerID: words[0], IfName: words[1], Written: file.Written}
		i := slices.IndexFunc(leases, func(l Lease) bool { return l.Owner() == lease.Owner() })
		if i < 0 {
			i, leases = len(leases), append(leases, lease)
		}
		if !slices.ContainsFunc(leases[i].Addrs, func(a netip.Addr) bool { return a.Is4() == addr.Is4() }) {
			leases[i].Addrs = append(leases[i].Addrs, addr)
			slices.SortFunc(leases[i].Addrs, netip.Addr.Compare)
		}
	}
	return leases
}

// Cached is what libcni remembers of a finished ADD.
type Cached struct {
	Lease
	Netns     string
	Pod       netconf.Pod
	HostPorts []netconf.HostPort
	// HostLinks are the names of the links on the node: the bridge, the veth, and any shaper.
	HostLinks []string
	PodMAC    string
}

// ParseCached reports false for a file that is not of libcni's cache.
func ParseCached(data []byte) (Cached, bool) {
	var file struct {
		ContainerID, IfName, Netns string
		CNIArgs                    [][2]string
		CapabilityArgs             struct{ PortMappings []netconf.HostPort }
		Result                     struct {
			Interfaces []struct{ Name, MAC, Sandbox string }
			IPs        []struct{ Address netip.Prefix }
		}
	}
	if err := json.Unmarshal(data, &file); err != nil || !netconf.IsName(file.ContainerID) {
		return Cached{}, false
	}
	c := Cached{Lease: Lease{ContainerID: file.ContainerID, IfName: file.IfName}, Netns: file.Netns}
	var args []string
	for _, pair := range file.CNIArgs {
		args = append(args, pair[0]+"="+pair[1])
	}
	c.Pod = netconf.ParseArgs(strings.Join(args, ";")).Pod
	for _, port := range file.CapabilityArgs.PortMappings {
		port.Protocol = cmp.Or(netconf.Protocol(strings.ToLower(string(port.Protocol))), netconf.TCP)
		if port.HostPort != 0 && port.Protocol.Number() != 0 {
			c.HostPorts = append(c.HostPorts, port)
		}
	}
	for _, link := range file.Result.Interfaces {
		if link.Sandbox == "" {
			c.HostLinks = append(c.HostLinks, link.Name)
		} else if link.Name == c.IfName {
			c.PodMAC, c.Netns = link.MAC, cmp.Or(c.Netns, link.Sandbox)
		}
	}
	for _, ip := range file.Result.IPs {
		c.Addrs = append(c.Addrs, ip.Address.Addr())
	}
	return c, true
}

// Refiled returns a file of libcni's cache as it would be for another network, or false for any other file.
// The result has no config, so CRI-O takes the one that the network has at the time of the call.
func Refiled(data []byte, network string) ([]byte, bool) {
	var file map[string]json.RawMessage
	if err := json.Unmarshal(data, &file); err != nil || string(file["kind"]) != `"cniCacheV1"` {
		return nil, false
	}
	file["networkName"], _ = json.Marshal(network)
	delete(file, "config")
	data, err := json.Marshal(file)
	return data, err == nil
}

// HostPortChain is the name of the iptables chain in which portmap keeps a pod's hostPorts.
func (l Layout) HostPortChain(containerID string) string { return l.hashed("CNI-DN-", containerID, 28) }

// Shaper is the name of the ifb device on which the plugin bandwidth limits what a pod sends.
func (l Layout) Shaper(containerID string) string { return l.hashed("bwp", containerID, 15) }

// Veth is a name of the kind that bridge gives, for a pod that Podway started.
func (l Layout) Veth(owner ipam.Owner) string { return l.hashed("veth", string(owner.Key()), 12) }

func (l Layout) hashed(prefix, id string, length int) string {
	return fmt.Sprintf("%s%x", prefix, sha512.Sum512([]byte(l.Network+id)))[:length]
}

// Candidates returns the leases whose pods may run in a node's ranges. The cache knows a pod whose lease was lost.
func Candidates(leases []Lease, cache map[ipam.Owner]Cached, ranges []netip.Prefix) (candidates []Lease) {
	all := slices.Clone(leases)
	for _, cached := range cache {
		all = append(all, cached.Lease)
	}
	taken := map[netip.Addr]bool{}
	for _, lease := range all {
		unfit := func(a netip.Addr) bool { return taken[a] || !Gateway(ranges, a).IsValid() }
		known := slices.ContainsFunc(candidates, func(l Lease) bool { return l.Owner() == lease.Owner() })
		if known || len(lease.Addrs) == 0 || slices.ContainsFunc(lease.Addrs, unfit) {
			continue
		}
		for _, addr := range lease.Addrs {
			taken[addr] = true
		}
		candidates = append(candidates, lease)
	}
	return candidates
}

// Gateway returns the bridge's address for a pod's, or the zero address if no range holds it.
func Gateway(ranges []netip.Prefix, pod netip.Addr) netip.Addr {
	for _, r := range ranges {
		if r.Overlaps(ips.Single(pod)) {
			return owned.NodeAddr(r)
		}
	}
	return netip.Addr{}
}
