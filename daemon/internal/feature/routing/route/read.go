package route

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/kernel/nlsock"
	"github.com/podway/podway/internal/kernel/rtnl"
	"github.com/podway/podway/internal/owned"
)

// Read returns what the kernel holds of Podway's, given the tunnel's index or 0.
func (k *Kernel) Read(tunnel int32) (State, error) {
	c := newComparison(nil)
	err := k.observe(c, tunnel)
	return c.remove, err
}

// observe shows the kernel's objects to a comparison.
func (k *Kernel) observe(c *comparison, tunnel int32) (err error) {
	dump := func(kind uint16, request nlsock.Attributes, each func([]byte)) {
		// A comparison may see an object twice, so it needs no list.
		_, dumpErr := nlsock.Retry(func() (struct{}, error) {
			return struct{}{}, k.conn.Ask(nlsock.Message{Kind: kind, Flags: unix.NLM_F_DUMP, Body: request}, each)
		})
		if !errors.Is(dumpErr, unix.EAFNOSUPPORT) { // a kernel without IPv6
			err = errors.Join(err, dumpErr)
		}
	}
	for _, af := range []byte{unix.AF_INET, unix.AF_INET6} {
		header := make(nlsock.Attributes, unix.SizeofRtMsg) // a struct fib_rule_hdr has the same size
		header[0] = af
		dump(unix.RTM_GETRULE, header, func(m []byte) {
			if r, ours := rtnl.ParseRule(m); ours {
				observe(c, &c.remove.Rules, Rule(r))
			}
		})
		header[5] = owned.Protocol
		dump(unix.RTM_GETROUTE, header, func(m []byte) {
			if r, ours := parseRoute(m); ours && !r.toPod() {
				observe(c, &c.remove.Routes, r)
			}
		})
	}
	if tunnel != 0 {
		for _, af := range []byte{unix.AF_UNSPEC, unix.AF_BRIDGE} {
			dump(unix.RTM_GETNEIGH, rtnl.NeighbourQuery(af, tunnel), func(m []byte) {
				if n, permanent := rtnl.ParseNeighbour(m); permanent && n.Link == tunnel && n.Addr.IsValid() {
					observe(c, &c.remove.Neighbours, Neighbour(n))
				}
			})
		}
	}
	if err != nil {
		return fmt.Errorf("reading the routing state: %w", err)
	}
	return nil
}
