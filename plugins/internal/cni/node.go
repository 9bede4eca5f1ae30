package cni

import (
	"github.com/containernetworking/cni/pkg/types"

	"github.com/podway/podway/internal/netconf"
	"github.com/podway/podway/internal/nodestate"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/ipam"
)

// Node returns what the daemon says, or nil if none manages the call's network.
func (c *Call) Node() (*nodestate.State, error) {
	if c.Name != owned.Network {
		return nil, nil
	}
	state, managed, err := nodestate.Read(c.DataDir)
	if err != nil {
		return nil, Errorf(types.ErrTryAgainLater, "%v", err)
	}
	if !managed {
		return nil, nil
	}
	return &state, nil
}

// AddConfig returns the config of an ADD, unless new pods are refused.
func (c *Call) AddConfig() (*netconf.Config, error) {
	node, err := c.Node()
	if err != nil {
		return nil, err
	}
	if node != nil && node.Refusal != "" {
		return nil, Errorf(types.ErrInvalidNetworkConfig, "%s", node.Refusal)
	}
	config, err := c.Config(node, c.Args)
	if err != nil {
		return nil, err
	}
	if node == nil && config.NeedsDaemon && c.Name == owned.Network {
		return nil, Errorf(types.ErrTryAgainLater, "egress addresses are on, and %s is missing: pods start once "+
			"podwayd runs on this node", nodestate.Path(c.DataDir))
	}
	return config, config.CheckOverlap()
}

// Available answers STATUS, given a test of the store and the pools. A node
// that the daemon manages stays available when its range is full or refused,
// because a node that is not ready has its running pods evicted.
func (c *Call) Available(ready func([]ipam.Pool) error) error {
	pools, err := c.neededPools()
	if err == nil {
		err = ready(pools)
	}
	if err != nil {
		return Errorf(types.ErrPluginNotAvailable, "%v", err)
	}
	return nil
}

// neededPools returns the pools that must have room for STATUS to succeed.
func (c *Call) neededPools() ([]ipam.Pool, error) {
	node, err := c.Node()
	if err != nil || node != nil {
		return nil, err
	}
	config, err := c.AddConfig()
	if err != nil {
		return nil, err
	}
	return config.Pools, nil
}

// Valid returns the attachments that GC must keep.
func (c *Call) Valid() ([]ipam.Owner, error) {
	valid, err := c.ValidAttachments()
	owners := make([]ipam.Owner, len(valid))
	for i, a := range valid {
		owners[i] = ipam.Owner{Network: c.Name, ContainerID: a.ContainerID, IfName: a.IfName}
	}
	return owners, err
}
