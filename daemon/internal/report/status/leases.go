package status

import (
	"fmt"
	"net/netip"
	"os"
	"slices"

	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/netconf"
)

// Lease is the addresses of one pod interface.
type Lease struct {
	Addresses   []netip.Addr       `json:"addresses"`
	Pod         netconf.Pod        `json:"pod,omitzero"`
	Network     string             `json:"network"`
	ContainerID string             `json:"containerID"`
	Interface   string             `json:"interface"`
	Link        string             `json:"link"`
	HostPorts   []netconf.HostPort `json:"hostPorts,omitempty"`
}

// ReadLeases reads the store, so it needs no daemon. The leases are sorted by address.
func ReadLeases(dataDir string) ([]Lease, error) {
	if _, err := os.ReadDir(dataDir); err != nil {
		return nil, fmt.Errorf("%w; run this on a node, as root and with the daemon's --data-dir", err)
	}
	records, err := attachment.Open(dataDir).List()
	leases := make([]Lease, len(records))
	for i, r := range records {
		leases[i] = Lease{r.Addrs, r.Pod, r.Network, r.ContainerID, r.IfName, r.HostLink, r.HostPorts}
	}
	slices.SortFunc(leases, func(a, b Lease) int {
		return slices.CompareFunc(a.Addresses, b.Addresses, netip.Addr.Compare)
	})
	return leases, err
}
