// Package capture records the packets of a pod at the node's end of its veth, in the pcap format.
package capture

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/podway/podway/daemon/internal/report/status"
)

// Chunk is the next part of a capture. Its keys must stay, since the two ends may be of different releases.
type Chunk struct {
	// Pcap continues the stream.
	Pcap []byte `json:"pcap,omitempty"`
	// Dropped counts the packets since the last chunk for which the buffer had no room.
	Dropped uint32 `json:"dropped,omitempty"`
	// Ended says that the pod has gone.
	Ended bool `json:"ended,omitempty"`
}

// Find returns the one lease of a pod, which is given as NAMESPACE/NAME, as NAME or by an address.
func Find(leases []status.Lease, pod string) (status.Lease, error) {
	addr, _ := netip.ParseAddr(pod)
	var found []status.Lease
	var names []string
	for _, l := range leases {
		named := pod != "" && (pod == l.Pod.String() || pod == l.Pod.Name)
		if named || slices.Contains(l.Addresses, addr) {
			found = append(found, l)
			names = append(names, fmt.Sprint(l.Pod, " ", l.Addresses))
		}
	}
	switch len(found) {
	case 0:
		return status.Lease{}, fmt.Errorf(`the node has no pod %.320q on Podway's network; "podwayctl leases" `+
			"lists those that it has", pod)
	case 1:
		return found[0], nil
	}
	return status.Lease{}, fmt.Errorf("%q could be %s; give its namespace or an address", pod,
		strings.Join(names, " or "))
}
