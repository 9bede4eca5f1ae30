// Package hostfw tests the daemon beside a host's own firewall, with real packets.
package hostfw
