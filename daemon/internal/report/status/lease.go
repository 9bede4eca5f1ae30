package status

import (
	"fmt"
	"net/netip"
)

// Lease is the addresses of one pod interface.
type Lease struct {
	Addresses   []netip.Addr `json:"addresses"`
	Pod         LeasePod     `json:"pod,omitzero"`
	Network     string       `json:"network"`
	ContainerID string       `json:"containerID"`
	Interface   string       `json:"interface"`
	Link        string       `json:"link"`
	HostPorts   []HostPort   `json:"hostPorts,omitempty"`
}

// LeasePod is the pod that holds a lease, as far as the runtime named it.
type LeasePod struct {
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
	UID       string `json:"uid,omitempty"`
}

// String returns namespace/name, or nothing for an unknown pod.
func (p LeasePod) String() string {
	if p.Name == "" {
		return ""
	}
	return p.Namespace + "/" + p.Name
}

// HostPort is a port of the node that leads to a pod.
type HostPort struct {
	Protocol      string     `json:"protocol"`
	HostIP        netip.Addr `json:"hostIP,omitzero"`
	HostPort      uint16     `json:"hostPort"`
	ContainerPort uint16     `json:"containerPort"`
}

// String describes the node's side of the mapping.
func (h HostPort) String() string {
	if h.HostIP.IsValid() {
		return fmt.Sprintf("%s/%s", netip.AddrPortFrom(h.HostIP, h.HostPort), h.Protocol)
	}
	return fmt.Sprintf("%d/%s", h.HostPort, h.Protocol)
}
