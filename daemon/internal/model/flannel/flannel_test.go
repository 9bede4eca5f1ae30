package flannel

import (
	"fmt"
	"maps"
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

func TestConflists(t *testing.T) {
	moved := UsualLayout
	moved.Network, moved.Bridge, moved.SubnetFile = "net", "br9", "/s"
	for text, want := range map[string]*Conflist{
		manifest:                              {UsualLayout, "bridge"},
		`{"name": "cbr0", "type": "flannel"}`: {UsualLayout, "bridge"},
		`{"name": "cbr0", "type": "flannel", "delegate": {"type": "ipvlan"}}`: {
			UsualLayout, "ipvlan",
		},
		`{"name": "net", "type": "flannel", "subnetFile": "/s", "delegate": {"bridge": "br9"}}`: {moved, "bridge"},
		`{"name": "podman", "plugins": [{"type": "bridge"}]}`:                                   nil,
		`{"name": "cbr0", "plugins": [`:                                                         nil,
	} {
		if got, ok := ParseConflist([]byte(text)); ok != (want != nil) || ok && got != *want {
			t.Errorf("%s\ngave %v, %t; want %v", text, got, ok, want)
		}
	}
}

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

func TestSubnetFileComesBackTheSame(t *testing.T) {
	const file = "FLANNEL_NETWORK=10.42.0.0/16\nFLANNEL_IPV6_NETWORK=fd00::/56\nFLANNEL_SUBNET=10.42.1.1/24\n" +
		"FLANNEL_IPV6_SUBNET=fd00:0:0:1::1/64\nFLANNEL_MTU=1450\nFLANNEL_IPMASQ=true\n"
	if got := ParseSubnet(strings.ReplaceAll(file, "\n", "\r\n")).String(); got != file {
		t.Errorf("got\n%s", got)
	}
}

func TestAnnotationsKeepTheirSpelling(t *testing.T) {
	for backend, data := range map[string]string{
		"vxlan": `{"VNI":7,"VtepMAC":"0a:1b:2c:3d:4e:5f"}`, "host-gw": "null",
	} {
		want := map[string]string{
			"example.com/kube-subnet-manager": "true", "example.com/backend-type": backend,
			"example.com/public-ip": "192.0.2.1", "example.com/backend-data": data,
		}
		if got := cluster.ParseFlannel(want).Annotations(); !maps.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}
