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
	"github.com/podway/podway/daemon/internal/feature/install"
	"github.com/podway/podway/daemon/internal/model/plan"
	"github.com/podway/podway/internal/owned"
)

type encryption string

const (
	encryptionOff       encryption = "off"
	encryptionWireGuard encryption = "wireguard"
	maxMTU                         = 65535
)

type options struct {
	agent.Config
	encryption encryption
	logLevel   slog.Level
}

func (o *options) define(f *pflag.FlagSet) {
	f.SortFlags = false
	f.StringVar(&o.Kubeconfig, "kubeconfig", "", "kubeconfig `file` (default: the pod's own credentials)")
	f.StringVar(&o.APIServer, "api-server", "", "the API server's real `URL`, for when its ClusterIP is unreachable")
	f.StringVar(&o.ClusterFile, "cluster-file", "",
		"read Nodes and ServiceCIDRs from this watched YAML or JSON `file`, and use no API server")
	f.StringVar(&o.NodeName, "node-name", "",
		"this Node's `name` (default: NODE_NAME, else the host name in lower case)")
	f.StringVar(&o.CNIConfDir, "cni-conf-dir", owned.CNIConfDir, "`folder` for "+owned.Conflist)
	f.StringVar(&o.CNIBinDir, "cni-bin-dir", owned.CNIBinDir, "`folder` for the plugins")
	f.StringVar(&o.DataDir, "data-dir", owned.DataDir, "`folder` for leases and the node's state")
	f.StringVar(&o.SysctlDir, "sysctl-dir", "/proc/sys/net", "`folder` where the host's /proc/sys/net can be written")
	f.Var(oneOf(&o.CNIVersion, install.DefaultCNIVersion, "1.1.0", "0.4.0", "0.3.1"), "cni-version",
		"cniVersion of the conflist")
	f.Var(oneOf(&o.Mode, plan.ModeAuto, plan.ModeDirect, plan.ModeVXLAN), "mode", "how peers are reached")
	f.Var(cidrs{&o.ServiceCIDRs}, "service-cidr", "a service range, beside those discovered (repeatable)")
	f.Var(cidrs{&o.ClusterCIDRs}, "cluster-cidr",
		"a range that pod ranges are cut from; not needed for routing (repeatable)")
	f.StringVar(&o.Iface, "iface", "", "the `link` that joins the nodes (default: the one with the InternalIP)")
	f.IntVar(&o.MTU, "mtu", 0, "MTU of pods (default: the link's, less room for the tunnel)")
	f.Uint16Var(&o.VXLANPort, "vxlan-port", 4789, "UDP `port` of the tunnel, the same on all nodes")
	f.Var(oneOf(&o.encryption, encryptionOff, encryptionWireGuard), "encryption", "encrypt pod traffic between nodes")
	f.Uint16Var(&o.WireGuardPort, "wireguard-port", 51871, "UDP `port` of WireGuard, the same on all nodes")
	f.BoolVar(&o.Masquerade.Enabled, "masquerade", true, "give pod traffic that leaves the cluster the node's address")
	f.Var(cidrs{&o.Masquerade.Except}, "no-masquerade-cidr",
		"a range outside the cluster that sees pod addresses (repeatable)")
	f.BoolVar(&o.Masquerade.RandomPorts, "masquerade-random-ports", true, "choose masqueraded source ports at random")
	f.BoolVar(&o.NetworkPolicy, "network-policy", true, "enforce NetworkPolicy")
	f.BoolVar(&o.FastPath, "fast-path", true, "shorten established flows with eBPF, where the kernel can")
	f.StringVar(&o.HealthAddress, "health-address", "127.0.0.1:9762", "`address` for /healthz, /readyz and /metrics")
	f.StringVar(&o.MetricsAddress, "metrics-address", "", "a second `address` for /metrics")
	f.TextVar(&o.logLevel, "log-level", slog.LevelInfo, "`level`: debug, info, warn or error")
}

// fromEnvironment sets each flag that the command line left alone.
func fromEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(f *pflag.Flag) {
		name := owned.Variable(f.Name)
		value := strings.TrimSpace(os.Getenv(name))
		if f.Changed || value == "" || err != nil || f.Name == "help" || f.Name == "version" {
			return
		}
		if setErr := f.Value.Set(value); setErr != nil {
			err = fmt.Errorf("invalid value %q for %s: %w", value, name, setErr)
		}
	})
	return err
}

// config completes and checks the options.
func (o *options) config(flags *pflag.FlagSet) (agent.Config, error) {
	if err := fromEnvironment(flags); err != nil {
		return agent.Config{}, err
	}
	cfg := o.Config
	cfg.Encrypt = o.encryption == encryptionWireGuard
	hostName, _ := os.Hostname()
	cfg.NodeName = strings.TrimSpace(cmp.Or(cfg.NodeName, os.Getenv("NODE_NAME"), strings.ToLower(hostName)))
	self, err := os.Executable()
	if err != nil {
		return cfg, fmt.Errorf("finding the folder of podwayd, where the plugins lie: %w", err)
	}
	cfg.PluginDir = filepath.Dir(self)
	for name, dir := range map[string]*string{
		"cni-conf-dir": &cfg.CNIConfDir, "cni-bin-dir": &cfg.CNIBinDir, "data-dir": &cfg.DataDir,
	} {
		if *dir == "" {
			return cfg, fmt.Errorf("--%s is empty", name)
		}
		// The plugin reads the data folder from the conflist, in another working directory.
		if *dir, err = filepath.Abs(*dir); err != nil {
			return cfg, fmt.Errorf("--%s: %w", name, err)
		}
	}
	return cfg, check(cfg)
}

func check(cfg agent.Config) error {
	server, err := url.Parse(cfg.APIServer)
	switch {
	case cfg.ClusterFile != "" && cfg.Kubeconfig+cfg.APIServer != "":
		return errors.New("--cluster-file takes the place of the API server; leave out either it, or --kubeconfig " +
			"and --api-server")
	case cfg.APIServer != "" && (err != nil || server.Host == "" || server.Scheme != "https"):
		return fmt.Errorf("--api-server is %q, and must be a URL such as https://192.168.0.10:6443", cfg.APIServer)
	case cfg.MTU != 0 && (cfg.MTU < plan.MinMTU || cfg.MTU > maxMTU):
		return fmt.Errorf("--mtu is %d, and must be from %d to %d", cfg.MTU, plan.MinMTU, maxMTU)
	case cfg.VXLANPort == 0:
		return errors.New("--vxlan-port is 0, and must be from 1 to 65535")
	case cfg.WireGuardPort == 0:
		return errors.New("--wireguard-port is 0, and must be from 1 to 65535")
	}
	return nil
}
