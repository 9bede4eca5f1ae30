package owned

import (
	"fmt"
	"hash/fnv"
	"path/filepath"
)

// Default folders.
const (
	DataDir    = "/var/lib/podway"
	CNIConfDir = "/etc/cni/net.d"
	CNIBinDir  = "/opt/cni/bin"
	runDir     = "/run/podway"
)

// The network that the daemon configures, and the file it writes for it.
const (
	Network  = "podway"
	Conflist = "10-podway.conflist"
)

// Names on the Node object.
const (
	// NodeAnnotation holds a daemon's announcement.
	NodeAnnotation = "podway.github.io/node"
	// EndpointAnnotation is set by an operator: the address that peers send tunnel packets to.
	EndpointAnnotation = "podway.github.io/endpoint"
)

// RunDir returns the folder for the sockets and locks that belong to a data
// folder. Any data folder but the default gets a subfolder, so that several
// nodes can share one machine.
func RunDir(dataDir string) string {
	dataDir = filepath.Clean(dataDir)
	if dataDir == DataDir {
		return runDir
	}
	h := fnv.New64a()
	h.Write([]byte(dataDir))
	return filepath.Join(runDir, fmt.Sprintf("%016x", h.Sum64()))
}

// StatusSocket is where the daemon answers podwayctl, in HTTP.
func StatusSocket(dataDir string) string { return filepath.Join(RunDir(dataDir), "podwayd.sock") }

// GateSocket is where ADD waits for a pod's policy rules.
func GateSocket(dataDir string) string { return filepath.Join(RunDir(dataDir), "gate.sock") }
