package plugin

import (
	"debug/buildinfo"
	"debug/elf"
	"debug/gosym"
	"io"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/podway/podway/test/testkit"
)

func TestVersionNeedsNoConfig(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	for _, plugin := range []string{"podway", "podway-ipam"} {
		cmd := n.command("VERSION", object{"type": plugin})
		cmd.Stdin = nil
		out, err := n.run(cmd)
		must(t, err)
		wantText(t, string(out), `"supportedVersions":["0.3.1","0.4.0","1.0.0","1.1.0"]`)
	}
}

type endless struct{}

func (endless) Read(b []byte) (int, error) { return copy(b, strings.Repeat(" ", len(b))), nil }

func TestBadCallGetsItsCodeAndChangesNothing(t *testing.T) {
	t.Parallel()
	n := newNode(t, range4)
	p := n.newPod()
	for _, test := range []struct {
		env   string
		extra object
		stdin io.Reader
		code  uint
		words string
	}{
		{env: "CNI_COMMAND=PUT", code: types.ErrInvalidEnvironmentVariables, words: `CNI_COMMAND is "PUT"`},
		{env: "CNI_CONTAINERID=", code: types.ErrInvalidEnvironmentVariables, words: "CNI_CONTAINERID"},
		{env: "CNI_CONTAINERID=../x", code: types.ErrInvalidEnvironmentVariables, words: `CNI_CONTAINERID is "../x"`},
		{env: "CNI_IFNAME=eth%d", code: types.ErrInvalidEnvironmentVariables, words: `CNI_IFNAME is "eth%d"`},
		{env: "CNI_IFNAME=sixteen-letters-", code: types.ErrInvalidEnvironmentVariables, words: "CNI_IFNAME"},
		{env: "CNI_NETNS=", code: types.ErrInvalidEnvironmentVariables, words: "CNI_NETNS"},
		{env: "CNI_NETNS=/run/netns/absent", code: types.ErrInvalidNetNS, words: "/run/netns/absent"},
		{env: "CNI_NETNS=/dev/null", code: types.ErrInvalidNetNS, words: "/dev/null"},
		{env: "CNI_NETNS=" + n.Path, code: types.ErrInvalidNetNS, words: "node's own"},
		{extra: object{"cniVersion": "0.2.0"}, code: types.ErrIncompatibleCNIVersion, words: `"0.2.0"`},
		{extra: object{"name": "../net"}, code: types.ErrInvalidNetworkConfig, words: `name is "../net"`},
		{extra: object{"mtu": "1500"}, code: types.ErrInvalidNetworkConfig, words: `mtu is "1500"`},
		{extra: object{"prevResult": object{"ips": []object{nil}}}, code: types.ErrDecodingFailure,
			words: "prevResult"},
		{stdin: strings.NewReader("{\n,"), code: types.ErrDecodingFailure, words: "line 2"},
		{stdin: strings.NewReader(`{"cniVersion": "1.0.0", "name": "net", "plugins": [{"type": "podway"}]}`),
			code: types.ErrInvalidNetworkConfig, words: `one entry of "plugins"`},
		{stdin: endless{}, code: types.ErrInvalidNetworkConfig, words: "1 MiB"},
	} {
		p.env, p.extra = strings.Fields(test.env), test.extra
		cmd := p.command("ADD")
		if test.stdin != nil {
			cmd.Stdin = test.stdin
		}
		_, err := n.run(cmd)
		wantError(t, err, test.code, test.words)
	}
	n.wantEmpty()
}

func TestLongestNamesStillAttach(t *testing.T) {
	t.Parallel()
	n := newNode(t, range4)
	n.config["name"] = strings.Repeat("n", 255)
	p := n.newPod()
	p.id, p.ifName = strings.Repeat("c", 255), "fifteen-letters"
	p.env = []string{"CNI_ARGS=K8S_POD_NAMESPACE=\"a b\n;K8S_POD_NAME=" + strings.Repeat("p", 253)}
	must(t, p.add())
	wantEqual(t, n.repair(), "[]")
	must(t, p.call("CHECK"))
	must(t, p.call("DEL"))
	n.wantEmpty()
}

// Whatever a plugin links, every pod's start pays for.
func TestPluginsLinkNothingHeavy(t *testing.T) {
	t.Parallel()
	for plugin, also := range map[string][]string{"podway": nil, "podway-ipam": {"github.com/vishvananda/"}} {
		banned := append(also, "k8s.io/", "sigs.k8s.io/", "go.opentelemetry.io/", "net/http", "crypto/tls", "regexp")
		info, err := buildinfo.ReadFile(testkit.Bin(plugin))
		must(t, err)
		var names []string
		for _, module := range info.Deps {
			names = append(names, module.Path)
		}
		names = append(names, functions(t, testkit.Bin(plugin))...)
		wantText(t, strings.Join(names, " "), "github.com/containernetworking/cni ", "encoding/json.")
		for _, name := range names {
			for _, prefix := range banned {
				if strings.HasPrefix(name, prefix) {
					t.Fatalf("%s links %s", plugin, name)
				}
			}
		}
	}
}

func functions(t *testing.T, binary string) (names []string) {
	t.Helper()
	file, err := elf.Open(binary)
	must(t, err)
	defer file.Close()
	data, err := file.Section(".gopclntab").Data()
	must(t, err)
	table, err := gosym.NewTable(nil, gosym.NewLineTable(data, file.Section(".text").Addr))
	must(t, err)
	for _, f := range table.Funcs {
		names = append(names, f.Name)
	}
	return names
}
