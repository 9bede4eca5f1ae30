package fastpath

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"runtime/debug"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/owned"
)

// object is bpf/fastpath.c, compiled by "make bpf".
//
//go:embed fastpath.o
var object []byte

// programs is one load of the object. It shares only owned.TrackerMap with an
// earlier daemon's programs, so no other layout has to stay the same between versions.
type programs struct {
	Pod        *ebpf.Program  `ebpf:"podway_pod"`
	Node       *ebpf.Program  `ebpf:"podway_node"`
	Proof      *ebpf.Program  `ebpf:"podway_proof"`
	Pods       *ebpf.Map      `ebpf:"pods"`
	PodRanges  *ebpf.Map      `ebpf:"pod_ranges"`
	Peers      *ebpf.Map      `ebpf:"peers"`
	Uplink     *ebpf.Variable `ebpf:"uplink"`
	Tunnel     *ebpf.Variable `ebpf:"tunnel"`
	TunnelPort *ebpf.Variable `ebpf:"tunnel_port"`
	OwnEnd     *ebpf.Variable `ebpf:"own_end"`

	Held         *ebpf.Map      `ebpf:"held"`
	EgressTunnel *ebpf.Variable `ebpf:"egress_tunnel"`
}

// loaded is the programs and what has been written to their maps.
type loaded struct {
	programs
	pod, node program
	pods      mirror[[16]byte, uint32]
	podRanges mirror[prefix, uint8]
	peers     mirror[MAC, peer]
	held      mirror[[16]byte, MAC]
}

// prefix is a key of a longest-prefix map.
type prefix struct {
	Bits uint32
	Addr [16]byte
}

// load takes the map in which the programs are to count flows, or nil.
func load(tally *ebpf.Map, servesEgress bool) (*loaded, error) {
	// Relocation reads the kernel's types, which take several MiB. They are not needed again, and should not
	// come on top of the garbage of the daemon's start.
	debug.FreeOSMemory()
	defer debug.FreeOSMemory()

	spec, err := ebpf.LoadCollectionSpecFromReader(bytes.NewReader(object))
	if err != nil {
		return nil, err
	}
	var tick unix.Timespec // the coarse clocks advance once a jiffy
	if err := errors.Join(
		unix.ClockGetres(unix.CLOCK_MONOTONIC_COARSE, &tick),
		spec.Variables["jiffy_us"].Set(uint32(time.Duration(tick.Nano()).Microseconds())),
		spec.Variables["grant_shift"].Set(uint32(owned.ConnMarkGrantShift)),
		spec.Variables["closing_shift"].Set(uint32(owned.ConnMarkClosingShift)),
		spec.Variables["carried_bit"].Set(uint32(owned.ConnMarkCarried)),
		spec.Variables["counts_flows"].Set(tally != nil),
		spec.Variables["vni"].Set(uint32(owned.VNI)),
		spec.Variables["serves_egress"].Set(servesEgress),
		spec.Variables["egress_vni"].Set(uint32(owned.EgressVNI)),
		spec.Variables["leaves_bit"].Set(uint32(owned.ConnMarkEgress)),
		spec.Variables["relayed_bit"].Set(uint32(owned.ConnMarkRelayed)),
		spec.Variables["pass_mark"].Set(uint32(owned.MarkEgressPass)),
		spec.Variables["return_mark"].Set(uint32(owned.MarkEgressReturn)),
	); err != nil {
		return nil, err
	}
	if !servesEgress {
		for _, name := range []string{"held", "egress_peers", "egress_senders"} {
			spec.Maps[name].MaxEntries = 1
		}
	}
	l := &loaded{}
	options := ebpf.CollectionOptions{MapReplacements: map[string]*ebpf.Map{}}
	if tally != nil {
		options.MapReplacements[owned.TallyMap] = tally
	} else {
		spec.Maps[owned.TallyMap].MaxEntries = 1
	}
	if trackers := inheritedTrackers(); trackers != nil {
		defer trackers.Close()
		options.MapReplacements[owned.TrackerMap] = trackers
	}
	if err := spec.LoadAndAssign(&l.programs, &options); err != nil {
		return nil, err
	}
	if l.pod, err = identify(l.Pod); err == nil {
		l.node, err = identify(l.Node)
	}
	if err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

// explain says why the programs cannot run here, or returns "" for an error that may pass.
func explain(err error) string {
	var rejected *ebpf.VerifierError
	switch {
	case errors.Is(err, unix.ENOMEM), errors.Is(err, unix.EAGAIN), errors.Is(err, unix.EMFILE),
		errors.Is(err, unix.ENFILE):
		return ""
	case errors.As(err, &rejected) && len(rejected.Log) > 0:
		return fmt.Sprintf("the kernel rejects the program (%v)", err)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Sprintf("a security policy forbids loading eBPF programs (%v)", err)
	default:
		return fmt.Sprintf("it needs BTF and conntrack's eBPF functions in the kernel (%v)", err)
	}
}

// configure tells the programs about the node.
func (l *loaded) configure(want Desired, found links) error {
	pods := map[[16]byte]uint32{}
	for addr, index := range found.veths {
		pods[addr.As16()] = uint32(index)
	}
	ranges := map[prefix]uint8{}
	for _, r := range want.DirectRanges {
		ranges[prefix{uint32(128 - r.Addr().BitLen() + r.Bits()), r.Addr().As16()}] = 1
	}
	held := map[[16]byte]MAC{}
	for addr, mac := range want.Held {
		held[addr.As16()] = mac
	}
	return errors.Join(
		l.held.write(l.Held, held),
		l.EgressTunnel.Set(uint32(found.egressTunnel)),
		l.Uplink.Set(uint32(found.uplink)),
		l.Tunnel.Set(uint32(found.tunnel)),
		l.TunnelPort.Set(uint32(want.TunnelPort)),
		l.pods.write(l.Pods, pods),
		l.podRanges.write(l.PodRanges, ranges),
	)
}

// close leaves attached programs running.
func (l *loaded) close() {
	for _, c := range []io.Closer{l.Pod, l.Node, l.Proof, l.Pods, l.PodRanges, l.Peers, l.Held} {
		_ = c.Close()
	}
}
