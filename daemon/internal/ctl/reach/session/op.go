// Package session is how podwayctl works on a node: it starts "podwayctl
// session" there, and exchanges lines of JSON with it on standard input and
// output. So it needs no port, and no right beyond running that program.
package session

import (
	"encoding/json"
	"net/netip"

	"github.com/podway/podway/daemon/internal/ctl/diagnose/check/trial"
	"github.com/podway/podway/daemon/internal/report/status"
)

// Command is the subcommand that serves a session.
const Command = "session"

// Node is the folders of the node that a session works on.
type Node struct{ DataDir, SysctlDir, CNIConfDir string }

// Op is something that a node can be asked. Its name and keys must stay, since
// the two ends may be of different releases.
type Op[In, Out any] string

// None is the input of an Op that takes none.
type None struct{}

// The operations.
const (
	Status Op[None, status.Node] = "status"
	// Peers takes the names of some, or none for all.
	Peers     Op[[]string, []status.Peer] = "peers"
	Services  Op[None, []status.Service]  = "services"
	Leases    Op[None, []status.Lease]    = "leases"
	RotateKey Op[None, status.Encryption] = "rotate-key"
	Report    Op[None, []byte]            = "report"
	Lookup    Op[netip.Addr, Route]       = "route"
	// Drops takes the Time of the last drop that is known already, in Unix nanoseconds, or 0.
	Drops Op[int64, []status.Drop] = "drops"
	// Knows answers whether the node knows of a pod, or with no name of a namespace.
	Knows Op[status.Ref, bool] = "knows"
	// OpenTrial takes a TCP port. The trial ends with the session.
	OpenTrial Op[uint16, trial.Site]            = "open-trial"
	Send      Op[[]trial.Probe, []trial.Result] = "send"
)

type request struct {
	Op    string          `json:"op"`
	Input json.RawMessage `json:"input"`
}

type response struct {
	Output json.RawMessage `json:"output,omitempty"`
	Error  string          `json:"error,omitempty"`
}
