package wireguard

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/report/metrics"
	"github.com/podway/podway/daemon/internal/report/status"
)

func (p *part) describe() *status.Encryption {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := &status.Encryption{
		PublicKey: p.device.PublicKey(), Port: p.Node.WireGuardPort, InProcess: p.device.InProcess(),
		Permissive: !p.Node.OnlyEncrypted(),
	}
	network := p.Network.Get()
	if network == nil || !s.Permissive {
		return s
	}
	for _, peer := range network.Peers {
		if slices.ContainsFunc(peer.Ranges, notProved) {
			s.NotProved++
		}
		if peer.OnlyEncrypted() {
			s.OnlyEncrypted++
		}
	}
	return s
}

func notProved(r plan.Range) bool {
	return r.Routed && r.Reason != plan.EncryptedProbesPass
}

func (p *part) handshakes() map[string]time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.device.Handshakes()
}

func (p *part) describePeers(peers []status.Peer) {
	network, handshakes := p.Network.Get(), p.handshakes()
	for i := range peers {
		if peer := network.Peers.Find(peers[i].Name); peer != nil {
			peers[i].LastHandshake = handshakes[peer.PublicKey()]
		}
	}
}

var (
	handshakeAge = metrics.Describe("wireguard_handshake_age_seconds",
		"Time since the last handshake, of the peer for which it is longest.")
	noHandshake = metrics.Describe("wireguard_peers_without_handshake", "Encrypted peers that never had a handshake.")
)

type handshakeMetrics struct{ part *part }

func (handshakeMetrics) Describe(out chan<- *prometheus.Desc) {
	out <- handshakeAge
	out <- noHandshake
}

func (m handshakeMetrics) Collect(out chan<- prometheus.Metric) {
	handshakes := m.part.handshakes()
	var longest time.Duration
	for _, at := range handshakes {
		longest = max(longest, time.Since(at))
	}
	never := 0
	if network := m.part.Network.Get(); network != nil {
		for _, peer := range network.Peers {
			encrypted := len(peer.Ranges) > 0 && peer.Ranges[0].Routed && peer.Ranges[0].Reason.Path() == plan.Encrypted
			if encrypted && handshakes[peer.PublicKey()].IsZero() {
				never++
			}
		}
	}
	out <- prometheus.MustNewConstMetric(handshakeAge, prometheus.GaugeValue, longest.Seconds())
	out <- prometheus.MustNewConstMetric(noHandshake, prometheus.GaugeValue, float64(never))
}
