package trial

import (
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/owned"
)

// OpenOnFlannel adds no pod. The address of flannel's bridge stands in for one, or else that of its tunnel.
func OpenOnFlannel(addrs []netip.Addr, ranges []netip.Prefix) (*Trial, error) {
	t := &Trial{Site: Site{Listeners: map[End][]netip.AddrPort{}, NoPod: "the node runs flannel"}}
	err := t.listen(Node, addrs, 0)
	for _, r := range ranges {
		listenErr := t.listen(Gateway, []netip.Addr{owned.NodeAddr(r)}, 0)
		if errors.Is(listenErr, unix.EADDRNOTAVAIL) {
			listenErr = t.listen(Gateway, []netip.Addr{r.Addr()}, 0)
		}
		if !errors.Is(listenErr, unix.EADDRNOTAVAIL) { // with host-gw, a node that never had a pod has neither
			err = errors.Join(err, listenErr)
		}
	}
	t.Listeners[Pod] = t.Listeners[Gateway]
	if err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}
