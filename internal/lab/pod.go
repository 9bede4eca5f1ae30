package lab

import (
	"context"
	"crypto/rand"
	"net/netip"
	"path/filepath"
	"strings"
	"time"

	"github.com/containernetworking/cni/libcni"
	types100 "github.com/containernetworking/cni/pkg/types/100"
	"go4.org/netipx"
)

// Pod is a namespace on a node. It answers on EchoPort.
type Pod struct {
	*Host
	Node *Node
	// Addrs are set by Add.
	Addrs []netip.Addr
	// Runtime is what a container runtime passes to the plugin. Change it before Add.
	Runtime *libcni.RuntimeConf
	// Took is how long libcni needed for the last Add or Del.
	Took time.Duration
	// Stop closes the pod's echo server.
	Stop func()
}

// NewPod returns a pod that has no network yet. The name may start with a
// Kubernetes namespace and a slash; else that is "default".
func (n *Node) NewPod(name string) *Pod {
	n.t.Helper()
	namespace := "default"
	if before, after, ok := strings.Cut(name, "/"); ok {
		namespace, name = before, after
	}
	p := &Pod{Host: NewHost(n.t, name), Node: n}
	p.Runtime = &libcni.RuntimeConf{
		ContainerID: strings.ToLower(rand.Text()), NetNS: p.Path, IfName: "eth0",
		Args: [][2]string{{"IgnoreUnknown", "1"}, {"K8S_POD_NAMESPACE", namespace}, {"K8S_POD_NAME", name}},
	}
	p.Stop = p.Serve(EchoPort)
	return p
}

// AddPod returns a pod that has its network.
func (n *Node) AddPod(name string) *Pod {
	n.t.Helper()
	p := n.NewPod(name)
	Must(n.t, "adding pod "+name, p.Add())
	return p
}

// CNI runs f inside the node, with libcni and the node's conflist.
func (n *Node) CNI(f func(context.Context, *libcni.CNIConfig, *libcni.NetworkConfigList) error) error {
	list, err := libcni.ConfListFromFile(n.Conflist())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	cni := libcni.NewCNIConfigWithCacheDir([]string{n.BinDir}, filepath.Join(filepath.Dir(n.ConfDir), "cache"), nil)
	return n.Do(func() error { return f(ctx, cni, list) })
}

// Add calls ADD.
func (p *Pod) Add() error {
	return p.Node.CNI(func(ctx context.Context, cni *libcni.CNIConfig, list *libcni.NetworkConfigList) error {
		start := time.Now()
		answer, err := cni.AddNetworkList(ctx, list, p.Runtime)
		p.Took = time.Since(start)
		if err != nil {
			return err
		}
		result, err := types100.GetResult(answer)
		if err != nil {
			return err
		}
		p.Addrs = nil
		for _, ip := range result.IPs {
			addr, _ := netipx.FromStdIP(ip.Address.IP)
			p.Addrs = append(p.Addrs, addr)
		}
		return nil
	})
}

// Check calls CHECK.
func (p *Pod) Check() error {
	return p.Node.CNI(func(ctx context.Context, cni *libcni.CNIConfig, list *libcni.NetworkConfigList) error {
		return cni.CheckNetworkList(ctx, list, p.Runtime)
	})
}

// Del calls DEL.
func (p *Pod) Del() error {
	return p.Node.CNI(func(ctx context.Context, cni *libcni.CNIConfig, list *libcni.NetworkConfigList) error {
		start := time.Now()
		err := cni.DelNetworkList(ctx, list, p.Runtime)
		p.Took = time.Since(start)
		return err
	})
}

// HostPort returns the capability arguments that lead a TCP port of the node to a pod's EchoPort.
func HostPort(port uint16) map[string]any {
	return map[string]any{
		"portMappings": []map[string]any{{"hostPort": port, "containerPort": EchoPort, "protocol": "tcp"}},
	}
}
