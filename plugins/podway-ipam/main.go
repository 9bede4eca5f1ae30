// Podway-ipam is Podway's allocator as an IPAM plugin for others, such as
// "bridge" and "ptp". It touches only the store.
package main

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"path/filepath"
	"slices"

	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"

	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/netconf"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/ipam"
	"github.com/podway/podway/plugins/internal/cni"
)

func main() {
	cni.Plugin{
		Name: netconf.OwnIPAM, Versions: netconf.Versions(),
		Add: add, Del: del, Check: check, GC: gc, Status: status,
	}.Main()
}

func open(c *cni.Call) (*ipam.Store[holder], error) {
	return ipam.Open[holder](filepath.Join(c.DataDir, owned.StoreFolder), c.Name, "netns")
}

func add(c *cni.Call) (*types100.Result, error) {
	config, err := c.AddConfig()
	if err != nil {
		return nil, err
	}
	if c.Delegates() {
		return nil, cni.Errorf(types.ErrInvalidNetworkConfig, "ipam.type is %q: it must be %q", c.IPAMType,
			netconf.OwnIPAM)
	}
	store, err := open(c)
	if err != nil {
		return nil, err
	}
	var lease ipam.Lease[holder]
	err = withRoom(store, func() (err error) {
		req := ipam.Request{Owner: c.Owner, Pools: config.Pools, Want: config.Want}
		lease, err = store.Allocate(req, func([]netip.Addr) holder { return holderAt(c.Netns) })
		return err
	})
	if errors.Is(err, ipam.ErrLeased) {
		err = fmt.Errorf("%w: call DEL first, or choose another CNI_CONTAINERID or CNI_IFNAME", err)
	}
	if err != nil {
		return nil, err
	}
	result := &types100.Result{DNS: config.DNS}
	for i, addr := range lease.Addrs {
		r, _ := config.Pools[i].Find(addr)
		result.IPs = append(result.IPs, &types100.IPConfig{
			Address: *ips.IPNet(netip.PrefixFrom(addr, r.Subnet.Bits())), Gateway: r.Gateway.AsSlice(),
		})
	}
	for _, route := range config.Routes {
		result.Routes = append(result.Routes, route.CNI())
	}
	return result, nil
}

func del(c *cni.Call) error {
	store, err := open(c)
	if err != nil {
		return err
	}
	return store.Release(c.Owner.Key())
}

func check(c *cni.Call) error {
	store, err := open(c)
	if err != nil {
		return err
	}
	lease, err := store.Get(c.Owner.Key())
	if errors.Is(err, fs.ErrNotExist) {
		return cni.Errorf(types.ErrUnknownContainer, "%s has no lease", c.Owner)
	} else if err != nil {
		return err
	}
	result, err := c.PrevResult()
	if result == nil {
		return err
	}
	for _, addr := range lease.Addrs {
		if !slices.ContainsFunc(result.IPs, func(ip *types100.IPConfig) bool {
			return ips.Addr(ip.Address.IP) == addr
		}) {
			return fmt.Errorf("%s holds %s, which prevResult lacks", c.Owner, addr)
		}
	}
	return nil
}

func gc(c *cni.Call) error {
	valid, err := c.Valid()
	if err != nil {
		return err
	}
	store, err := open(c)
	if err != nil {
		return err
	}
	keep := map[ipam.Key]bool{}
	for _, owner := range valid {
		keep[owner.Key()] = true
	}
	return store.Prune(func(key ipam.Key, _ *ipam.Lease[holder]) bool { return !keep[key] })
}

func status(c *cni.Call) error {
	return c.Available(func(pools []ipam.Pool) error {
		store, err := open(c)
		if err != nil {
			return err
		}
		return withRoom(store, func() error { return store.Ready(pools) })
	})
}
