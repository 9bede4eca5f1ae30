package main

import (
	"net"

	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"

	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/netconf"
	"github.com/podway/podway/ipam"
	"github.com/podway/podway/plugins/internal/cni"
)

func check(c *cni.Call) error {
	result, err := c.PrevResult()
	if err != nil {
		return err
	}
	if attachment.Open(c.DataDir).IsAdopted(c.Owner) {
		result = &types100.Result{} // any result is another network's, and Calico's lists a route that no pod has
	}
	if result == nil {
		return cni.Errorf(types.ErrInvalidNetworkConfig, "prevResult is missing: CHECK needs the result of ADD")
	}
	var want attachment.Expected
	for i, link := range result.Interfaces {
		if link.Name != c.Owner.IfName || link.Sandbox == "" {
			continue
		}
		want.MAC, _ = net.ParseMAC(link.Mac)
		for _, ip := range result.IPs {
			if ip.Interface != nil && *ip.Interface == i {
				want.Addrs = append(want.Addrs, ips.Addr(ip.Address.IP))
			}
		}
	}
	for _, route := range result.Routes {
		want.Routes = append(want.Routes, netconf.RouteOf(route))
	}
	err = attachment.Open(c.DataDir).Check(c.Owner, c.Netns, want)
	if err == nil && c.Delegates() {
		_, err = delegate(c, "CHECK", c.Owner)
	}
	return coded(err)
}

func status(c *cni.Call) error {
	return c.Available(func(pools []ipam.Pool) error {
		err := attachment.Open(c.DataDir).Status(c.Name, pools)
		if err == nil && c.Delegates() {
			_, err = delegate(c, "STATUS", ipam.Owner{})
		}
		return err
	})
}
