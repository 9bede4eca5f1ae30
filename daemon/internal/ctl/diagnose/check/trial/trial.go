//go:build linux

package trial

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/internal/nodestate"
)

// Trial is a running Site.
type Trial struct {
	Site
	pod       *pod // nil with NoPod
	listeners []net.Listener
}

// Open adds the pod, and listens on a TCP port of each end. Port 0 takes a free one.
func Open(dataDir, sysctlDir string, node status.Node, port uint16) (*Trial, error) {
	t := &Trial{Site: Site{Listeners: map[End][]netip.AddrPort{}}}
	state, _, err := nodestate.Read(dataDir)
	if err != nil {
		return nil, err
	}
	t.pod, err = addPod(dataDir, sysctlDir, node, state)
	if err != nil {
		t.NoPod = err.Error()
	}
	var gateways []netip.Addr
	for _, r := range node.Ranges {
		if parts := state.Usable.Of(r.Range); !r.Extra && len(parts) > 0 {
			gateways = append(gateways, parts[0].Gateway)
		}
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
		t.listeners = append(t.listeners, listener)
		t.Listeners[end] = append(t.Listeners[end], addrPort(listener.Addr()))
		go echoBack(listener)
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
