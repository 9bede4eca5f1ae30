// Package flannel tests taking over from flannel, Canal and Calico, and giving back, with podwayd and podwayctl as
// plain processes.
package flannel
