// Package scale measures one daemon, and the controller of a move from Calico, in a large cluster. It needs the
// build tag bench.
package scale
