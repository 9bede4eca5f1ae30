// Package flannel tests taking over from flannel and giving back, with podwayd and podwayctl as plain processes.
package flannel
