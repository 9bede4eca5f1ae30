// Package scale measures one daemon in a large cluster. It needs the build tag bench.
package scale
