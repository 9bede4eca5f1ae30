// Package network tests podwayd with real packets, in namespaces.
package network
