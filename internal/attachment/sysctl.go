package attachment

import (
	"bytes"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/podway/podway/internal/owned"
)

const procSysNet = "/proc/sys/net"

// readSysctl returns nothing for a sysctl that cannot be read.
func readSysctl(path ...string) string {
	data, _ := os.ReadFile(filepath.Join(path...))
	return string(bytes.TrimSpace(data))
}

func sysctlIs(value string, path ...string) bool { return readSysctl(path...) == value }

func setSysctl(value string, path ...string) error {
	if err := os.WriteFile(filepath.Join(path...), []byte(value), 0); err != nil {
		return fmt.Errorf("setting a sysctl: %w", err)
	}
	return nil
}

// forward turns forwarding on for the families of addrs.
func (s *Store) forward(addrs []netip.Addr) error {
	if slices.ContainsFunc(addrs, netip.Addr.Is4) && !sysctlIs("1", s.SysctlDir, "ipv4/ip_forward") {
		if err := setSysctl("1", s.SysctlDir, "ipv4/ip_forward"); err != nil {
			return err
		}
	}
	conf := filepath.Join(s.SysctlDir, "ipv6/conf")
	if !slices.ContainsFunc(addrs, netip.Addr.Is6) || sysctlIs("1", conf, "all/forwarding") {
		return nil
	}
	// A router drops the default route that it learnt, unless accept_ra is 2.
	links, err := os.ReadDir(conf)
	if err != nil {
		return fmt.Errorf("the pod has an IPv6 address, but IPv6 is off in this kernel: %w", err)
	}
	for _, link := range links {
		name := link.Name()
		if name == "all" || name == "default" || name == "lo" || strings.HasPrefix(name, owned.LinkPrefix) {
			continue
		}
		if sysctlIs("1", conf, name, "accept_ra") && sysctlIs("0", conf, name, "forwarding") {
			_ = setSysctl("2", conf, name, "accept_ra") // the link may just have gone
		}
	}
	return setSysctl("1", conf, "all/forwarding")
}
