package plugin

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"

	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/netconf"
	"github.com/podway/podway/test/testkit"
)

func TestMain(m *testing.M) {
	const reference = "github.com/containernetworking/plugins/plugins/"
	testkit.Main(m, testkit.Tool("ip"), testkit.Tool("tc"), testkit.Tool("nft"), testkit.Tool("conntrack"),
		testkit.Tool("ping"), testkit.Build(
			"./plugins/...", "github.com/containernetworking/cni/cnitool",
			reference+"main/bridge", reference+"main/ptp", reference+"ipam/host-local", reference+"ipam/static",
			reference+"meta/portmap", reference+"meta/bandwidth", reference+"meta/tuning"))
}

const (
	range4, range6 = "10.244.1.0/24", "fd00:10:244:1::/64"
	// single and five have that many addresses for pods.
	single, five = "10.244.1.0/30", "10.244.1.0/29"
)

// object is a part of a JSON config, which some tests make wrong on purpose.
type object = map[string]any

// node is a host on a link with a machine outside, which routes the pod ranges to it.
type node struct {
	*lab.Host
	t       *testing.T
	outside *lab.Host
	addrs   []netip.Addr
	dataDir string
	// config is what every call gets, and ipam its "ipam".
	config, ipam object
}

func newNode(t *testing.T, subnets ...string) *node {
	t.Helper()
	n := &node{Host: lab.NewHost(t, "node"), t: t, outside: lab.NewHost(t, "outside"), dataDir: t.TempDir()}
	n.Sysctl("ipv4/conf/all/rp_filter", "0") // which would hide a lack of the source check
	n.Sysctl("ipv4/conf/default/rp_filter", "0")
	n.Sysctl("ipv4/ip_forward", "0")
	lab.Cable(n.Host, "eth0", n.outside, "eth0")
	for _, prefix := range lab.Prefixes("192.168.0.2/24", "fd00:192:168::2/64") {
		n.AddAddr("eth0", prefix)
		n.outside.AddAddr("eth0", netip.PrefixFrom(prefix.Addr().Prev(), prefix.Bits()))
		n.outside.Gateways(prefix.Addr())
		n.addrs = append(n.addrs, prefix.Addr())
	}
	n.Serve(lab.EchoPort)
	n.outside.Serve(lab.EchoPort)
	n.ipam = object{"type": "podway-ipam", "dataDir": n.dataDir, "ranges": ranges(subnets...)}
	n.config = object{"cniVersion": "1.1.0", "name": "net", "type": "podway", "ipam": n.ipam}
	return n
}

func ranges(subnets ...string) (pools [][]object) {
	for _, subnet := range subnets {
		pools = append(pools, []object{{"subnet": subnet}})
	}
	return pools
}

func encode(v any) []byte {
	data, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return data
}

// command prepares a call of the plugin that the config names.
func (n *node) command(verb string, extra object, env ...string) *exec.Cmd {
	config := maps.Clone(n.config)
	maps.Copy(config, extra)
	cmd := exec.Command(testkit.Bin(config["type"].(string)))
	cmd.Env = append([]string{
		"CNI_COMMAND=" + verb, "CNI_PATH=" + testkit.Bin(""), "PATH=" + os.Getenv("PATH"),
	}, env...)
	cmd.Stdin = bytes.NewReader(encode(config))
	return cmd
}

// run returns a failure as the *types.Error that the plugin printed.
func (n *node) run(cmd *exec.Cmd) ([]byte, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := n.Do(cmd.Run)
	if err == nil {
		return stdout.Bytes(), nil
	}
	if failure := new(types.Error); json.Unmarshal(stdout.Bytes(), failure) == nil {
		return nil, failure
	}
	return nil, fmt.Errorf("%w: %s%s", err, &stdout, &stderr)
}

func (n *node) status() error {
	_, err := n.run(n.command("STATUS", nil))
	return err
}

func (n *node) gc(keep ...*pod) error {
	valid := []types.GCAttachment{}
	for _, p := range keep {
		valid = append(valid, types.GCAttachment{ContainerID: p.id, IfName: p.ifName})
	}
	_, err := n.run(n.command("GC", object{"cni.dev/valid-attachments": valid}))
	return err
}

// sh runs a script that must succeed, with ip, tc and nft at hand.
func sh(h *lab.Host, format string, args ...any) string {
	path := ""
	for _, tool := range []string{"ip", "tc", "nft"} {
		path += filepath.Dir(testkit.Path(tool)) + ":"
	}
	return h.Sh("PATH=" + path + "$PATH\n" + fmt.Sprintf(format, args...))
}

func (n *node) repair() []string {
	n.t.Helper()
	var done []string
	must(n.t, n.Do(func() (err error) {
		done, err = attachment.Open(n.dataDir).Repair()
		return err
	}))
	return done
}

