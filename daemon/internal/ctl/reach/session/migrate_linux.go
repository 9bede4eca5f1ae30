package session

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/podway/podway/daemon/internal/ctl/diagnose/check/trial"
	"github.com/podway/podway/daemon/internal/feature/takeover"
	"github.com/podway/podway/daemon/internal/feature/takeover/drivers"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/foreign"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/daemon/internal/source/kubeproxy"
	"github.com/podway/podway/internal/owned"
)

func (n Node) handleMigration(ctx context.Context, s *server) {
	handle(s, Survey, func(own ForeignNode) (status.Survey, error) {
		network, err := own.driver()
		if err != nil {
			return status.Survey{}, err
		}
		return takeover.Survey(network, n.CNIConfDir, &cluster.Node{
			InternalIPs: own.InternalIPs, Ranges: own.Ranges, Foreign: own.Foreign, Inherited: own.Inherited,
		})
	})
	handle(s, StandBy, func(own ForeignNode) (None, error) {
		network, err := own.driver()
		if err != nil {
			return None{}, err
		}
		return None{}, takeover.StandBy(network, n.CNIConfDir, foreign.Subnet{
			Networks: own.Settings.Networks, Ranges: own.Ranges, Masquerade: own.Settings.Masquerade,
		})
	})
	handle(s, OpenForeignTrial, func(own ForeignNode) (site trial.Site, err error) {
		if s.trial == nil {
			s.trial, err = trial.OpenOnForeign(own.InternalIPs, own.podSides())
		}
		if err != nil {
			return site, err
		}
		return s.trial.Site, nil
	})
	handle(s, KubeProxyRuns, func(addrs []netip.Addr) (bool, error) { return kubeproxy.Runs(ctx, addrs), nil })
	handle(s, EchoUDP, func(at netip.AddrPort) (None, error) { return None{}, echoUDP(ctx, at) })
	handle(s, KnockUDP, func(to netip.AddrPort) (None, error) { return None{}, knockUDP(to) })
}

func (n ForeignNode) driver() (*foreign.Driver, error) {
	if network := drivers.Find(n.Network); network != nil {
		return network, nil
	}
	return nil, fmt.Errorf("this node's podwayctl knows no network %.40q", n.Network)
}

// podSides returns, for each family, the addresses that the node may have among the pods: its bridge's, its tunnel's.
func (n ForeignNode) podSides() (sides [][]netip.Addr) {
	for _, r := range n.Ranges {
		side := []netip.Addr{owned.NodeAddr(r), r.Addr()}
		if n.Foreign != nil && n.Foreign.End(r.Addr().Is6()).Addr.IsValid() {
			side = []netip.Addr{n.Foreign.End(r.Addr().Is6()).Addr}
		}
		sides = append(sides, side)
	}
	return sides
}

// knock is all that is sent and answered, so that the port reflects nothing else.
const knock = "podwayctl migrate"

func echoUDP(ctx context.Context, at netip.AddrPort) error {
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(at))
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	go func() {
		for buffer := make([]byte, 64); ; {
			size, from, err := conn.ReadFromUDPAddrPort(buffer)
			if err != nil {
				return
			}
			if string(buffer[:size]) == knock {
				_, _ = conn.WriteToUDPAddrPort([]byte("yes"), from)
			}
		}
	}()
	return nil
}

func knockUDP(to netip.AddrPort) error {
	const tries, patience = 4, time.Second
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(to))
	if err != nil {
		return err
	}
	defer conn.Close()
	for range tries {
		_ = conn.SetDeadline(time.Now().Add(patience))
		_, _ = conn.Write([]byte(knock)) // a refusal shows as no answer
		if _, err := conn.Read(make([]byte, 64)); err == nil {
			return nil
		}
	}
	return errors.New("no answer came")
}
