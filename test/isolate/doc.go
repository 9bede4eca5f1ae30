// Package isolate tests "podwayctl isolate" with real daemons and real packets.
package isolate
