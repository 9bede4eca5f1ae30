// Package plugin tests the two CNI plugins on the real kernel, with no daemon:
// as a runtime calls them, through cnitool, and beside the reference plugins.
package plugin
