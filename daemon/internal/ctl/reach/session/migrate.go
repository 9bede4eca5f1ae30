package session

import (
	"net/netip"

	"github.com/podway/podway/daemon/internal/ctl/diagnose/check/trial"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/report/status"
)

// The operations of "podwayctl migrate". None needs a daemon.
const (
	Survey Op[ForeignNode, status.Survey] = "survey"
	// OpenForeignTrial is OpenTrial for a node that runs another network.
	OpenForeignTrial Op[ForeignNode, trial.Site] = "open-foreign-trial"
	// StandBy prepares a node for the time in which the other network's daemon is stopped.
	StandBy Op[ForeignNode, None] = "stand-by"
	// KubeProxyRuns looks at the loopback, and at the node's addresses that it is given.
	KubeProxyRuns Op[[]netip.Addr, bool] = "kube-proxy-runs"
	// EchoUDP answers on a UDP port until the session ends, and KnockUDP fails unless that is heard.
	EchoUDP  Op[netip.AddrPort, None] = "echo-udp"
	KnockUDP Op[netip.AddrPort, None] = "knock-udp"
)

// ForeignNode is a node that runs another network, as its Node has it.
type ForeignNode struct {
	Network     string             `json:"network"`
	InternalIPs []netip.Addr       `json:"internalIPs"`
	Ranges      []netip.Prefix     `json:"ranges"`
	Foreign     *cluster.Foreign   `json:"foreign,omitempty"`
	Inherited   *cluster.Inherited `json:"inherited,omitempty"`
	// Settings are those in the network's ConfigMap. Only StandBy needs them.
	Settings cluster.ForeignSettings `json:"settings,omitzero"`
}
