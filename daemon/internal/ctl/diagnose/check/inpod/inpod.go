// Package inpod is what runs in the real pod that "podwayctl check" starts on a node: it tries what any pod needs.
package inpod

import (
	"context"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"
)

// Command is the subcommand of podwayctl that the pod runs. It takes the address for Egress, or no argument.
const Command = "try-network"

// DNSName is found through the pod's search path, whatever the cluster's domain is.
const DNSName = "kubernetes.default.svc"

// patience outlasts the start of the cluster's DNS, which follows that of a new pod network.
const patience = 30 * time.Second

// Outcome is the pod's termination message. Its keys must stay, since the two ends may be of different releases.
type Outcome struct {
	Addresses []netip.Addr `json:"addresses"`
	// Each of these is the error of one try, and empty if that passed.
	DNS     string `json:"dns,omitempty"`
	Service string `json:"service,omitempty"`
	Egress  string `json:"egress,omitempty"`
}

// Try looks up DNSName, and connects to the API server's ClusterIP and, unless that is empty, to egress.
func Try(ctx context.Context, egress string) (Outcome, error) {
	var outcome Outcome
	addresses, err := net.InterfaceAddrs()
	if err != nil {
		return outcome, err
	}
	for _, address := range addresses {
		prefix, err := netip.ParsePrefix(address.String())
		if err == nil && prefix.Addr().IsGlobalUnicast() {
			outcome.Addresses = append(outcome.Addresses, prefix.Addr())
		}
	}
	service := net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"))
	var tries sync.WaitGroup
	tries.Go(func() { outcome.DNS = persist(ctx, lookUp, DNSName) })
	tries.Go(func() { outcome.Service = persist(ctx, connect, service) })
	if egress != "" {
		tries.Go(func() { outcome.Egress = persist(ctx, connect, egress) })
	}
	tries.Wait()
	return outcome, nil
}

// persist repeats a try until it passes, and returns its last error if it never does.
func persist(ctx context.Context, try func(context.Context, string) error, target string) string {
	for deadline := time.Now().Add(patience); ; time.Sleep(time.Second) {
		attempt, cancel := context.WithTimeout(ctx, 3*time.Second)
		err := try(attempt, target)
		cancel()
		if err == nil {
			return ""
		}
		if time.Now().After(deadline) {
			return err.Error()
		}
	}
}

func lookUp(ctx context.Context, name string) error {
	_, err := net.DefaultResolver.LookupHost(ctx, name)
	return err
}

func connect(ctx context.Context, address string) error {
	conn, err := (&net.Dialer{}).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	return conn.Close()
}
