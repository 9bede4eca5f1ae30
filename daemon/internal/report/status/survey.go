package status

import "net/netip"

// Survey is what a node says of itself before it is taken over.
type Survey struct {
	// Obstacles are why the daemon would refuse.
	Obstacles []string `json:"obstacles,omitempty"`
	// PodMTU is that of the other network's pods, and UplinkMTU that of the link with the node's address. 0 is unknown.
	PodMTU    int `json:"podMTU"`
	UplinkMTU int `json:"uplinkMTU"`
	// TunnelMTU and TunnelPort are those of the other network's tunnel, and 0 if the node has none.
	TunnelMTU  int    `json:"tunnelMTU"`
	TunnelPort uint16 `json:"tunnelPort"`
	// Enforces says that a policy controller has rules here.
	Enforces bool `json:"enforces"`
	// Connections are those of the node's pods. Lost are those that a change of their link would reset.
	Connections []Connection `json:"connections,omitempty"`
	Lost        []Connection `json:"lost,omitempty"`
	// Truncated says that the node has more connections than are listed.
	Truncated bool `json:"truncated,omitempty"`
}

// Connection stands for all that conntrack has from one address to one port, after any Service chose its backend.
type Connection struct {
	Protocol uint8          `json:"protocol"`
	From     netip.Addr     `json:"from"`
	To       netip.AddrPort `json:"to"`
}
