package netconf

import (
	"encoding/json"
	"errors"

	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"

	"github.com/podway/podway/internal/ips"
)

// PrevResult returns the result of the plugins before this one, or nil.
func (d *Document) PrevResult() (*types100.Result, error) {
	var err error
	v := value{raw: d.root, err: &err}.key("prevResult")
	if !v.isSet() {
		return nil, nil
	}
	data, _ := json.Marshal(v.raw)
	result, cause := ParseResult(data)
	if cause != nil {
		v.failf("%v", cause)
		return nil, types.NewError(types.ErrDecodingFailure, err.Error(), "")
	}
	return result, nil
}

// ParseResult reads a result of any version in Versions: they differ only in
// keys that were added or dropped.
func ParseResult(data []byte) (*types100.Result, error) {
	var result types100.Result
	if err := json.Unmarshal(data, &result); err != nil {
		return nil, err
	}
	result.CNIVersion = types100.ImplementedSpecVersion
	for _, ip := range result.IPs {
		if ip == nil || ip.Address.IP == nil {
			return nil, errors.New("an entry of ips has no address")
		}
	}
	for _, route := range result.Routes {
		if route == nil || route.Dst.IP == nil {
			return nil, errors.New("an entry of routes has no dst")
		}
	}
	for _, link := range result.Interfaces {
		if link == nil {
			return nil, errors.New("an entry of interfaces is null")
		}
	}
	return &result, nil
}

// CNI returns the route as a result holds it.
func (r Route) CNI() *types.Route {
	route := &types.Route{
		Dst: *ips.IPNet(r.Dst), GW: r.Gateway.AsSlice(), MTU: r.MTU, AdvMSS: r.AdvMSS, Priority: r.Priority,
	}
	if r.Table != 0 {
		route.Table = &r.Table
	}
	if r.HasScope {
		route.Scope = new(int(r.Scope))
	}
	return route
}

// RouteOf is the opposite of Route.CNI.
func RouteOf(route *types.Route) Route {
	r := Route{
		Dst: ips.Prefix(&route.Dst).Masked(), Gateway: ips.Addr(route.GW), MTU: route.MTU, AdvMSS: route.AdvMSS,
		Priority: route.Priority,
	}
	if route.Table != nil {
		r.Table = *route.Table
	}
	if route.Scope != nil {
		r.Scope, r.HasScope = uint8(*route.Scope), true
	}
	return r
}
