// Package wireguard keeps the node's WireGuard device, key and peers. It uses
// the kernel's WireGuard, and wireguard-go inside the daemon where there is none.
package wireguard

import (
	"errors"
	"fmt"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"golang.zx2c4.com/wireguard/wgctrl"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/podway/podway/daemon/internal/feature/routing/route"
	"github.com/podway/podway/internal/owned"
)

// backend is wgctrl.Client, or its likeness for the device in this process.
type backend interface {
	Device(name string) (*wgtypes.Device, error)
	ConfigureDevice(name string, config wgtypes.Config) error
	Close() error
}

// Device is the node's WireGuard device. It is not safe for concurrent use.
type Device struct {
	devices route.Devices
	keyPath string
	port    uint16
	key     wgtypes.Key

	backend backend
	index   int
	// applied is what each peer was last given, by node name.
	applied map[string]Peer
}

// Open loads or makes the node's key. It does not touch the kernel.
func Open(devices route.Devices, dataDir string, port uint16) (*Device, error) {
	d := &Device{devices: devices, keyPath: KeyPath(dataDir), port: port}
	var err error
	d.key, err = loadKey(d.keyPath)
	return d, err
}

// PublicKey returns the key to announce.
func (d *Device) PublicKey() string { return d.key.PublicKey().String() }

// InProcess reports whether the daemon itself carries the traffic.
func (d *Device) InProcess() bool {
	_, ok := d.backend.(*userspace)
	return ok
}

// Close leaves a kernel device running.
func (d *Device) Close() {
	if d.backend != nil {
		_ = d.backend.Close()
	}
	d.backend, d.index = nil, 0
}

// Link returns the device, which it first creates if need be.
func (d *Device) Link(mtu int) (link netlink.Link, created bool, err error) {
	if link, err = d.devices.Find(owned.WireGuard); err != nil || link != nil && link.Attrs().Index == d.index {
		return link, false, err
	}
	d.Close()
	if created = link == nil || link.Type() != "wireguard"; created {
		if _, err := d.devices.Remove(owned.WireGuard); err != nil {
			return nil, false, err
		}
		device := &netlink.Wireguard{LinkAttrs: netlink.NewLinkAttrs()}
		device.Name, device.MTU = owned.WireGuard, mtu
		err = d.devices.Netlink.LinkAdd(device)
	}
	var opened backend
	if errors.Is(err, unix.EOPNOTSUPP) {
		opened, err = startUserspace(mtu)
	} else if err == nil {
		opened, err = wgctrl.New()
	}
	if err == nil {
		d.backend = opened
		link, err = d.devices.Netlink.LinkByName(owned.WireGuard)
	}
	if err != nil {
		return nil, false, fmt.Errorf("creating %s: %w", owned.WireGuard, err)
	}
	d.index = link.Attrs().Index
	return link, created, nil
}

// Rotate replaces the key. announce must make the new public key known to the
// peers; if it fails, the old key is put back and announced again.
func (d *Device) Rotate(announce func(publicKey string) error) error {
	key, err := wgtypes.GeneratePrivateKey()
	if err != nil {
		return err
	}
	// The device comes first: a peer calls as soon as it hears of the key, and
	// would wait five seconds to call again.
	use := func(key wgtypes.Key) error {
		if err := storeKey(d.keyPath, key); err != nil {
			return err
		}
		if d.key = key; d.backend != nil {
			if err := errors.Join(d.backend.ConfigureDevice(owned.WireGuard, wgtypes.Config{PrivateKey: &key}),
				d.callPeers()); err != nil {
				return fmt.Errorf("giving %s its key: %w", owned.WireGuard, err)
			}
		}
		return announce(d.PublicKey())
	}
	old := d.key
	if err := use(key); err != nil {
		_ = use(old)
		return fmt.Errorf("the key was not replaced: %w", err)
	}
	return nil
}

// callPeers starts a handshake with every peer now, while none knows the new
// key. The device then keeps quiet for five seconds, so the peers' calls cannot
// cross one of its own, which would spoil both.
func (d *Device) callPeers() error {
	device, err := d.read()
	if err != nil {
		return err
	}
	for _, interval := range []time.Duration{0, keepalive} { // turning keepalives on sends one
		var config wgtypes.Config
		for _, p := range device.Peers {
			config.Peers = append(config.Peers, wgtypes.PeerConfig{
				PublicKey: p.PublicKey, PersistentKeepaliveInterval: &interval,
			})
		}
		err = errors.Join(err, d.backend.ConfigureDevice(owned.WireGuard, config))
	}
	return err
}
