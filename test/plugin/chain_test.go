package plugin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

func TestReferencePluginsWorkAfterPodway(t *testing.T) {
	t.Parallel()
	n := newNode(t, range4, range6)
	peer, p := n.start(), n.newPod()
	p.Serve(lab.EchoPort)
	list, err := libcni.NetworkConfFromBytes(encode(object{"cniVersion": "1.0.0", "name": "net", "plugins": []object{
		n.config,
		{"type": "tuning", "mac": "02:00:00:00:00:42", "mtu": 1400, "dataDir": t.TempDir()},
		{"type": "portmap", "backend": "nftables", "capabilities": object{"portMappings": true}},
		{"type": "bandwidth", "ingressRate": 80e6, "ingressBurst": 1e6, "egressRate": 80e6, "egressBurst": 1e6},
	}}))
	must(t, err)
	cni := libcni.NewCNIConfigWithCacheDir([]string{testkit.Bin("")}, t.TempDir(), nil)
	runtime := &libcni.RuntimeConf{
		ContainerID: p.id, NetNS: p.Path, IfName: "eth0",
		CapabilityArgs: mappings(mapping("tcp", "", 8080, lab.EchoPort)),
	}
	must(t, n.Do(func() error {
		result, err := cni.AddNetworkList(context.Background(), list, runtime)
		return errors.Join(err, p.take(encode(result)))
	}))
	wantText(t, sh(p.Host, "ip link show eth0"), "02:00:00:00:00:42", "mtu 1400")
	wantText(t, sh(n.Host, "tc qdisc show dev %s", p.result.Interfaces[0].Name), "rate 80Mbit")
	wantReach(t, peer.Host, p.addrs)
	wantReach(t, p.Host, peer.addrs)
	wantHostPort(t, n.outside, lab.TCP, n.addrs, 8080)
	must(t, p.call("CHECK"))
	wantEqual(t, n.repair(), "[]")
	must(t, n.Do(func() error { return cni.DelNetworkList(context.Background(), list, runtime) }))
	must(t, peer.call("DEL"))
	n.wantEmpty()
}

func TestPrevResultIsKeptAndExtended(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"0.3.1", "1.1.0"} {
		n := newNode(t, range4)
		p := n.newPod()
		p.extra = object{"cniVersion": version, "prevResult": object{
			"interfaces": []object{{"name": "lo", "sandbox": p.Path}},
			"ips":        []object{{"version": "4", "address": "127.0.0.1/8", "interface": 0}},
			"dns":        object{"domain": "example.test"},
		}}
		must(t, p.add())
		r := p.result
		wantEqual(t, fmt.Sprintln(p.addrs, r.Interfaces[*r.IPs[0].Interface].Name,
			r.Interfaces[*r.IPs[1].Interface].Name, r.DNS.Domain),
			"[127.0.0.1 10.244.1.2] lo eth0 example.test\n")
	}
}

func TestDelegationToHostLocal(t *testing.T) {
	t.Parallel()
	n := newNode(t, range4, range6)
	n.ipam["type"], n.config["dataDir"] = "host-local", n.dataDir
	a, b := n.start(everything(8080)), n.start()
	wantEqual(t, sh(n.Host, "head -c 26 %s/net/10.244.1.2", n.dataDir), a.id)
	wantReach(t, a.Host, b.addrs)
	wantHostPort(t, n.outside, lab.TCP, n.addrs, 8080)
	must(t, errors.Join(a.call("CHECK"), n.status()))
	wantError(t, a.add(), types.ErrInvalidEnvironmentVariables, "already exists")
	must(t, a.call("CHECK")) // the failure did not free the delegate's lease

	n.config["serviceCIDRs"] = []string{"10.240.0.0/12"}
	wantError(t, n.newPod().add(), types.ErrInvalidNetworkConfig, range4, "10.240.0.0/12")
	must(t, errors.Join(a.call("DEL"), n.gc()))
	n.wantEmpty()

	n.ipam["ranges"] = ranges("10.244.1.0/32")
	wantError(t, n.newPod().add(), types.ErrInternal, "host-local", "too small")
	for _, name := range []string{"absent", "podway"} {
		n.ipam["type"] = name
		wantError(t, n.newPod().add(), types.ErrInvalidNetworkConfig, "ipam.type", name)
	}
}

