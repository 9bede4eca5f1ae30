// Package services tests the Service proxy with a real API server, real daemons, real kube-proxy and real packets.
package services
