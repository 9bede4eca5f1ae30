package kube

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/podway/podway/daemon/internal/wake"
)

const (
	// detourAfter is how long an address gets to answer while there are others to try.
	detourAfter = 2 * time.Second
	// mostDialled bounds the list of dialled addresses, which grows if the API server's name keeps changing them.
	mostDialled = 16
)

// Detour is where the API servers are, for when their ClusterIP leads nowhere, as it does on a node that has
// rebooted and has no kube-proxy. The server's certificate is still checked against the ClusterIP.
type Detour struct{ From, To []netip.AddrPort }

// LocalDetour is for a node that has not seen an API server yet. RKE2 has one at port 6443 of every node's loopback,
// and k3s at port 6444. The detour applies only to the ClusterIP that a pod is given.
func LocalDetour() Detour {
	host := net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"))
	clusterIP, err := netip.ParseAddrPort(host)
	if err != nil {
		return Detour{}
	}
	return Detour{
		From: []netip.AddrPort{clusterIP},
		To:   []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:6443"), netip.MustParseAddrPort("127.0.0.1:6444")},
	}
}

// addresses dials the API server, and knows at which addresses.
type addresses struct {
	// Dialled has the addresses that connections to the API server were last tried at, after any DNS lookup.
	Dialled wake.Value[[]netip.AddrPort]

	mu        sync.Mutex
	detour    atomic.Pointer[Detour]
	logDetour sync.Once
}

// SetDetour takes effect for new connections.
func (a *addresses) SetDetour(detour Detour) { a.detour.Store(&detour) }

func (a *addresses) dial(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: RequestTimeout, Control: a.note}
	// The detour is looked up late, since the daemon's first connections start before it has read its files.
	direct, giveUp := context.WithCancel(ctx)
	defer giveUp()
	impatience := time.AfterFunc(detourAfter, func() {
		if len(a.detourOf(address)) > 0 {
			giveUp()
		}
	})
	defer impatience.Stop()
	conn, err := dialer.DialContext(direct, network, address)
	if err == nil {
		return conn, nil
	}
	dialer.Timeout = detourAfter
	for _, server := range a.detourOf(address) {
		conn, detourErr := dialer.DialContext(ctx, network, server.String())
		if detourErr == nil {
			a.logDetour.Do(func() {
				slog.Info("the API server's ClusterIP does not answer; using another address", "address", server)
			})
			return conn, nil
		}
		err = fmt.Errorf("%w; %w", err, detourErr)
	}
	return nil, err
}

func (a *addresses) detourOf(address string) []netip.AddrPort {
	to, _ := netip.ParseAddrPort(address)
	if detour := a.detour.Load(); detour != nil && slices.Contains(detour.From, to) {
		return detour.To
	}
	return nil
}

// note runs before each attempt to connect.
func (a *addresses) note(_, address string, _ syscall.RawConn) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	var known []netip.AddrPort
	if last := a.Dialled.Get(); last != nil {
		known = *last
	}
	if to, err := netip.ParseAddrPort(address); err == nil && !slices.Contains(known, to) {
		known = append([]netip.AddrPort{to}, known[:min(len(known), mostDialled-1)]...)
		a.Dialled.Set(&known)
	}
	return nil
}
