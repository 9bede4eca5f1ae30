// Package gate is how ADD waits for a new pod's NetworkPolicy rules: the plugin
// sends one line of JSON to the daemon's socket, and the daemon answers with one.
package gate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/podway/podway/internal/owned"
)

// Timeout is how long ADD waits for the daemon.
const Timeout = 10 * time.Second

const (
	protocolVersion = 1
	maxLine         = 64 << 10
	retryInterval   = 20 * time.Millisecond
)

// Request describes an attachment that is recorded and has its link, but no routes yet.
type Request struct {
	Network     string       `json:"network"`
	ContainerID string       `json:"containerID"`
	IfName      string       `json:"ifName"`
	HostLink    string       `json:"hostLink"`
	Addrs       []netip.Addr `json:"addresses"`
	// The pod's identity is from CNI_ARGS, and empty if the runtime gave none.
	PodNamespace string `json:"podNamespace,omitempty"`
	PodName      string `json:"podName,omitempty"`
	PodUID       string `json:"podUID,omitempty"`
}

type question struct {
	Version int `json:"version"`
	Request
}

type answer struct {
	Version int    `json:"version"`
	OK      bool   `json:"ok"`
	Error   string `json:"error,omitempty"`
}

// Ask returns nil once the daemon has the pod's rules in place. It keeps trying
// while the daemon is away, until ctx ends or Timeout has passed. Every error
// is a CNI error of code 11.
func Ask(ctx context.Context, dataDir string, req Request) error {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	for {
		ans, err := exchange(ctx, owned.GateSocket(dataDir), req)
		if err == nil && ans.OK {
			return nil
		}
		if err == nil {
			return types.NewError(types.ErrTryAgainLater,
				"podwayd could not apply the pod's NetworkPolicy rules: "+ans.Error, "")
		}
		select {
		case <-time.After(retryInterval):
		case <-ctx.Done():
			return types.NewError(types.ErrTryAgainLater, fmt.Sprintf(
				"a NetworkPolicy exists and podwayd did not confirm the pod's rules (%v): check that podwayd runs on "+
					"this node", err), "")
		}
	}
}

func exchange(ctx context.Context, socket string, req Request) (answer, error) {
	// Not a Dialer, which would link the resolver into the plugin.
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: socket})
	if err != nil {
		return answer{}, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	if err := json.NewEncoder(conn).Encode(question{protocolVersion, req}); err != nil {
		return answer{}, err
	}
	var ans answer
	err = json.NewDecoder(io.LimitReader(conn, maxLine)).Decode(&ans)
	if errors.Is(err, io.EOF) {
		err = errors.New("it closed the connection")
	}
	return ans, err
}
