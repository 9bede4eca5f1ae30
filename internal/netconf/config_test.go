package netconf

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/types"
)

func parse(text string) (*Config, error) {
	doc, err := Read(strings.NewReader(text), Versions())
	if err != nil {
		return nil, err
	}
	return doc.Config(nil, Args{})
}

func withIPAM(keys string) string {
	return `{"cniVersion": "1.1.0", "name": "net", "ipam": {` + keys + `}}`
}

func withKeys(keys string) string {
	return `{"cniVersion": "1.1.0", "name": "net", "ipam": {"ranges": [[{"subnet": "fd00::/64"}]]}, ` + keys + `}`
}

var plain = withIPAM("\n\"subnet\": \"10.244.1.0/24\"\n")

var ordinary = map[string]string{
	"plain":        plain,
	"BOM and CRLF": "\ufeff" + strings.ReplaceAll(plain+"\n\n", "\n", "\r\n"),
	"spaces":       withIPAM(`"subnet": " 10.244.1.0/24\t"`),
	"ranges":       withIPAM(`"ranges": [[{"subnet": "10.244.1.0/24"}]]`),
	"whole float":  `{"mtu": 1.5e3, ` + plain[1:],
	"other keys":   withIPAM(`"Subnet": "10.244.1.0/24", "kubeconfig": {"a": [1]}`),
	"empty values": withIPAM(`"subnet": "10.244.1.0/24", "gateway": "", "routes": null, "ranges": [], "dataDir": ""`),
}

