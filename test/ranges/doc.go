// Package ranges tests extra pod ranges, and the controller that hands them out, with real daemons and an API server.
package ranges
