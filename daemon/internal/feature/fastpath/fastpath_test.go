package fastpath

import (
	"maps"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

// attachForeign attaches another program, which passes everything on.
func (r *rig) attachForeign(name string) ebpf.ProgramID {
	p, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Name: "foreign", Type: ebpf.SchedCLS, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, -1), asm.Return()},
	})
	lab.Must(r.t, "loading", err)
	defer p.Close()
	lab.Must(r.t, "attaching", r.Do(func() error {
		return link.RawAttachProgram(link.RawAttachProgramOptions{
			Target: r.Link(name).Attrs().Index, Program: p, Attach: ebpf.AttachTCXIngress,
		})
	}))
	foreign, err := identify(p)
	lab.Must(r.t, "identifying", err)
	return foreign.id
}

func (r *rig) wantPrograms(link string, want ...ebpf.ProgramID) {
	r.t.Helper()
	if got := r.programs(link); !slices.Equal(got, want) {
		r.t.Fatalf("%s has the programs %v, want %v", link, got, want)
	}
}

func (r *rig) hasTable() bool { return strings.Contains(r.Sh("nft list tables"), owned.FastPathTable) }

func TestANewDaemonReplacesOnlyItsPredecessorsPrograms(t *testing.T) {
	r := newRig(t)
	before := r.attachForeign("pwv1")
	old := r.start()
	after := r.attachForeign("pwv1")
	oldID := old.programs.pod.id
	r.apply(old)
	old.Close()
	r.wantPrograms("pwv1", before, oldID, after)

	r.want.Pods = r.want.Pods[:1]
	r.wantPrograms("pwv1", before, r.start().programs.pod.id, after)
	r.wantPrograms("pwv2")

	uninstaller := newPath("")
	defer uninstaller.Close()
	lab.Must(t, "removing", r.Do(uninstaller.Remove))
	r.wantPrograms("pwv1", before, after)
	if r.hasTable() {
		t.Error("the table is still there")
	}
}

func TestAFilterHoldsTheProgramUntilAnotherProgramNeedsTheQdisc(t *testing.T) {
	r := newRig(t)
	r.Sh("tc qdisc replace dev pwv1 clsact; ip link add eth0 type veth")
	r.want.Uplink = "eth0"
	r.start().Close()
	p := r.start()
	r.wantPrograms("pwv1", p.programs.pod.id)
	if filters := r.Sh("tc filter show dev pwv1 ingress"); strings.Count(filters, " id ") != 1 {
		t.Errorf("the filters are:\n%s", filters)
	}

	r.Sh("tc filter add dev pwv1 egress u32 match u32 0 0")
	if status := r.apply(p); status.Pods != 1 {
		t.Errorf("beside another program's filter the status is %+v", status)
	}
	r.wantPrograms("pwv1")
	r.Sh("tc filter del dev pwv1 egress")
	r.apply(p)
	r.wantPrograms("pwv1", p.programs.pod.id)

	r.wantPrograms("eth0", p.programs.node.id)
	lab.Must(t, "removing", r.Do(p.Remove))
	r.wantPrograms("pwv1")
	if qdiscs := r.Sh("tc qdisc show dev eth0"); strings.Contains(qdiscs, "clsact") {
		t.Errorf("the uplink is left with %s", qdiscs)
	}
}

func TestWhatAFullMapCannotHoldIsLeftOut(t *testing.T) {
	small, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Hash, KeySize: 4, ValueSize: 4, MaxEntries: 2})
	lab.Must(t, "making a map", err)
	defer small.Close()
	var m mirror[uint32, uint32]
	want := map[uint32]uint32{1: 1, 2: 2, 3: 3}
	lab.Must(t, "filling it", m.write(small, want))
	for key := range m.written {
		delete(want, key)
	}
	lab.Must(t, "making room", m.write(small, want))
	if len(want) != 1 || !maps.Equal(m.written, want) {
		t.Errorf("the map holds %v, want %v, which had not fitted", m.written, want)
	}
}

func TestLinksThatCannotBeSkippedAreLeftOut(t *testing.T) {
	r := newRig(t)
	p := r.start()
	r.Sh("ip link add br0 type bridge; ip tuntap add tun0 mode tun; ip link add eth0 type veth; tc qdisc add dev " +
		"eth0 clsact")
	for uplink, reason := range map[string]string{"br0": "bridge", "tun0": "not an Ethernet", "eth0": "clsact"} {
		r.want.Uplink = uplink
		if status := r.apply(p); status.State != On ||
			!testkit.ContainsAll(status.Reason, reason, "direct flows between nodes") {
			t.Errorf("with the uplink %s the status is %+v", uplink, status)
		}
		r.wantPrograms(uplink)
	}
	r.want.Uplink = "eth0"
	r.Sh("tc qdisc del dev eth0 clsact; tc qdisc add dev pwv1 ingress; ip link del pwv2")
	if status := r.apply(p); status != (Status{State: On}) {
		t.Errorf("with no usable pod the status is %+v", status)
	}
	r.wantPrograms("eth0", p.programs.node.id)
	r.wantPrograms("pwv1")
}

// unprivileged runs f on a thread that has only CAP_NET_ADMIN, and ends with it.
func (r *rig) unprivileged(f func() error) error {
	ns, err := netns.GetFromPath(r.Path)
	lab.Must(r.t, "opening the namespace", err)
	defer ns.Close()
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		caps := [2]unix.CapUserData{{Effective: 1 << unix.CAP_NET_ADMIN, Permitted: 1 << unix.CAP_NET_ADMIN}}
		err := netns.Set(ns)
		if err == nil {
			err = unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &caps[0])
		}
		if err == nil {
			err = f()
		}
		done <- err
	}()
	return <-done
}

func TestWithoutTheCapabilityItSaysSo(t *testing.T) {
	r := newRig(t)
	weak := newPath("/proc/sys/net")
	defer weak.Close()
	var status Status
	lab.Must(t, "applying", r.unprivileged(func() (err error) {
		status, err = weak.Apply(r.want)
		return err
	}))
	if status.State != Unsupported || !strings.Contains(status.Reason, "CAP_SYS_ADMIN") || r.hasTable() {
		t.Fatalf("the status is %+v, and the tables are %q", status, r.Sh("nft list tables"))
	}

	r.start().Close()
	weak.Forget()
	if err := r.unprivileged(weak.Remove); err == nil || !strings.Contains(err.Error(), "still attached") {
		t.Errorf("failing to detach the programs gave the error %v", err)
	}
	if rules := r.Sh("nft list table inet " + owned.FastPathTable); strings.Contains(rules, "chain") {
		t.Errorf("flows are still granted:\n%s", rules)
	}
}

func TestTheKernelAcceptsTheProgramsForEgressAddresses(t *testing.T) {
	r := newRig(t)
	r.Sh("ip link add pw-egress type vxlan id 1 dstport 4789")
	r.want.EgressTunnel = owned.EgressTunnel
	p := newPath("/proc/sys/net")
	defer p.Close()
	p.servesEgress = true
	if status := r.apply(p); status.State != On {
		t.Fatalf("the status is %+v", status)
	}
	r.wantPrograms(owned.EgressTunnel, p.programs.node.id)
}
