// Package trial is a node's part in "podwayctl check": a pod that lives only as
// long as the check, listeners, and the packets that are sent to other nodes'.
package trial

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/internal/owned"
)

// End is a place on a node where packets start and arrive.
type End string

// The ends.
const (
	Pod End = "pod"
	// Gateway is a pod range's second address. It takes the pods' path, but
	// belongs to the node, so its packets are not forwarded.
	Gateway End = "gateway"
	Node    End = "node"
)

// Site is where a node's trial listens.
type Site struct {
	// Listeners has at most one address of each family for each end.
	Listeners map[End][]netip.AddrPort `json:"listeners"`
	// NoPod, if set, is why Gateway stands in for Pod.
	NoPod string `json:"noPod,omitempty"`
}

// Listener returns an end's address of a family, or the zero value.
func (s Site) Listener(end End, v6 bool) netip.AddrPort {
	for _, a := range s.Listeners[end] {
		if a.Addr().Is6() == v6 {
			return a
		}
	}
	return netip.AddrPort{}
}

// Trial is a running Site.
type Trial struct {
	Site
	pod       *pod // nil with NoPod
	listeners []net.Listener
}

// Open adds the pod, and listens on a TCP port of each end. Port 0 takes a free one.
func Open(dataDir, sysctlDir string, node status.Node, port uint16) (*Trial, error) {
	t := &Trial{Site: Site{Listeners: map[End][]netip.AddrPort{}}}
	var err error
	if t.pod, err = addPod(dataDir, sysctlDir, node); err != nil {
		t.NoPod = err.Error()
	}
	var gateways []netip.Addr
	for _, r := range node.Ranges {
		gateways = append(gateways, owned.NodeAddr(r.Range))
	}
	err = errors.Join(t.listen(Node, node.Underlay.Addresses, port), t.listen(Gateway, gateways, port))
	if t.pod == nil {
		t.Listeners[Pod] = t.Listeners[Gateway]
	} else {
		err = errors.Join(err, t.pod.enter(func() error { return t.listen(Pod, t.pod.addrs, port) }))
	}
	if err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

func (t *Trial) listen(end End, addrs []netip.Addr, port uint16) error {
	for _, addr := range addrs {
		listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(addr, port)))
		if err != nil {
			return fmt.Errorf("listening on the %s's address: %w", end, err)
		}
		t.listeners, t.Listeners[end] = append(t.listeners, listener),
			append(t.Listeners[end], addrPort(listener.Addr()))
		go echo(listener)
	}
	return nil
}

// Close leaves nothing of the trial.
func (t *Trial) Close() error {
	for _, listener := range t.listeners {
		_ = listener.Close()
	}
	if t.pod == nil {
		return nil
	}
	return t.pod.remove()
}

func addrPort(a net.Addr) netip.AddrPort {
	parsed, _ := netip.ParseAddrPort(a.String())
	return parsed
}
