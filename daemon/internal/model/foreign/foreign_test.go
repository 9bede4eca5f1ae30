package foreign

import (
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/ipam"
)

// manifest is the config in flannel's own manifest.
const manifest = `{"name": "cbr0", "cniVersion": "1.0.0", "plugins": [
	{"type": "flannel", "delegate": {"hairpinMode": true, "isDefaultGateway": true}},
	{"type": "portmap", "capabilities": {"portMappings": true}}]}`

func TestChainedPluginsCarryOverOnce(t *testing.T) {
	meshed := strings.Replace(manifest, "}]}", `}, {"type": "istio-cni", "log_level": "info"}]}`, 1)
	own, added := CarryOver([]byte(meshed), []byte(`{"name": "podway", "plugins": [{"type": "podway"}]}`))
	if text := string(own); !added || !strings.Contains(text, "log_level") || strings.Contains(text, "portmap") {
		t.Errorf("it gave %s", own)
	}
	if _, again := CarryOver([]byte(meshed), own); again {
		t.Error("the plugin was added twice")
	}
}

func TestLeases(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	leases := ParseLeases([]LeaseFile{
		{"10.244.1.2", "a\r\neth0", at(1)}, {"10.244.1.7", "a\r\neth0", at(2)}, {"fd00::7", "a\r\neth0", at(2)},
		{"10.244.1.3", "old\n", at(1)}, {"10.244.1.4", "", at(1)}, {"10.244.1.5", "../x", at(1)},
		{"last_reserved_ip.0", "10.244.1.7", at(2)}, {"10.9.9.9", "elsewhere", at(1)},
	})
	cached := func(id, addr string) Cached {
		return Cached{Lease: Lease{ContainerID: id, IfName: "eth0", Addrs: []netip.Addr{netip.MustParseAddr(addr)}}}
	}
	cache := map[ipam.Owner]Cached{}
	for _, c := range []Cached{cached("dead", "10.244.1.3"), cached("lost", "10.244.1.9")} {
		cache[c.Owner()] = c
	}
	var got []string
	for _, l := range Candidates(leases, cache, prefixes("10.244.1.0/24", "fd00::/64")) {
		got = append(got, fmt.Sprint(l.ContainerID, "/", l.IfName, l.Addrs))
	}
	want := []string{"a/eth0[10.244.1.7 fd00::7]", "old/eth0[10.244.1.3]", "lost/eth0[10.244.1.9]"}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestContainerdsCache(t *testing.T) {
	c, ok := ParseCached([]byte(`{"containerId": "c1", "ifName": "eth0",
		"cniArgs": [["K8S_POD_NAMESPACE", "shop"], ["K8S_POD_NAME", "web"]],
		"capabilityArgs": {"portMappings": [{"HostPort": 53, "ContainerPort": 5353, "Protocol": "UDP", "HostIP": ""},
			{"HostPort": 0, "ContainerPort": 80, "Protocol": "tcp", "HostIP": ""}]},
		"result": {"interfaces": [{"name": "cni0"}, {"name": "veth1"}, {"name": "eth0", "mac": "m", "sandbox": "/ns"}],
			"ips": [{"address": "10.244.1.2/24"}]}}`))
	got := fmt.Sprint(ok, c.Pod, c.HostPorts, c.HostLinks, c.Addrs, " ", c.PodMAC, " ", c.Netns)
	if want := "true shop/web [53/udp] [cni0 veth1] [10.244.1.2] m /ns"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func prefixes(texts ...string) (all []netip.Prefix) {
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

func member(name, podRange, addr string, vni int) *cluster.Node {
	public := netip.MustParseAddr(addr)
	n := &cluster.Node{Name: name, Ranges: prefixes(podRange), InternalIPs: []netip.Addr{public}}
	if vni != 0 {
		n.Foreign = &cluster.Foreign{Backend: cluster.BackendVXLAN, V4: cluster.ForeignEnd{Public: public, VNI: vni}}
	}
	return n
}

func TestANewNodeJoinsLikeItsPeers(t *testing.T) {
	self, peer := member("new", "10.244.1.0/24", "192.0.2.1", 0), member("old", "10.244.2.0/24", "192.0.2.2", 7)
	self.Ranges = append(self.Ranges, prefixes("fd00:1::/64")...)
	if own := Join(self, []*cluster.Node{self}); own != nil {
		t.Errorf("with no peer to follow, it gave %v", own)
	}
	own := Join(self, []*cluster.Node{self, peer})
	if own.V4.VNI != 7 || own.V4.Public != self.InternalIPs[0] || own.V4.MAC == [6]byte{} || own.V6.Public.IsValid() {
		t.Errorf("it gave %+v", own)
	}
}

func TestTheNetworkRemainsUntilItsLastNodeHasMoved(t *testing.T) {
	nodes := []*cluster.Node{member("a", "10.244.1.0/24", "192.0.2.1", 1), member("b", "10.244.2.0/24", "192.0.2.2", 1)}
	nodes[0].Announced = true
	if !Remains(nodes) {
		t.Error("b has not moved")
	}
	nodes[1].Announced = true
	if Remains(nodes) {
		t.Error("both have moved")
	}
	if peers := Peers("a", nodes, false); len(peers) != 1 || peers[0].Range != nodes[1].Ranges[0] {
		t.Errorf("a moved node still answers on the tunnel, but the peers are %v", peers)
	}
}
