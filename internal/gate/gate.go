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
	return ask(ctx, owned.GateSocket(dataDir), req, "a NetworkPolicy exists", "the pod's NetworkPolicy rules")
}

// AskIsolation is like Ask, for a new sandbox of a pod that "podwayctl isolate" has cut off.
func AskIsolation(ctx context.Context, dataDir string, req Request) error {
	return ask(ctx, owned.IsolateSocket(dataDir), req, "the pod is isolated", "the pod's isolation")
}

// AskEgress is like Ask, for a node on which pods may have an egress address.
func AskEgress(ctx context.Context, dataDir string, req Request) error {
	return ask(ctx, owned.EgressSocket(dataDir), req, "egress addresses are on", "the pod's way out of the cluster")
}

// ask takes, for its errors, the reason why ADD waits and the rules that it waits for.
func ask(ctx context.Context, socket string, req Request, reason, rules string) error {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	for {
		ans, err := exchange(ctx, socket, req)
		if err == nil && ans.OK {
			return nil
		}
		if err == nil {
			return types.NewError(types.ErrTryAgainLater, "podwayd could not apply "+rules+": "+ans.Error, "")
		}
		select {
		case <-time.After(retryInterval):
		case <-ctx.Done():
			return types.NewError(types.ErrTryAgainLater, fmt.Sprintf(
				"%s and podwayd did not confirm the pod's rules (%v): check that podwayd runs on this node",
				reason, err), "")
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
