package ctl

import (
	"encoding/binary"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/podway/podway/internal/lab"
)

func TestPreflightJudgesFlags(t *testing.T) {
	t.Parallel()
	here := lab.NewHost(t, "workstation")
	for _, test := range []struct {
		cidr, rest string
		words      []string
	}{
		{"10.100.0.0/16", "--service-cidr 10.96.0.0/12",
			[]string{"10.100.0.0/16 overlaps service range 10.96.0.0/12", "work 10.244.0.0/16"}},
		{"10.244.0.0/16", "--node-cidr 10.0.0.0/8",
			[]string{"overlaps the nodes' network 10.0.0.0/8", "work 172.24.0.0/16"}},
		{"10.244.0.0/16", "--nodes 5000", []string{"room for 256 ranges of size /24, and there are 5000 nodes"}},
		{"10.244.0.0/16", "--max-pods 254", []string{"a /24 holds 253 pods", "with a /23"}},
		{"10.244.0.0/25", "", []string{"smaller than one node's range"}},
		{"127.0.0.0/16", "", []string{"reserved range"}},
		{"fd00::/32", "", []string{"differ by at most 16"}},
		{"fd00:10:96::/56", "--service-cidr fd00:10:96::/108",
			[]string{"overlaps service range", "work fd00:10:244::/56"}},
	} {
		args := append([]string{"preflight"}, strings.Fields(test.rest)...)
		run(t, here, append(args, "--cluster-cidr", test.cidr)...).want(1, test.words...)
		// What it suggests must pass.
		better := decode[struct {
			Suggested []struct {
				Range    string
				NodeMask int
			}
		}](run(t, here, append(args, "--cluster-cidr", test.cidr, "-o", "json")...)).Suggested[0]
		mask := "--node-cidr-mask-size-ipv4"
		if strings.Contains(better.Range, ":") {
			mask = "--node-cidr-mask-size-ipv6"
		}
		run(t, here, append(args, "--cluster-cidr", better.Range, mask, strconv.Itoa(better.NodeMask))...).
			want(0, "No problem")
	}
	run(t, here, "preflight", "--cluster-cidr", "10.244.0.0/16", "--service-cidr", "10.96.0.0/12", "--node-cidr",
		"10.100.0.0/24").
		want(1, "service range 10.96.0.0/12 (--service-cidr) overlaps the nodes' network 10.100.0.0/24",
			"172.20.0.0/16 is free")
	run(t, here, "preflight", "--cluster-cidr", "10.244.0.1/16").want(2, "--cluster-cidr", "write 10.244.0.0/16")
}

func TestPreflightReadsKubeadmConfigs(t *testing.T) {
	t.Parallel()
	here, sample := lab.NewHost(t, "workstation"), read(t, "testdata/kubeadm.yaml")
	found := []string{
		"192.168.0.0/16: room for 512 nodes with a /25", "overlaps the nodes' network 192.168.0.101/32",
		"a /25 holds 125 pods, and a node is to run 200",
	}
	utf16 := []byte{0xff, 0xfe}
	for _, r := range strings.ReplaceAll(sample, "\n", "\r\n") {
		utf16 = binary.LittleEndian.AppendUint16(utf16, uint16(r))
	}
	const head = "kind: ClusterConfiguration\n"
	for content, words := range map[string][]string{
		sample:        found,
		string(utf16): found,
		head:          {"10.96.0.0/12, from kubeadm's default", "no pod range is set", "work 10.244.0.0/16"},
		head +
			"networking: {podSubnet: 10.0.0.0/8}\ncontrollerManager: {extraArgs: {node-cidr-mask-size: '20'}}": {
			"4096 nodes with a /20", "overlaps service range",
		},
		"kind: ConfigMap\ndata:\n  ClusterConfiguration: |\n    " + head +
			"    networking: {podSubnet: 10.97.0.0/16}": {"10.97.0.0/16 overlaps"},
		head +
			"networking: {podSubnets: 10.0.0.0/8}": {`the key "podSubnets"`},
		head +
			"networking: {podSubnet: [10.0.0.0/8]}": {"networking", "type array"},
		head +
			"networking: {podSubnet: 10.244.0.0}": {"networking.podSubnet", "not a CIDR"},
		head +
			"controllerManager: {extraArgs: {node-cidr-mask-size-ipv4: twenty}}": {"must be a number"},
		"kind: Pod": {"one document of kind ClusterConfiguration"},
	} {
		run(t, here, "preflight", "--kubeadm-config", write(t, filepath.Join(t.TempDir(), "kubeadm.yaml"), content)).
			want(1, words...)
	}
}
