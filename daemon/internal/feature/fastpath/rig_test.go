package fastpath

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/cilium/ebpf"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

func TestMain(m *testing.M) {
	testkit.Main(m, testkit.Tool("nft"), testkit.Tool("tc"), testkit.Tool("conntrack"))
}

// rig is a node with two pods, built by hand. The service addresses lead to the
// second pod, with both addresses and both ports translated.
type rig struct {
	*lab.Host
	t    *testing.T
	pods []*lab.Host
	want Desired
}

var services = []netip.AddrPort{netip.MustParseAddrPort("10.96.0.1:80"), netip.MustParseAddrPort("[fd00:96::1]:80")}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{Host: lab.NewHost(t, "node"), t: t}
	r.Forward()
	for i := 1; i <= 2; i++ {
		host, pod := lab.NewHost(t, "pod"), Pod{Veth: fmt.Sprint("pwv", i)}
		lab.Cable(r.Host, pod.Veth, host, "eth0")
		for _, gateway := range lab.Prefixes(fmt.Sprintf("10.0.%d.1/24", i), fmt.Sprintf("fd00:%d::1/64", i)) {
			r.AddAddr(pod.Veth, gateway)
			host.AddAddr("eth0", netip.PrefixFrom(gateway.Addr().Next(), gateway.Bits()))
			host.Gateways(gateway.Addr())
			pod.Addrs = append(pod.Addrs, gateway.Addr().Next())
		}
		if !hasTCX() {
			r.Run("tc", "qdisc", "add", "dev", pod.Veth, "clsact")
		}
		host.Serve(lab.EchoPort)
		r.pods, r.want.Pods = append(r.pods, host), append(r.want.Pods, pod)
	}
	r.Run("nft", `table inet test {
		chain in { type nat hook prerouting priority dstnat;
			ip daddr 10.96.0.1 meta l4proto { tcp, udp } dnat ip to 10.0.2.2:7007;
			ip6 daddr fd00:96::1 meta l4proto { tcp, udp } dnat ip6 to [fd00:2::2]:7007; }
		chain out { type nat hook postrouting priority srcnat; ct status dnat masquerade fully-random; }
	}`)
	return r
}

// start stands for a daemon that starts.
func (r *rig) start() *Path {
	p := newPath("/proc/sys/net")
	r.t.Cleanup(p.Close)
	if status := r.apply(p); status != (Status{State: On, Pods: len(r.want.Pods)}) {
		r.t.Fatalf("the status is %+v", status)
	}
	return p
}

func (r *rig) apply(p *Path) (status Status) {
	r.t.Helper()
	lab.Must(r.t, "applying", r.Do(func() (err error) {
		status, err = p.Apply(r.want)
		return err
	}))
	status.Wrote = false // it depends on the pass before
	return status
}

// programs lists what is attached to a link.
func (r *rig) programs(link string) (ids []ebpf.ProgramID) {
	r.t.Helper()
	lab.Must(r.t, "listing programs", r.Do(func() error {
		var err error
		ids, err = programsOn(r.Link(link).Attrs().Index)
		return err
	}))
	return ids
}
