package flows

import (
	"bytes"
	_ "embed"
	"fmt"
	"runtime/debug"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/ringbuf"

	"github.com/podway/podway/internal/owned"
)

// object is bpf/flows.c, compiled by "make bpf".
//
//go:embed flows.o
var object []byte

// hooks is the program at netfilter's hooks. The kernel detaches it when the daemon ends.
type hooks struct {
	links []link.Link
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
		Program *ebpf.Program `ebpf:"podway_flows"`
		Lookups *ebpf.Map     `ebpf:"podway_lookups"`
	}
	options := ebpf.CollectionOptions{MapReplacements: map[string]*ebpf.Map{owned.TallyMap: counters.Map}}
	if err := spec.LoadAndAssign(&loaded, &options); err != nil {
		return nil, err
	}
	defer loaded.Program.Close()

	h := &hooks{}
	h.lookups, err = ringbuf.NewReader(loaded.Lookups)
	if err != nil {
		return nil, err
	}
	for _, family := range []link.NetfilterProtocolFamily{link.NetfilterProtoIPv4, link.NetfilterProtoIPv6} {
		for _, hook := range []link.NetfilterInetHook{
			link.NetfilterInetLocalIn, link.NetfilterInetForward, link.NetfilterInetPostRouting,
		} {
			attached, err := link.AttachNetfilter(link.NetfilterOptions{
				Program: loaded.Program, ProtocolFamily: family, Hook: hook, Priority: owned.PriorityFlows,
			})
			if err != nil {
				h.close()
				return nil, fmt.Errorf("attaching to netfilter: %w", err)
			}
			h.links = append(h.links, attached)
		}
	}
	return h, nil
}

func (h *hooks) close() {
	for _, attached := range h.links {
		_ = attached.Close()
	}
	_ = h.lookups.Close()
}
