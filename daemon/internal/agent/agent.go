// Package agent is the daemon's loop. Data flows one way: the cluster and the
// machine are read, a plan is made, and its difference from the kernel is
// written. Events only say which of that is due.
package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/podway/podway/daemon/internal/feature/enforce"
	"github.com/podway/podway/daemon/internal/feature/install"
	"github.com/podway/podway/daemon/internal/feature/routing/firewall"
	"github.com/podway/podway/daemon/internal/feature/routing/route"
	"github.com/podway/podway/daemon/internal/feature/wireguard"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/daemon/internal/report/problem"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/daemon/internal/source/host"
	"github.com/podway/podway/daemon/internal/source/kube"
	"github.com/podway/podway/daemon/internal/source/probe"
	"github.com/podway/podway/daemon/internal/wake"
	"github.com/podway/podway/internal/attachment"
	"github.com/podway/podway/internal/version"
)

// Config is the daemon's settings, already checked.
type Config struct {
	plan.Settings
	NodeName string
	// ClusterFile, if set, takes the place of the API server.
	ClusterFile, Kubeconfig, APIServer string
	// PluginDir holds the binaries to install.
	PluginDir, CNIConfDir, CNIBinDir, DataDir, SysctlDir string
	CNIVersion                                           string
	Iface                                                string
	Masquerade                                           firewall.Masquerade
	WireGuardPort                                        uint16
	NetworkPolicy, FastPath                              bool
	HealthAddress, MetricsAddress                        string
}

type agent struct {
	cfg      Config
	queue    *queue
	feed     *cluster.Feed
	problems *problem.List
	// problemsChanged wakes the writer of Events.
	problemsChanged wake.Signal
	// client and publisher are nil with a cluster file.
	client    *kube.Client
	publisher *kube.Publisher
	enforcer  *enforce.Enforcer
	prober    *probe.Prober
	verdicts  verdicts
	state     *stateFile
	store     *attachment.Store
	fight     fight

	// started drops what only the start needed.
	started sync.Once
	ready   atomic.Bool
	// elder says that this node reports its peers' problems as Events.
	elder atomic.Bool
	// passBegan is in Unix seconds, and 0 between passes.
	passBegan atomic.Int64

	// mu is held during a pass, and guards all that follows.
	mu        sync.Mutex
	kernel    *route.Kernel
	devices   route.Devices
	firewall  firewall.Firewall
	wireguard *wireguard.Device // nil without encryption
	fastPath  fastPath
	plugins   install.Plugins

	in     plan.Input
	local  *plan.Local // nil until the first plan
	peers  map[string]*plan.Peer
	covers plan.Covers
	links  route.Links
	// onLink counts the peers that are neighbours on the underlay.
	onLink      int
	reversePath host.ReversePath
	// inherited has the ranges that an earlier daemon routed, true if directly. It is nil after the first plan.
	inherited map[netip.Prefix]bool
	// synced is when the kernel first matched a plan.
	synced time.Time
	// retry and routeRetry are the pauses after a failure; 0 while all is well.
	retry, routeRetry time.Duration
	policyActive      bool
	policyNodes       policyNodes
	hostFirewall      hostFirewall
	counters          status.Counters
}

// Run does the daemon's job until ctx ends, and leaves the network running.
func Run(parent context.Context, cfg Config) error {
	ctx, stop := context.WithCancelCause(parent)
	defer stop(nil)
	a := &agent{
		cfg: cfg, queue: newQueue(), problemsChanged: wake.New(), firewall: firewall.New(),
		store: attachment.Open(cfg.DataDir), plugins: install.Plugins{From: cfg.PluginDir, To: cfg.CNIBinDir},
	}
	a.store.SysctlDir = cfg.SysctlDir
	a.problems = problem.NewList(a.logProblems)
	a.feed = cluster.NewFeed(func() { a.queue.add(clusterChanged, 0) })
	a.prober = probe.New(func(r netip.Prefix) {
		a.verdicts.add(r)
		a.queue.add(clusterChanged, 0)
	})
	a.in = plan.Input{Settings: cfg.Settings, InUse: a.inUse, Routed: a.routed, Proven: a.proven}
	// The source comes first, so that bad input changes nothing.
	if err := a.openSource(ctx); err != nil {
		return err
	}
	unlock, err := lockNode(cfg.DataDir)
	if err != nil {
		return err
	}
	defer unlock()
	if err := a.open(); err != nil {
		return err
	}
	defer a.close()
	a.startPolicy(ctx, stop)
	a.startHostFirewall(ctx)
	if err := errors.Join(a.startFastPath(ctx), a.watch(ctx), a.serve(ctx)); err != nil {
		return err
	}
	go a.prober.Run(ctx)
	slog.Info("started", "version", version.String(), "node", cfg.NodeName, "mode", cfg.Mode, "encryption", cfg.Encrypt)
	a.loop(ctx)
	if parent.Err() == nil {
		return context.Cause(ctx)
	}
	slog.Info("stopped; the network stays as it is")
	return nil
}

func (a *agent) open() (err error) {
	if a.state, err = openStateFile(a.cfg.DataDir); err != nil {
		return err
	}
	a.devices.Sysctls = host.OpenSysctls(a.cfg.SysctlDir, a.cfg.DataDir)
	if a.devices.Netlink, err = netlink.NewHandle(unix.NETLINK_ROUTE); err != nil {
		return fmt.Errorf("opening netlink: %w", err)
	}
	if err := a.devices.Netlink.SetSocketTimeout(30 * time.Second); err != nil {
		return err
	}
	if a.kernel, err = route.Open(); err != nil {
		return err
	}
	if a.cfg.Encrypt {
		a.wireguard, err = wireguard.Open(a.devices, a.cfg.DataDir, a.cfg.WireGuardPort)
	}
	return err
}

func (a *agent) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.kernel.Close()
	a.firewall.Close()
	a.devices.Netlink.Close()
}
