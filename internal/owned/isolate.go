package owned

import "path/filepath"

// IsolateTable drops the packets of the pods that "podwayctl isolate" has cut off. It exists only while there is one.
const IsolateTable = "podway-isolate"

// The eBPF programs on the veth of such a pod. They hold when IsolateTable is flushed.
const (
	IsolateFromProgram = "podway_iso_from"
	IsolateToProgram   = "podway_iso_to"
)

// IsolateSocket is where ADD waits until the new sandbox of an isolated pod is cut off too.
func IsolateSocket(dataDir string) string { return filepath.Join(RunDir(dataDir), "isolate.sock") }

// DisconnectTable refuses the packets of the connections that "podwayctl disconnect" has ended. It
// exists only while conntrack remembers one.
const DisconnectTable = "podway-disconnect"

// ConnMarkEnded is the whole connection mark of such a connection. It also keeps the connection off the fast path.
const ConnMarkEnded = 0x00112e0d
