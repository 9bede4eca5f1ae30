// Package balancer tests LoadBalancer addresses on a LAN and BGP, with real daemons, an API server, BIRD and FRR.
package balancer
