package owned

import "net/netip"

// ProbeAddr is a pod range's first address, which path probes use.
func ProbeAddr(podRange netip.Prefix) netip.Addr { return podRange.Masked().Addr() }

// NodeAddr is a pod range's second address: the pods' gateway, and the node's
// source toward tunnelled pods.
func NodeAddr(podRange netip.Prefix) netip.Addr { return ProbeAddr(podRange).Next() }
