package wireguard

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"go4.org/netipx"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/internal/owned"
)

// BadKey is the problem of a peer whose key cannot be used.
const BadKey problem.Kind = "WireGuardKeyUnusable"

const (
	// keepalive holds a NAT's mapping open, and makes a new peer call at once.
	keepalive = 25 * time.Second
	// sessionLife is how long a handshake is good for.
	sessionLife = 3 * time.Minute
)

// Peer is another node.
type Peer struct {
	Name      string
	PublicKey string
	// Endpoint may be zero for a peer that has to call first.
	Endpoint netip.Addr
	Allowed  []netip.Prefix
}

// Apply gives the device its key, its port and exactly these peers.
func (d *Device) Apply(peers []Peer) (changed bool, problems []problem.Problem, err error) {
	have, err := d.read()
	if err != nil {
		return false, nil, err
	}
	var config wgtypes.Config
	if have.PublicKey != d.key.PublicKey() {
		config.PrivateKey = &d.key
	}
	if have.ListenPort != int(d.port) {
		config.ListenPort = new(int(d.port))
	}
	present := map[string]*wgtypes.Peer{}
	for i := range have.Peers {
		present[have.Peers[i].PublicKey.String()] = &have.Peers[i]
	}
	peers, problems = d.usable(peers)
	wanted, applied := map[string]bool{}, make(map[string]Peer, len(peers))
	for _, p := range peers {
		key, _ := wgtypes.ParseKey(p.PublicKey)
		wanted[p.PublicKey], applied[p.Name] = true, p
		if c, needed := d.configFor(p, present); needed {
			c.PublicKey = key
			config.Peers = append(config.Peers, c)
		}
	}
	for text, p := range present {
		if !wanted[text] {
			config.Peers = append(config.Peers, wgtypes.PeerConfig{PublicKey: p.PublicKey, Remove: true})
		}
	}
	changed = config.PrivateKey != nil || config.ListenPort != nil || len(config.Peers) > 0
	if changed {
		if err := d.backend.ConfigureDevice(owned.WireGuard, config); err != nil {
			return true, problems, fmt.Errorf("configuring %s on UDP port %d: %w", owned.WireGuard, d.port, err)
		}
	}
	d.applied = applied
	return changed, problems, nil
}

// usable leaves out the peers whose key is malformed or this node's. Peers that share
// a key become one, so that no node can cut another off by announcing its key.
func (d *Device) usable(peers []Peer) (usable []Peer, problems []problem.Problem) {
	report := func(node, format string, args ...any) {
		p := problem.New(BadKey, format, args...)
		p.Peer = node
		problems = append(problems, p)
	}
	own, byKey := d.PublicKey(), map[string]int{}
	for _, p := range peers {
		key, err := wgtypes.ParseKey(p.PublicKey)
		p.PublicKey = key.String()
		switch i, shared := byKey[p.PublicKey]; {
		case err != nil:
			report(p.Name, "node %s is unreachable, as the publicKey it announces is not 32 bytes in base64; "+
				"restart its daemon", p.Name)
		case p.PublicKey == own:
			report(p.Name, "node %s is unreachable, as it announces the same WireGuard key as this node; "+
				"run \"podwayctl rotate-key\" on it", p.Name)
		case shared:
			report(p.Name, "node %s announces the same WireGuard key as node %s, so only one of them is reached; "+
				"run \"podwayctl rotate-key\" on both", p.Name, usable[i].Name)
			usable[i].Allowed = slices.Concat(usable[i].Allowed, p.Allowed)
			if d.applied[p.Name].PublicKey == p.PublicKey { // it had the key first
				usable[i].Name, usable[i].Endpoint = p.Name, p.Endpoint
			}
		default:
			byKey[p.PublicKey] = len(usable)
			usable = append(usable, p)
		}
	}
	return usable, problems
}

func (d *Device) configFor(p Peer, present map[string]*wgtypes.Peer) (c wgtypes.PeerConfig, needed bool) {
	have := present[p.PublicKey]
	last, known := d.applied[p.Name]
	// A peer behind NAT calls from elsewhere than it says. That address is kept
	// while it works, also across a new key, unless the peer says something new.
	working := have
	if working == nil && known {
		working = present[last.PublicKey]
	}
	switch {
	case working != nil && time.Since(working.LastHandshakeTime) < sessionLife &&
		(!known || last.Endpoint == p.Endpoint):
		c.Endpoint = working.Endpoint
	case p.Endpoint.IsValid():
		c.Endpoint = net.UDPAddrFromAddrPort(netip.AddrPortFrom(p.Endpoint, d.port))
	}
	c.PersistentKeepaliveInterval = new(keepalive)
	var allowed []netip.Prefix
	if have != nil {
		if c.Endpoint != nil && c.Endpoint.String() == have.Endpoint.String() {
			c.Endpoint = nil
		}
		for i := range have.AllowedIPs {
			prefix, _ := netipx.FromStdIPNet(&have.AllowedIPs[i])
			allowed = append(allowed, prefix)
		}
	}
	// Replacing the list drops packets for a moment, so it is done only to remove something.
	c.ReplaceAllowedIPs = slices.ContainsFunc(allowed, func(a netip.Prefix) bool {
		return !slices.Contains(p.Allowed, a)
	})
	for _, a := range p.Allowed {
		if c.ReplaceAllowedIPs || !slices.Contains(allowed, a) {
			c.AllowedIPs = append(c.AllowedIPs, *netipx.PrefixIPNet(a))
		}
	}
	return c, have == nil || c.Endpoint != nil || c.ReplaceAllowedIPs || len(c.AllowedIPs) > 0 ||
		have.PersistentKeepaliveInterval != keepalive
}

func (d *Device) read() (*wgtypes.Device, error) {
	if d.backend == nil {
		return nil, errors.New(owned.WireGuard + " does not exist")
	}
	device, err := d.backend.Device(owned.WireGuard)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", owned.WireGuard, err)
	}
	return device, nil
}

// Handshakes returns the time of the last handshake with each public key that had one.
func (d *Device) Handshakes() map[string]time.Time {
	times := map[string]time.Time{}
	if device, err := d.read(); err == nil {
		for _, p := range device.Peers {
			if p.LastHandshakeTime.Unix() > 0 {
				times[p.PublicKey.String()] = p.LastHandshakeTime
			}
		}
	}
	return times
}
