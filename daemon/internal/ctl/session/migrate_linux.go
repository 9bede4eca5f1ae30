package session

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"time"

	"github.com/podway/podway/daemon/internal/ctl/trial"
	"github.com/podway/podway/daemon/internal/feature/flannel"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/report/status"
)

func (n Node) handleMigration(ctx context.Context, s *server) {
	handle(s, Survey, func(own Addresses) (status.Survey, error) {
		return flannel.Survey(n.CNIConfDir, &cluster.Node{InternalIPs: own.InternalIPs, Ranges: own.Ranges})
	})
	handle(s, OpenFlannelTrial, func(own Addresses) (site trial.Site, err error) {
		if s.trial == nil {
			s.trial, err = trial.OpenOnFlannel(own.InternalIPs, own.Ranges)
		}
		if err != nil {
			return site, err
		}
		return s.trial.Site, nil
	})
	handle(s, EchoUDP, func(at netip.AddrPort) (None, error) { return None{}, echoUDP(ctx, at) })
	handle(s, KnockUDP, func(to netip.AddrPort) (None, error) { return None{}, knockUDP(to) })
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
