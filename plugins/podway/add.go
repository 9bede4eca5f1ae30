package main

import (
	"cmp"
	"context"
	"errors"

	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"

	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/gate"
	"github.com/podway/podway/internal/ips"
	"github.com/podway/podway/internal/isolation"
	"github.com/podway/podway/plugins/internal/cni"
)

func add(c *cni.Call) (*types100.Result, error) {
	config, err := c.AddConfig()
	if err != nil {
		return nil, err
	}
	result, err := c.PrevResult()
	if err != nil {
		return nil, err
	}
	req := attachment.Request{
		Owner: c.Owner, Netns: c.Netns, Pod: c.Args.Pod, Config: config,
		Gate: func(r *attachment.Record) error {
			if err := awaitIsolation(c, r); err != nil {
				return err
			}
			return awaitRules(c, r)
		},
	}
	delegated := false
	if c.Delegates() {
		req.Delegate = func() (attachment.Assignment, error) {
			delegated = true
			return assign(c, config)
		}
	}
	r, routes, err := attachment.Open(c.DataDir).Add(req)
	if err != nil {
		if delegated {
			_, undoErr := delegate(c, "DEL", c.Owner)
			if undoErr != nil && undoErr.Error() != err.Error() {
				err = errors.Join(err, undoErr)
			}
		}
		return nil, coded(err)
	}

	result = cmp.Or(result, &types100.Result{})
	result.Interfaces = append(result.Interfaces,
		&types100.Interface{Name: r.HostLink, Mac: r.HostMAC().String(), Mtu: config.MTU},
		&types100.Interface{Name: r.IfName, Mac: r.PodMAC().String(), Mtu: config.MTU, Sandbox: c.Netns})
	for i, addr := range r.Addrs {
		result.IPs = append(result.IPs, &types100.IPConfig{
			Interface: new(len(result.Interfaces) - 1), Address: *ips.IPNet(ips.Single(addr)),
			Gateway: r.Gateways[i].AsSlice(),
		})
	}
	for _, route := range routes {
		result.Routes = append(result.Routes, route.CNI())
	}
	if !config.DNS.IsEmpty() {
		result.DNS = config.DNS
	}
	return result, nil
}

func gateRequest(r *attachment.Record) gate.Request {
	return gate.Request{
		Network: r.Network, ContainerID: r.ContainerID, IfName: r.IfName, HostLink: r.HostLink, Addrs: r.Addrs,
		PodNamespace: r.Pod.Namespace, PodName: r.Pod.Name, PodUID: r.Pod.UID,
	}
}

// awaitIsolation keeps a new sandbox of an isolated pod without routes until the daemon has cut it off too.
func awaitIsolation(c *cni.Call, r *attachment.Record) error {
	isolated, err := isolation.Read(c.DataDir)
	if err != nil || !isolated.Covers(r.Pod, r.ContainerID) {
		return err
	}
	return gate.AskIsolation(context.Background(), c.DataDir, gateRequest(r))
}

// awaitRules reads the node's state anew, now that the record exists. The
// daemon sets the flag and then lists the records, so one sees the other.
func awaitRules(c *cni.Call, r *attachment.Record) error {
	node, err := c.Node()
	if node == nil {
		return err
	}
	if node.WaitForPolicy || gate.Required(c.DataDir) {
		err = gate.Ask(context.Background(), c.DataDir, gateRequest(r))
	}
	if err == nil && node.WaitForEgress {
		err = gate.AskEgress(context.Background(), c.DataDir, gateRequest(r))
	}
	if err == nil && node.Encrypted && !attachment.NodeTableHasRules() {
		return cni.Errorf(types.ErrTryAgainLater,
			"this node encrypts pod traffic, and the rules that keep it from leaving in clear are missing: pods "+
				"start once podwayd runs here")
	}
	return err
}
