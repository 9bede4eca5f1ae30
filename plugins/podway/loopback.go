package main

import (
	"net/netip"

	types100 "github.com/containernetworking/cni/pkg/types/100"

	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/plugins/internal/cni"
)

// addLoopback raises lo. There is no DEL: lo goes with its namespace.
func addLoopback(c *cni.Call) (*types100.Result, error) {
	result, err := c.PrevResult()
	if err != nil {
		return nil, err
	}
	addrs, err := attachment.RaiseLoopback(c.Netns)
	if err != nil || result != nil {
		return result, coded(err)
	}
	result = &types100.Result{
		Interfaces: []*types100.Interface{{Name: "lo", Mac: "00:00:00:00:00:00", Sandbox: c.Netns}},
	}
	for _, addr := range addrs {
		prefix := ips.Single(addr)
		if addr.Is4() && addr.IsLoopback() {
			prefix = netip.PrefixFrom(addr, 8)
		}
		result.IPs = append(result.IPs, &types100.IPConfig{Interface: new(0), Address: *ips.IPNet(prefix)})
	}
	return result, nil
}

func checkLoopback(c *cni.Call) error { return coded(attachment.CheckLoopback(c.Netns)) }
