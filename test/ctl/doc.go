// Package ctl tests podwayctl and the metrics on real nodes, many of them broken on purpose.
package ctl
