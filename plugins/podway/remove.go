package main

import (
	"errors"

	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/ipam"
	"github.com/podway/podway/plugins/internal/cni"
)

func del(c *cni.Call) error {
	if c.InOwnNamespace() {
		c.Netns = "" // the path was reused, and the pod's namespace is gone
	}
	err := attachment.Open(c.DataDir).Del(c.Owner, c.Netns)
	if err == nil && c.Delegates() {
		_, err = delegate(c, "DEL", c.Owner)
	}
	return err
}

func gc(c *cni.Call) error {
	keep, err := c.Valid()
	if err != nil {
		return err
	}
	removed, err := attachment.Open(c.DataDir).GC(c.Name, keep)
	if !c.Delegates() {
		return err
	}
	// host-local accepts GC and does nothing, so each removal is passed on too.
	errs := []error{err}
	for _, owner := range removed {
		_, err := delegate(c, "DEL", owner)
		errs = append(errs, err)
	}
	_, err = delegate(c, "GC", ipam.Owner{})
	return errors.Join(append(errs, err)...)
}