func TestOrdinaryFilesAreReadAlike(t *testing.T) {
	for name, text := range ordinary {
		c, err := parse(text)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got := fmt.Sprint(c.Pools, c.Pools[0][0].Gateway, c.MTU); got != "[10.244.1.0/24] 10.244.1.1 1500" {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

var mistakes = map[string]string{
	"":                          "is empty",
	"[]":                        "one JSON object",
	plain + plain:               "nothing after it",
	"\xff\xfe{\x00":             "UTF-16",
	"{\n\"a\": 1,\n}":           "line 3",
	strings.Repeat("[", 100000): "not JSON",
	`{"name": "net"}`:           "cniVersion is missing",
	`{"cniVersion": "1.0.0"}`:   "name is missing",

	withIPAM(``):                  "ipam.ranges is missing",
	withIPAM(`"type": "../sh"`):   `ipam.type is "../sh"`,
	withIPAM(`"dataDir": "data"`): `ipam.dataDir is "data": it must be an absolute path`,
	withIPAM(
		`"subnet": "10.244.1.5/24"`): `ipam.subnet is "10.244.1.5/24": it has host bits set; write 10.244.1.0/24`,
	withIPAM(`"subnet": "10.244.1.0"`):             `ipam.subnet is "10.244.1.0": it must be a CIDR`,
	withIPAM(`"subnet": 24`):                       `ipam.subnet is 24: it must be a string`,
	withIPAM(`"subnet": "10.244.1.0/31"`):          `"10.244.1.0/31": it leaves no address`,
	withIPAM(`"subnet": "127.0.0.0/24"`):           `cannot be routed`,
	withIPAM(`"subnet": "::ffff:10.0.0.0/120"`):    `IPv4 notation`,
	withIPAM(`"ranges": [{"subnet": "fd00::/8"}]`): `list of lists`,
	withIPAM(`"ranges": [[]]`):                     `ipam.ranges[0] is []`,
	withIPAM(`"ranges": [[{}]]`):                   `ipam.ranges[0][0].subnet is missing`,

	withIPAM(
		`"gateway": "fd00::1", "ranges": [[{"subnet": "fd00::/64"}]]`,
	): `ipam.gateway is "fd00::1": it belongs beside a subnet`,
	withIPAM(
		`"subnet": "10.0.0.0/24", "rangeStart": "10.0.1.1"`): `ipam.rangeStart is "10.0.1.1": it is outside`,
	withIPAM(
		`"subnet": "10.0.0.0/24", "rangeStart": "10.0.0.9", "rangeEnd": "10.0.0.8"`,
	): `ipam.rangeEnd is "10.0.0.8": it is below`,
	withIPAM(
		`"subnet": "10.0.0.0/24", "gateway": "fe80::1"`): `ipam.gateway is "fe80::1"`,
	withIPAM(
		`"subnet": "10.0.0.0/24", "ranges": [[{"subnet": "10.0.0.0/16"}]]`): `overlaps the range 10.0.0.0/24`,
	withIPAM(
		`"ranges": [[{"subnet": "10.0.0.0/24"}, {"subnet": "fd00::/64"}]]`): `ipam.ranges[0][1].subnet is "fd00::/64"`,
	withIPAM(
		`"subnet": "10.0.0.0/24", "routes": [{"dst": "10.1.0.0/16", "gw": "fd00::1"}]`,
	): `ipam.routes[0].gw is "fd00::1"`,

	withKeys(`"mtu": 1279`):                     "mtu is 1279: IPv6 needs at least 1280",
	withKeys(`"mtu": 1500.5`):                   "mtu is 1500.5",
	withKeys(`"mtu": "<mtu>"`):                  `mtu is "<mtu>"`,
	withKeys(`"mtu": -1`):                       "mtu is -1",
	withKeys(`"serviceCIDRs": "10.96.0.0/12"`):  `serviceCIDRs is "10.96.0.0/12": it must be a list`,
	withKeys(`"runtimeConfig": {"ips": ["x"]}`): `runtimeConfig.ips[0] is "x"`,

	withKeys(
		`"runtimeConfig": {"bandwidth": {"egressRate": 8}}`): `egressRate is 8`,
	withKeys(
		`"runtimeConfig": {"portMappings": [{"hostPort": 65536, "containerPort": 1}]}`,
	): `portMappings[0].hostPort is 65536`,
	withKeys(
		`"runtimeConfig": {"portMappings": [{"hostPort": 1}]}`): `containerPort is missing`,
	withKeys(
		`"runtimeConfig": {"portMappings": [{"hostPort": 1, "containerPort": 1, "protocol": "gre"}]}`,
	): `protocol is "gre"`,
}

func TestMistakeIsNamedByKeyAndValue(t *testing.T) {
	for text, want := range mistakes {
		if _, err := parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.200s\n\tgives %v\n\twant  %s", text, err, want)
		}
	}
}

func TestDataDir(t *testing.T) {
	for keys, want := range map[string]string{
		`"ipam": {}`:                                    "/var/lib/podway",
		`"ipam": {"dataDir": "/a/"}`:                    "/a",
		`"ipam": {"dataDir": "/a"}, "dataDir": "/b"`:    "/b",
		`"ipam": {"dataDir": "/a", "type": "other"}   `: "/var/lib/podway",
	} {
		doc, err := Read(strings.NewReader(`{"cniVersion": "1.0.0", "name": "n", `+keys+`}`), Versions())
		if err != nil ||
			doc.DataDir != want {
			t.Errorf("%s gives %+v, %v; want %s", keys, doc, err, want)
		}
	}
}

func FuzzConfig(f *testing.F) {
	for _, text := range ordinary {
		f.Add([]byte(text), "IP=10.244.1.9,fd00::9;K8S_POD_NAME=a")
	}
	for text := range mistakes {
		f.Add([]byte(text[:min(len(text), 500)]), "")
	}
	f.Add(
		[]byte(
			withKeys(
				`"prevResult": {"ips": [{"address": "10.0.0.2/24"}], "routes": [{"dst": "::/0"}]},
				"cni.dev/valid-attachments": [{}]`)), "")
	f.Fuzz(func(t *testing.T, data []byte, args string) {
		accepted := func(err error) bool {
			if failure, ok := errors.AsType[*types.Error](err); err != nil &&
				(!ok || failure.Code > 7 || len(failure.Msg) > 1000) {
				t.Fatalf("not a short error with a code: %#v", err)
			}
			return err == nil
		}
		doc, err := Read(bytes.NewReader(data), Versions())
		if !accepted(err) {
			return
		}
		if !filepath.IsLocal(doc.Name) || strings.ContainsRune(doc.Name+doc.IPAMType, os.PathSeparator) ||
			!filepath.IsAbs(doc.DataDir) {
			t.Fatalf("unsafe paths in %+v", doc)
		}
		_, err = doc.ValidAttachments()
		accepted(err)
		if result, err := doc.PrevResult(); accepted(err) && result != nil {
			_, _ = result.GetAsVersion(doc.CNIVersion)
		}
		c, err := doc.Config(nil, ParseArgs(args))
		if !accepted(err) {
			return
		}
		ranges := slices.Concat(c.Pools...)
		if len(ranges) == 0 && !doc.Delegates() {
			t.Fatal("no range")
		}
		for i, r := range ranges {
			first, last, ok := r.Bounds()
			if !ok || !r.Subnet.Contains(first) || !r.Subnet.Contains(last) || r.Gateway.BitLen() != first.BitLen() {
				t.Fatalf("unusable range %+v", r)
			}
			for _, other := range ranges[:i] {
				if other.Contains(first) || other.Contains(last) || other.Contains(r.Gateway) {
					t.Fatalf("%s and %s share an address", r, other)
				}
			}
		}
	})
}
