package wireguard

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"go4.org/netipx"
	"golang.zx2c4.com/wireguard/conn"
	"golang.zx2c4.com/wireguard/device"
	"golang.zx2c4.com/wireguard/tun"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/podway/podway/internal/owned"
)

// userspace is wireguard-go in this process. wgctrl could reach it only through
// a socket at a fixed path, where anyone with that folder could read the key.
type userspace struct{ device *device.Device }

func startUserspace(mtu int) (backend, error) {
	link, err := tun.CreateTUN(owned.WireGuard, mtu)
	if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("the kernel has no WireGuard, and the container runtime's device rules forbid "+
			"/dev/net/tun, which wireguard-go needs (%w); load the module with \"modprobe wireguard\", or "+
			"upgrade the runtime: runc 1.2.0 to 1.2.3 and older crun forbid the device", err)
	}
	if err != nil {
		return nil, fmt.Errorf("the kernel has no WireGuard, and wireguard-go needs /dev/net/tun: %w", err)
	}
	log := &device.Logger{Verbosef: device.DiscardLogf, Errorf: func(format string, args ...any) {
		slog.Debug("wireguard-go", "error", fmt.Sprintf(format, args...))
	}}
	return &userspace{device.NewDevice(link, conn.NewDefaultBind(), log)}, nil
}

func (u *userspace) Close() error {
	u.device.Close()
	return nil
}

func (u *userspace) ConfigureDevice(_ string, config wgtypes.Config) error {
	var b []byte
	if config.PrivateKey != nil {
		b = fmt.Appendf(b, "private_key=%x\n", config.PrivateKey[:])
	}
	if config.ListenPort != nil {
		b = fmt.Appendf(b, "listen_port=%d\n", *config.ListenPort)
	}
	for _, p := range config.Peers {
		b = fmt.Appendf(b, "public_key=%x\n", p.PublicKey[:])
		if p.Remove {
			b = append(b, "remove=true\n"...)
			continue
		}
		if p.Endpoint != nil {
			b = fmt.Appendf(b, "endpoint=%s\n", p.Endpoint)
		}
		if p.ReplaceAllowedIPs {
			b = append(b, "replace_allowed_ips=true\n"...)
		}
		for _, allowed := range p.AllowedIPs {
			b = fmt.Appendf(b, "allowed_ip=%s\n", &allowed)
		}
		b = fmt.Appendf(b, "persistent_keepalive_interval=%.0f\n", p.PersistentKeepaliveInterval.Seconds())
	}
	if err := u.device.IpcSet(string(b)); err != nil {
		return err
	}
	return u.device.Up() // else a port that is in use would fail in the background
}

func (u *userspace) Device(string) (*wgtypes.Device, error) {
	text, err := u.device.IpcGet()
	d, peer := &wgtypes.Device{}, &wgtypes.Peer{}
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		number, _ := strconv.Atoi(value)
		switch name {
		case "private_key":
			d.PublicKey = hexKey(value).PublicKey()
		case "listen_port":
			d.ListenPort = number
		case "public_key":
			d.Peers = append(d.Peers, wgtypes.Peer{PublicKey: hexKey(value)})
			peer = &d.Peers[len(d.Peers)-1]
		case "endpoint":
			if endpoint, err := netip.ParseAddrPort(value); err == nil {
				peer.Endpoint = net.UDPAddrFromAddrPort(endpoint)
			}
		case "last_handshake_time_sec":
			peer.LastHandshakeTime = time.Unix(int64(number), 0)
		case "persistent_keepalive_interval":
			peer.PersistentKeepaliveInterval = time.Duration(number) * time.Second
		case "allowed_ip":
			if prefix, err := netip.ParsePrefix(value); err == nil {
				peer.AllowedIPs = append(peer.AllowedIPs, *netipx.PrefixIPNet(prefix))
			}
		}
	}
	return d, err
}

func hexKey(text string) (key wgtypes.Key) {
	raw, _ := hex.DecodeString(text)
	copy(key[:], raw)
	return key
}
