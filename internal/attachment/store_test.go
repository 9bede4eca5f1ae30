package attachment

import (
	"encoding/json"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/podway/podway/internal/netconf"
	"github.com/podway/podway/ipam"
)

var sameAddrs = cmpopts.EquateComparable(netip.Addr{})

func addrs(texts ...string) (list []netip.Addr) {
	for _, text := range texts {
		list = append(list, netip.MustParseAddr(text))
	}
	return list
}

func web() Record {
	return Record{
		Owner:    ipam.Owner{Network: "podway", ContainerID: "web", IfName: "eth0"},
		HostLink: "pwv1cot8h6t6knf",
		Addrs:    addrs("10.244.1.2", "fd00:10:244:1::2"),
		Detail: Detail{
			Gateways: addrs("10.244.1.1", "fd00:10:244:1::1"),
			Pod:      netconf.Pod{Namespace: "shop", Name: "web-0", UID: "6f1c2d3e-0000-4000-8000-000000000001"},
		},
	}
}

// unpack writes out a data folder. It is kept as one file, since a Go module
// can hold neither symbolic links nor names with a colon.
func unpack(t *testing.T, fixture string) string {
	t.Helper()
	var folder struct{ Files, Links map[string]string }
	data, err := os.ReadFile(fixture)
	err = errors.Join(err, json.Unmarshal(data, &folder))
	dir := t.TempDir()
	for name, content := range folder.Files {
		path := filepath.Join(dir, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644))
	}
	for name, target := range folder.Links {
		err = errors.Join(err, os.Symlink(target, filepath.Join(dir, name)))
	}
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

// The plugins wrote this store. Every later release must open it as it is.
func TestStoreOfFormat1Opens(t *testing.T) {
	store := Open(unpack(t, "testdata/format1.json"))
	records, err := store.List()
	if err != nil {
		t.Fatal(err)
	}
	want := web()
	want.Netns = "/run/netns/web"
	want.HostPorts = []netconf.HostPort{
		{Protocol: netconf.TCP, HostPort: 8080, ContainerPort: 80},
		{Protocol: netconf.UDP, HostIP: netip.MustParseAddr("192.168.0.2"), HostPort: 53, ContainerPort: 5353},
	}
	want.Bandwidth = netconf.Bandwidth{
		Ingress: netconf.Limit{Rate: 1e6, Burst: 80000}, Egress: netconf.Limit{Rate: 2e6},
	}
	i := slices.IndexFunc(records, func(r Record) bool { return r.ContainerID == "web" })
	if len(records) != 2 || i < 0 {
		t.Fatalf("got %+v", records)
	}
	if diff := cmp.Diff(want, records[i], sameAddrs); diff != "" {
		t.Error(diff)
	}
	// The third address is a lease of podway-ipam.
	if usage, err := store.Usage("podway", netip.MustParsePrefix("10.244.1.0/24")); err != nil ||
		usage != (Usage{3, 250}) {
		t.Errorf("usage is %v, %v", usage, err)
	}
}

// Pods outlive an upgrade, and with them their links' aliases and MACs.
func TestLinkOfFormat1IsRecognised(t *testing.T) {
	const alias = "podway1 podway/web/eth0 10.244.1.2@10.244.1.1,fd00:10:244:1::2@fd00:10:244:1::1 " +
		"shop/web-0/6f1c2d3e-0000-4000-8000-000000000001"
	got, ok := parseAlias(alias)
	if diff := cmp.Diff(web(), got, sameAddrs); !ok || diff != "" || got.alias() != alias {
		t.Errorf("%v %q %s", ok, got.alias(), diff)
	}
	if mac := got.HostMAC().String(); mac != "02:47:7f:c3:2a:a3" {
		t.Errorf("the MAC is %s", mac)
	}
}

func TestAliasDropsThePodBeforeTheAddresses(t *testing.T) {
	for length, want := range map[int]netconf.Pod{150: {Namespace: "shop", Name: strings.Repeat("p", 150)}, 253: {}} {
		r := web()
		r.Pod.Name = strings.Repeat("p", length)
		if got, ok := parseAlias(r.alias()); !ok || got.Pod != want || len(got.Addrs) != 2 ||
			len(r.alias()) > maxAlias {
			t.Errorf("a name of %d bytes gives %q", length, r.alias())
		}
	}
}
