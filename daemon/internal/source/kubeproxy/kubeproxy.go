// Package kubeproxy asks this node's kube-proxy for its health. It writes nothing.
package kubeproxy

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"time"
)

const (
	// HealthPort is kube-proxy's, and Podway's own proxy answers on it too.
	HealthPort = "10256"
	// PodwayServer is the Server header that tells Podway's answers from kube-proxy's.
	PodwayServer = "podway"

	metricsPort = "10249"
	askTimeout  = time.Second
)

// Health is what kube-proxy says of itself.
type Health int

// The answers.
const (
	// Silent means that kube-proxy does not run, hangs, or has its health port elsewhere.
	Silent Health = iota
	Healthy
	// Failing means that kube-proxy has not been able to write its rules for some time.
	Failing
)

// Ask takes at most a second.
func Ask(ctx context.Context) Health {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://127.0.0.1:"+HealthPort+"/livez", nil)
	if err != nil {
		return Silent
	}
	client := http.Client{Timeout: askTimeout, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return Silent
	}
	defer response.Body.Close()
	switch {
	case response.Header.Get("Server") == PodwayServer:
		return Silent
	case response.StatusCode == http.StatusServiceUnavailable:
		return Failing
	}
	return Healthy
}

// Runs looks for kube-proxy's two ports on this node: on the loopback, and on some more addresses.
func Runs(ctx context.Context, addrs []netip.Addr) bool {
	if Ask(ctx) != Silent {
		return true
	}
	for _, addr := range append([]netip.Addr{netip.MustParseAddr("127.0.0.1")}, addrs...) {
		conn, err := net.DialTimeout("tcp", net.JoinHostPort(addr.String(), metricsPort), askTimeout)
		if err == nil {
			_ = conn.Close()
			return true
		}
	}
	return false
}
