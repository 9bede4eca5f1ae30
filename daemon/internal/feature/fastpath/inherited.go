package fastpath

import (
	"iter"
	"net"

	"github.com/cilium/ebpf"

	"github.com/podway/podway/internal/owned"
)

// attachedPrograms lists Podway's programs on the node's links, once for each
// link. It skips what it cannot read. The caller must not keep a program.
func attachedPrograms() iter.Seq[program] {
	return func(yield func(program) bool) {
		links, _ := net.Interfaces()
		for _, link := range links {
			ids, _ := programsOn(link.Index)
			for _, id := range ids {
				opened, _ := openOwn(id)
				if opened == nil {
					continue
				}
				p, err := identify(opened)
				more := err != nil || yield(p)
				_ = opened.Close()
				if !more {
					return
				}
			}
		}
	}
}

// inherited says whether an earlier daemon's programs are attached, and to how many pods.
func inherited() (pods int, attached bool) {
	for p := range attachedPrograms() {
		attached = true
		if p.name == owned.PodProgram {
			pods++
		}
	}
	return pods, attached
}

// inheritedTrackers opens the map in which an earlier daemon's programs follow TCP
// connections, or returns nil. Without it, the RST of an idle connection could not be checked.
func inheritedTrackers() *ebpf.Map {
	for p := range attachedPrograms() {
		if trackers, _ := mapOf(p.Program, owned.TrackerMap); trackers != nil {
			return trackers
		}
	}
	return nil
}
