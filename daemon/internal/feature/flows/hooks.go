package flows

import (
	"bytes"
	_ "embed"
	"fmt"
	"runtime/debug"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/ringbuf"

	"github.com/podway/podway/internal/owned"
)

// object is bpf/flows.c, compiled by "make bpf".
//
//go:embed flows.o
var object []byte

// hooks is the programs at netfilter's hooks. The kernel detaches them when the daemon ends.
type hooks struct {
	mu    sync.Mutex
	links []link.Link
	// ipvs is nil once it is attached, or the hooks are closed.
	ipvs *ebpf.Program
	// lookups has the DNS answers that pods got.
	lookups *ringbuf.Reader
}

func attach(counters *tally) (*hooks, error) {
	defer debug.FreeOSMemory() // relocation reads the kernel's types, which take several MiB

	spec, err := ebpf.LoadCollectionSpecFromReader(bytes.NewReader(object))
	if err != nil {
		return nil, err
	}
	if err := spec.Variables["pod_link_prefix"].Set([]byte(owned.PodLinkPrefix)); err != nil {
		return nil, err
	}
	var loaded struct {
		Input   *ebpf.Program `ebpf:"podway_input"`
		Forward *ebpf.Program `ebpf:"podway_forward"`
		Leave   *ebpf.Program `ebpf:"podway_leave"`
		IPVS    *ebpf.Program `ebpf:"podway_ipvs"`
		Lookups *ebpf.Map     `ebpf:"podway_lookups"`
	}
	options := ebpf.CollectionOptions{MapReplacements: map[string]*ebpf.Map{owned.TallyMap: counters.Map}}
	if err := spec.LoadAndAssign(&loaded, &options); err != nil {
		return nil, err
	}
	defer loaded.Input.Close()
	defer loaded.Forward.Close()
	defer loaded.Leave.Close()

	h := &hooks{ipvs: loaded.IPVS}
	h.lookups, err = ringbuf.NewReader(loaded.Lookups)
	if err != nil {
		return nil, err
	}
	err = h.add(place{loaded.Input, link.NetfilterInetLocalIn, owned.PriorityFlows},
		place{loaded.Forward, link.NetfilterInetForward, owned.PriorityFlows},
		place{loaded.Leave, link.NetfilterInetPostRouting, owned.PriorityFlowsLate})
	if err != nil {
		h.close()
		return nil, err
	}
	return h, nil
}

// place is where a program runs, in both families.
type place struct {
	program  *ebpf.Program
	hook     link.NetfilterInetHook
	priority int32
}

// add attaches all of the programs, or none.
func (h *hooks) add(places ...place) error {
	var added []link.Link
	for _, family := range []link.NetfilterProtocolFamily{link.NetfilterProtoIPv4, link.NetfilterProtoIPv6} {
		for _, p := range places {
			attached, err := link.AttachNetfilter(link.NetfilterOptions{
				Program: p.program, ProtocolFamily: family, Hook: p.hook, Priority: p.priority,
			})
			if err != nil {
				detach(added)
				return fmt.Errorf("attaching to netfilter at priority %d: %w", p.priority, err)
			}
			added = append(added, attached)
		}
	}
	h.links = append(h.links, added...)
	return nil
}

// followIPVS attaches the program that only a node with IPVS needs, unless that is done.
func (h *hooks) followIPVS() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.ipvs == nil {
		return nil
	}
	err := h.add(place{h.ipvs, link.NetfilterInetLocalIn, owned.PriorityFlowsLate},
		place{h.ipvs, link.NetfilterInetPostRouting, owned.PriorityFlows})
	if err != nil {
		return fmt.Errorf("connections through IPVS may show as unanswered: %w", err)
	}
	_ = h.ipvs.Close()
	h.ipvs = nil
	return nil
}

func detach(links []link.Link) {
	for _, attached := range links {
		_ = attached.Close()
	}
}

func (h *hooks) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	detach(h.links)
	_ = h.ipvs.Close()
	h.links, h.ipvs = nil, nil
	_ = h.lookups.Close()
}
