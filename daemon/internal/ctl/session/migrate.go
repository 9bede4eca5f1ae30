package session

import (
	"net/netip"

	"github.com/podway/podway/daemon/internal/ctl/trial"
	"github.com/podway/podway/daemon/internal/report/status"
)

// The operations of "podwayctl migrate". None needs a daemon.
const (
	Survey Op[Addresses, status.Survey] = "survey"
	// OpenFlannelTrial is OpenTrial for a node that runs flannel.
	OpenFlannelTrial Op[Addresses, trial.Site] = "open-flannel-trial"
	// EchoUDP answers on a UDP port until the session ends, and KnockUDP fails unless that is heard.
	EchoUDP  Op[netip.AddrPort, None] = "echo-udp"
	KnockUDP Op[netip.AddrPort, None] = "knock-udp"
)

// Addresses are a node's, as its Node has them.
type Addresses struct {
	InternalIPs []netip.Addr   `json:"internalIPs"`
	Ranges      []netip.Prefix `json:"ranges"`
}
