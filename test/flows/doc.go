// Package flows tests the record of flows, with real packets, daemons and podwayctl.
package flows
