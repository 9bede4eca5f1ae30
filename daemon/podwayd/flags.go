package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"

	"github.com/podway/podway/daemon/internal/agent"
	"github.com/podway/podway/daemon/internal/flagvalue"
	"github.com/podway/podway/daemon/internal/model/cluster"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/internal/owned"
)

type options struct {
	agent.Config
	logLevel slog.Level
}

func (o *options) define(f *pflag.FlagSet) {
	f.SortFlags = false
	f.StringVar(&o.Kubeconfig, "kubeconfig", "", "kubeconfig `file` (default: the pod's own credentials)")
	f.StringVar(&o.APIServer, "api-server", "", "the API server's real `URL`, for when its ClusterIP is unreachable")
	f.StringVar(&o.ClusterFile, "cluster-file", "",
		"read Nodes and ServiceCIDRs from this watched YAML or JSON `file`, and use no API server")
	f.StringVar(&o.NodeName, "node-name", "",
		"this Node's `name` (default: NODE_NAME, else the host name in lower case)")
	f.StringVar(&o.Folders.CNIConf, "cni-conf-dir", owned.CNIConfDir, "`folder` for "+owned.Conflist)
	f.StringVar(&o.Folders.CNIBin, "cni-bin-dir", owned.CNIBinDir, "`folder` for the plugins")
	f.StringVar(&o.Folders.Data, "data-dir", owned.DataDir, "`folder` for leases and the node's state")
	f.StringVar((*string)(&o.Folders.Sysctls), "sysctl-dir", "/proc/sys/net",
		"`folder` where the host's /proc/sys/net can be written")
	f.Var(flagvalue.OneOf(&o.Mode, plan.ModeAuto, plan.ModeDirect, plan.ModeVXLAN), "mode", "how peers are reached")
	f.Var(flagvalue.CIDRs(&o.ServiceCIDRs), "service-cidr", "a service range, beside those discovered (repeatable)")
	f.Var(flagvalue.CIDRs(&o.ClusterCIDRs), "cluster-cidr",
		"a range that pod ranges are cut from; not needed for routing (repeatable)")
	f.IntVar(&o.MTU, "mtu", 0, "MTU of pods (default: the link's, less room for the tunnel)")
	f.Uint16Var(&o.VXLANPort, "vxlan-port", 4789, "UDP `port` of the tunnel, the same on all nodes")
	f.Var(flagvalue.OneOf(&o.Encryption, plan.EncryptionOff, plan.EncryptionPermissive, plan.EncryptionStrict),
		"encryption",
		"encrypt pod traffic between nodes")
	f.Uint16Var(&o.WireGuardPort, "wireguard-port", 51871, "UDP `port` of WireGuard, the same on all nodes")
	o.Features.Flags(f)
	f.StringVar(&o.HealthAddress, "health-address", "127.0.0.1:9762", "`address` for /healthz, /readyz and /metrics")
	f.StringVar(&o.MetricsAddress, "metrics-address", "", "a second `address` for /metrics")
	f.TextVar(&o.logLevel, "log-level", slog.LevelInfo, "`level`: debug, info, warn or error")
}

// config completes and checks the options.
func (o *options) config(flags *pflag.FlagSet) (agent.Config, error) {
	if err := flagvalue.FromEnvironment(flags); err != nil {
		return agent.Config{}, err
	}
	cfg := o.Config
	hostName, _ := os.Hostname()
	cfg.NodeName = strings.TrimSpace(cmp.Or(cfg.NodeName, os.Getenv("NODE_NAME"), strings.ToLower(hostName)))
	self, err := os.Executable()
	if err != nil {
		return cfg, fmt.Errorf("finding the folder of podwayd, where the plugins lie: %w", err)
	}
	cfg.Folders.Plugins = filepath.Dir(self)
	for name, dir := range map[string]*string{
		"cni-conf-dir": &cfg.Folders.CNIConf, "cni-bin-dir": &cfg.Folders.CNIBin, "data-dir": &cfg.Folders.Data,
	} {
		if *dir == "" {
			return cfg, fmt.Errorf("--%s is empty", name)
		}
		// The plugin reads the data folder from the conflist, in another working directory.
		*dir, err = filepath.Abs(*dir)
		if err != nil {
			return cfg, fmt.Errorf("--%s: %w", name, err)
		}
	}
	if err := check(cfg); err != nil {
		return cfg, err
	}
	return cfg, cfg.Features.Check(cfg.Config)
}

func check(cfg agent.Config) error {
	server, err := url.Parse(cfg.APIServer)
	switch {
	case cfg.ClusterFile != "" && cfg.Kubeconfig+cfg.APIServer != "":
		return errors.New("--cluster-file takes the place of the API server; leave out either it, or --kubeconfig " +
			"and --api-server")
	case cfg.APIServer != "" && (err != nil || server.Host == "" || server.Scheme != "https"):
		return fmt.Errorf("--api-server is %q, and must be a URL such as https://192.168.0.10:6443", cfg.APIServer)
	case cfg.MTU != 0 && (cfg.MTU < cluster.MinMTU || cfg.MTU > cluster.MaxMTU):
		return fmt.Errorf("--mtu is %d, and must be from %d to %d", cfg.MTU, cluster.MinMTU, cluster.MaxMTU)
	case cfg.VXLANPort == 0:
		return errors.New("--vxlan-port is 0, and must be from 1 to 65535")
	case cfg.WireGuardPort == 0:
		return errors.New("--wireguard-port is 0, and must be from 1 to 65535")
	}
	return nil
}