func TestDelegateThatGivesNoGateway(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.config["dataDir"] = n.dataDir
	n.config["ipam"] = object{
		"type": "static", "addresses": []object{{"address": "10.244.1.9/24"}, {"address": "fd00:10:244:1::9/64"}},
	}
	p := n.start()
	wantReach(t, p.Host, n.addrs)
	wantReach(t, n.outside, p.addrs)
	wantError(t, n.newPod().add(), types.ErrInternal, "10.244.1.9")
	must(t, p.call("CHECK"))
}

func TestStandaloneIPAMUnderReferencePlugins(t *testing.T) {
	t.Parallel()
	for _, plugin := range []string{"bridge", "ptp"} {
		t.Run(plugin, func(t *testing.T) {
			t.Parallel()
			n := newNode(t, five)
			n.config["type"], n.config["isGateway"] = plugin, true
			n.ipam["routes"] = []object{{"dst": "0.0.0.0/0"}}
			a, b := n.start(), n.start()
			wantText(t, string(b.output), "10.244.1.3/29", `"gateway": "10.244.1.1"`)
			wantReach(t, a.Host, b.addrs)
			must(t, errors.Join(a.call("CHECK"), n.status()))
			n.repair() // leaves these alone, although they have no veth of Podway's
			wantEqual(t, len(n.storeFiles()), "4")
			must(t, errors.Join(a.call("DEL"), b.call("DEL")))
			wantEqual(t, n.storeFiles(), "[]")
		})
	}
}

func TestStandaloneIPAMReclaimsOnlyWhatIsGone(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		script string
		freed  bool
	}{
		"alive":             {":", false},
		"record damaged":    {": > $lease", false},
		"namespace deleted": {"rm $netns", true},
		"path reused":       {"ln -sf /proc/self/ns/net $netns", true},
		"rebooted":          {`sed -i 's/"bootID":"/&0/' $lease`, true},
		"power cut":         {": > $lease; touch -d 2001-01-01 $lease", true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t, single)
			n.config["type"] = "podway-ipam"
			p, path := n.newPod(), filepath.Join(t.TempDir(), "netns")
			must(t, os.Symlink(p.Path, path))
			p.env = []string{"CNI_NETNS=" + path}
			must(t, p.add())
			wantError(t, p.add(), types.ErrInvalidEnvironmentVariables, "already has a lease")
			sh(n.Host, "netns=%s lease=$(find %s -name '*.netns')\n%s", path, n.dataDir, test.script)
			if test.freed {
				must(t, errors.Join(n.status(), n.newPod().add()))
				wantError(t, p.call("CHECK"), types.ErrUnknownContainer, p.id)
			} else {
				must(t, n.gc(p))
				wantError(t, n.status(), types.ErrPluginNotAvailable, single)
				wantError(t, n.newPod().add(), types.ErrTryAgainLater, single)
			}
			must(t, n.gc())
			wantEqual(t, n.storeFiles(), "[]")
		})
	}
}

func TestUnderTheNameLoopbackItRaisesLo(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	p := n.newPod()
	p.ifName, n.config = "lo", object{"cniVersion": "1.0.0", "name": "cni-loopback", "type": "podway"}
	as := func(verb string) *exec.Cmd {
		cmd := p.command(verb)
		cmd.Args[0] = "/opt/cni/bin/loopback"
		return cmd
	}
	sh(p.Host, "ip link set lo down")
	_, err := n.run(as("CHECK"))
	wantError(t, err, types.ErrInternal, "down")
	out, err := n.run(as("ADD"))
	must(t, err)
	wantText(t, string(out), `"127.0.0.1/8"`, `"lo"`)
	wantText(t, sh(p.Host, "ip link show lo"), ",UP")
	_, checkErr := n.run(as("CHECK"))
	p.Destroy()
	_, err = n.run(as("DEL"))
	must(t, errors.Join(checkErr, err))
}