func (n *node) records() []attachment.Record {
	n.t.Helper()
	var records []attachment.Record
	must(n.t, n.Do(func() (err error) {
		records, err = attachment.Open(n.dataDir).List()
		return err
	}))
	return records
}

// storeFiles lists the leases and the links of their addresses.
func (n *node) storeFiles() []string {
	var files []string
	_ = filepath.WalkDir(n.dataDir, func(path string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() && strings.ContainsAny(d.Name()[1:], ".:") && d.Name() != "node.json" &&
			!strings.HasPrefix(d.Name(), "last_") {
			files = append(files, path)
		}
		return nil
	})
	return files
}

// wantEmpty fails if a link, route, hostPort or lease of any pod remains.
func (n *node) wantEmpty() {
	n.t.Helper()
	state := sh(n.Host, "ip -o link; ip route show table all; ip -6 route show table all; nft list ruleset")
	for _, trace := range []string{": pw", "dev pw", "10.244.", "fd00:10:244:"} {
		if strings.Contains(state, trace) {
			n.t.Fatalf("%q remains on the node:\n%s", trace, state)
		}
	}
	if files := n.storeFiles(); len(files) > 0 {
		n.t.Fatalf("the store still has %v", files)
	}
}

// pod is a namespace, and one interface of it as a runtime knows it.
type pod struct {
	*lab.Host
	node       *node
	id, ifName string
	env        []string
	// extra is added to the config.
	extra object

	// These are set by add.
	output []byte
	result *types100.Result
	addrs  []netip.Addr
}

func (n *node) newPod() *pod {
	n.t.Helper()
	p := &pod{
		Host: lab.NewHost(n.t, "pod-"+rand.Text()), node: n, id: strings.ToLower(rand.Text()), ifName: "eth0",
		extra: object{},
	}
	return p
}

// start returns a running pod that answers on lab.EchoPort, with a runtimeConfig if one is given.
func (n *node) start(runtimeConfig ...object) *pod {
	n.t.Helper()
	p := n.newPod()
	for _, rc := range runtimeConfig {
		p.extra["runtimeConfig"] = rc
	}
	p.Serve(lab.EchoPort)
	must(n.t, p.add())
	return p
}

func (p *pod) command(verb string) *exec.Cmd {
	extra := maps.Clone(p.extra)
	if verb == "CHECK" && p.output != nil {
		extra["prevResult"] = json.RawMessage(p.output)
	}
	env := append([]string{"CNI_CONTAINERID=" + p.id, "CNI_IFNAME=" + p.ifName, "CNI_NETNS=" + p.Path}, p.env...)
	return p.node.command(verb, extra, env...)
}

func (p *pod) call(verb string) error {
	_, err := p.node.run(p.command(verb))
	return err
}

func (p *pod) add() error {
	output, err := p.node.run(p.command("ADD"))
	if err != nil {
		return err
	}
	return p.take(output)
}

func (p *pod) take(output []byte) (err error) {
	if p.result, err = netconf.ParseResult(output); err != nil {
		return err
	}
	p.output, p.addrs = output, nil
	for _, ip := range p.result.IPs {
		p.addrs = append(p.addrs, ips.Addr(ip.Address.IP))
	}
	return nil
}

func (p *pod) hostLink() string { return p.result.Interfaces[len(p.result.Interfaces)-2].Name }

// die ends a pod that has no socket open, with no DEL, and waits until its veth is gone.
func (p *pod) die() {
	p.Destroy()
	lab.Eventually(p.node.t, "the veth is gone", func() error {
		if _, err := p.node.Netlink.LinkByName(p.hostLink()); err == nil {
			return errors.New("it is there")
		}
		return nil
	})
}

// wantReach fails unless a host reaches each address without NAT.
func wantReach(t *testing.T, from *lab.Host, addrs []netip.Addr) {
	t.Helper()
	if len(addrs) == 0 {
		t.Fatal("there is no address to reach")
	}
	for _, addr := range addrs {
		must(t, from.ReachUntranslated(addr, lab.Patience))
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantError fails unless err is a CNI error with the code and all of the words.
func wantError(t *testing.T, err error, code uint, words ...string) {
	t.Helper()
	failure, ok := errors.AsType[*types.Error](err)
	if !ok || failure.Code != code {
		t.Fatalf("got %#v, want code %d", err, code)
	}
	wantText(t, failure.Msg, words...)
}

func wantText(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Fatalf("%q is missing from:\n%s", word, text)
		}
	}
}

func wantEqual(t *testing.T, got any, want string) {
	t.Helper()
	if fmt.Sprint(got) != want {
		t.Fatalf("got %v, want %s", got, want)
	}
}
