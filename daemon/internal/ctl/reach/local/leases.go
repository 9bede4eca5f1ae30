//go:build linux

package local

import (
	"fmt"
	"net/netip"
	"os"
	"slices"

	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/internal/attachment"
)

// ReadLeases reads the store, so it needs no daemon. The leases are sorted by address.
func ReadLeases(dataDir string) ([]status.Lease, error) {
	if _, err := os.ReadDir(dataDir); err != nil {
		return nil, fmt.Errorf("%w; run this on a node, as root and with the daemon's --data-dir", err)
	}
	records, err := attachment.Open(dataDir).List()
	leases := make([]status.Lease, len(records))
	for i, r := range records {
		leases[i] = status.Lease{
			Addresses: r.Addrs, Pod: status.LeasePod(r.Pod), Network: r.Network, ContainerID: r.ContainerID,
			Interface: r.IfName, Link: r.HostLink,
		}
		for _, port := range r.HostPorts {
			leases[i].HostPorts = append(leases[i].HostPorts, status.HostPort{
				Protocol: string(port.Protocol), HostIP: port.HostIP, HostPort: port.HostPort,
				ContainerPort: port.ContainerPort,
			})
		}
	}
	slices.SortFunc(leases, func(a, b status.Lease) int {
		return slices.CompareFunc(a.Addresses, b.Addresses, netip.Addr.Compare)
	})
	return leases, err
}
