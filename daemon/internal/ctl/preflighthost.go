package ctl

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/podway/podway/daemon/internal/ctl/diagnose/preflight/hostcheck"
	"github.com/podway/podway/internal/owned"
)

type hostOptions struct {
	hostcheck.Host
	wanted bool
	root   string
}

func hostFlags(cmd *cobra.Command) *hostOptions {
	o, f := &hostOptions{}, cmd.Flags()
	f.BoolVar(&o.wanted, "host", false, "check this machine, and no address plan")
	f.StringVar(&o.root, "host-root", "/", "`folder` that holds the machine's files, as /host does under kubectl debug")
	folderFlag(cmd, &o.CNIConfDir, "cni-conf-dir", owned.CNIConfDir, "with --host: where podwayd would put its config")
	folderFlag(cmd, &o.CNIBinDir, "cni-bin-dir", owned.CNIBinDir, "with --host: where podwayd would put the plugins")
	f.Uint16Var(&o.VXLANPort, "vxlan-port", 4789, "with --host: the tunnel's UDP `port`")
	f.Uint16Var(&o.WireGuardPort, "wireguard-port", 51871, "with --host: WireGuard's UDP `port`")
	f.Uint16Var(&o.HealthPort, "health-port", 9762, "with --host: the TCP `port` of podwayd's probes")
	for _, plan := range []string{"kubeconfig", "context", "cluster-file", "kubeadm-config", "cluster-cidr"} {
		cmd.MarkFlagsMutuallyExclusive("host", plan)
	}
	return o
}

func (o *hostOptions) check(cmd *cobra.Command, output *format) error {
	o.Root = os.DirFS(o.root)
	results := append(o.Check(), o.OtherNetworks(iptablesChains())...)
	return showAndJudge(cmd, output, results, showHost, hostcheck.Fails(results))
}

func showHost(p *page, results []hostcheck.Result) {
	tones := map[hostcheck.Verdict]tone{hostcheck.OK: good, hostcheck.Warning: warning, hostcheck.Problem: bad}
	for _, r := range results {
		p.cells(cell{plain, r.Check}, cell{tones[r.Verdict], string(r.Verdict)}, cell{plain, r.Found})
	}
	for _, r := range results {
		if r.Remedy != "" {
			p.item(tones[r.Verdict], r.Check, r.Remedy)
		}
	}
	if !hostcheck.Fails(results) {
		p.gap()
		p.line(good, "No problem found.")
	}
}
