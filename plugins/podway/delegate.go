package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/netconf"
	"github.com/podway/podway/ipam"
	"github.com/podway/podway/plugins/internal/cni"
)

// delegate runs the config's IPAM plugin. The library's way to do that links an
// HTTP client and a tracer, which would slow the start of every call.
func delegate(c *cni.Call, verb string, owner ipam.Owner) ([]byte, error) {
	path, err := findPlugin(c.IPAMType)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(path)
	cmd.Env = append(os.Environ(), "CNI_COMMAND="+verb, "CNI_CONTAINERID="+owner.ContainerID,
		"CNI_IFNAME="+owner.IfName, "CNI_NETNS="+c.Netns)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(c.JSON), os.Stderr
	out, err := cmd.Output()
	if err == nil {
		return out, nil
	}
	var failure types.Error
	if json.Unmarshal(out, &failure) == nil && failure.Msg != "" {
		return nil, fmt.Errorf("%s: %w", c.IPAMType, &failure)
	}
	return nil, fmt.Errorf("running %s: %w", path, err)
}

func findPlugin(name string) (string, error) {
	for _, dir := range filepath.SplitList(os.Getenv("CNI_PATH")) {
		path, _ := filepath.Abs(filepath.Join(dir, name))
		info, err := os.Stat(path)
		if dir == "" || err != nil || !info.Mode().IsRegular() {
			continue
		}
		self, err := os.Stat("/proc/self/exe")
		if name == "podway" || err == nil && os.SameFile(self, info) {
			return "", cni.Errorf(types.ErrInvalidNetworkConfig, "ipam.type is %q: that is this plugin; write %q",
				name, netconf.OwnIPAM)
		}
		return path, nil
	}
	return "", cni.Errorf(types.ErrInvalidNetworkConfig, "ipam.type is %q: CNI_PATH %q has no such plugin",
		name, os.Getenv("CNI_PATH"))
}

// assign asks the IPAM plugin for addresses, and takes its DNS settings if the config has none.
func assign(c *cni.Call, config *netconf.Config) (attachment.Assignment, error) {
	var a attachment.Assignment
	out, err := delegate(c, "ADD", c.Owner)
	if err != nil {
		return a, err
	}
	result, err := netconf.ParseResult(out)
	if err != nil {
		return a, cni.Errorf(types.ErrDecodingFailure, "the result of %s: %v", c.IPAMType, err)
	}
	if len(result.IPs) == 0 {
		return a, cni.Errorf(types.ErrInvalidNetworkConfig, "ipam.type is %q: it gave the pod no address", c.IPAMType)
	}
	for _, ip := range result.IPs {
		prefix, gateway := ips.Prefix(&ip.Address), ips.Addr(ip.Gateway)
		addr := prefix.Addr()
		if addr.Is6() && config.MTU < netconf.MinMTUv6 {
			return a, cni.Errorf(types.ErrInvalidNetworkConfig, "mtu is %d: IPv6 needs at least %d", config.MTU,
				netconf.MinMTUv6)
		}
		if gateway.BitLen() != addr.BitLen() || gateway == addr || gateway.IsUnspecified() {
			gateway = linkLocalGateway(addr)
		}
		a.Addrs = append(a.Addrs, addr)
		a.Subnets = append(a.Subnets, prefix.Masked())
		a.Gateways = append(a.Gateways, gateway)
	}
	for _, route := range result.Routes {
		a.Routes = append(a.Routes, netconf.RouteOf(route))
	}
	if config.DNS.IsEmpty() {
		config.DNS = result.DNS
	}
	return a, config.CheckOverlap(a.Subnets...)
}

// linkLocalGateway serves where the IPAM plugin names no usable one.
func linkLocalGateway(pod netip.Addr) netip.Addr {
	if pod.Is4() {
		return netip.MustParseAddr("169.254.1.1")
	}
	return netip.MustParseAddr("fe80::1")
}
