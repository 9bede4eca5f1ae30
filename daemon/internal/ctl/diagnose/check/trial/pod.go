//go:build linux

package trial

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"runtime"
	"strings"

	"github.com/vishvananda/netns"

	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/netconf"
	"github.com/podway/podway/internal/nodestate"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/ipam"
)

// pod is attached as the plugin attaches any other. Its namespace has no file,
// so if this process is killed the veth goes too, and the lease is reclaimed.
type pod struct {
	ns    netns.NsHandle
	store *attachment.Store
	owner ipam.Owner
	addrs []netip.Addr
}

func addPod(dataDir, sysctlDir string, node status.Node, state nodestate.State) (*pod, error) {
	if node.Refusal != "" {
		return nil, errors.New(node.Refusal)
	}
	p := &pod{
		store: attachment.Open(dataDir),
		owner: ipam.Owner{
			Network: owned.Network, ContainerID: "podwayctl-check-" + strings.ToLower(rand.Text()), IfName: "eth0",
		},
	}
	p.store.SysctlDir = sysctlDir
	err := onOwnThread(func() (err error) {
		p.ns, err = netns.New()
		return err
	})
	if errors.Is(err, fs.ErrPermission) {
		return nil, errors.New("making a network namespace takes CAP_SYS_ADMIN")
	} else if err != nil {
		return nil, fmt.Errorf("making a network namespace: %w", err)
	}
	var open []netip.Prefix
	for _, r := range node.Ranges {
		if !r.Closed {
			open = append(open, r.Range)
		}
	}
	config := &netconf.Config{MTU: node.MTU, Pools: netconf.PoolsOf(open, state.Usable), Compact: true}
	record, _, err := p.store.Add(attachment.Request{
		Owner: p.owner, Netns: fmt.Sprintf("/proc/self/fd/%d", p.ns), Config: config,
		// it is in no Kubernetes namespace, so no policy selects it
		Gate: func(*attachment.Record) error { return nil },
	})
	if err != nil {
		_ = p.ns.Close()
		return nil, err
	}
	p.addrs = record.Addrs
	return p, nil
}

func (p *pod) remove() error { return errors.Join(p.store.Del(p.owner, ""), p.ns.Close()) }

// enter runs f in the pod. Sockets that it opens stay there.
func (p *pod) enter(f func() error) error {
	return onOwnThread(func() error {
		if err := netns.Set(p.ns); err != nil {
			return fmt.Errorf("entering the check's pod: %w", err)
		}
		return f()
	})
}

// onOwnThread runs f, which may change its thread's network namespace.
func onOwnThread(f func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread() // a thread that cannot return ends with this goroutine
		home, err := netns.Get()
		if err != nil {
			done <- err
			return
		}
		err = f()
		returnErr := netns.Set(home)
		if returnErr == nil {
			runtime.UnlockOSThread()
		}
		_ = home.Close()
		done <- err
	}()
	return <-done
}
