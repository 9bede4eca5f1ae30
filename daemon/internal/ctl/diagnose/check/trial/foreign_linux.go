package trial

import (
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"
)

// OpenOnForeign adds no pod. In each family, the first of podSides that the node has stands in for one.
func OpenOnForeign(addrs []netip.Addr, podSides [][]netip.Addr) (*Trial, error) {
	t := &Trial{Site: Site{Listeners: map[End][]netip.AddrPort{}, NoPod: "the node runs another network"}}
	err := t.listen(Node, addrs, 0)
	for _, side := range podSides {
		for _, addr := range side { // with host-gw, a node that never had a pod has none
			if listenErr := t.listen(Gateway, []netip.Addr{addr}, 0); !errors.Is(listenErr, unix.EADDRNOTAVAIL) {
				err = errors.Join(err, listenErr)
				break
			}
		}
	}
	t.Listeners[Pod] = t.Listeners[Gateway]
	if err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}
