package wireguard

import (
	"errors"
	"fmt"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"golang.zx2c4.com/wireguard/wgctrl"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/podway/podway/daemon/internal/kernel/device"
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
	devices device.Links
	keyPath string
	port    uint16
	key     wgtypes.Key

	backend backend
	index   int
	// applied is what each peer was last given, by node name.
	applied map[string]Peer
}

// Open loads or makes the node's key. It does not touch the kernel.
func Open(devices device.Links, dataDir string, port uint16) (*Device, error) {
	d := &Device{devices: devices, keyPath: keyPath(dataDir), port: port}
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
	link, err = d.devices.Find(owned.WireGuard)
	if err != nil || link != nil && link.Attrs().Index == d.index {
		return link, false, err
	}
	d.Close()
	created = link == nil || link.Type() != "wireguard"
	var opened backend
	if created {
		opened, err = d.create(mtu)
	} else {
		opened, err = wgctrl.New()
	}
	if err != nil {
		return nil, false, fmt.Errorf("creating %s: %w", owned.WireGuard, err)
	}
	d.backend = opened
	link, err = d.devices.LinkByName(owned.WireGuard)
	if err != nil {
		return nil, false, fmt.Errorf("finding %s: %w", owned.WireGuard, err)
	}
	d.index = link.Attrs().Index
	return link, created, nil
}

func (d *Device) create(mtu int) (backend, error) {
	if _, err := d.devices.Remove(owned.WireGuard); err != nil {
		return nil, err
	}
	link := &netlink.Wireguard{LinkAttrs: netlink.NewLinkAttrs()}
	link.Name, link.MTU = owned.WireGuard, mtu
	err := d.devices.LinkAdd(link)
	if errors.Is(err, unix.EOPNOTSUPP) {
		return startUserspace(mtu)
	}
	if err != nil {
		return nil, err
	}
	return wgctrl.New()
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
		d.key = key
		if d.backend != nil {
			keyErr := d.backend.ConfigureDevice(owned.WireGuard, wgtypes.Config{PrivateKey: &key})
			callErr := d.callPeers()
			if err := errors.Join(keyErr, callErr); err != nil {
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
