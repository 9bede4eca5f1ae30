package flannel

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

const k3sConflist = `{"name": "cbr0", "cniVersion": "1.0.0", "plugins": [
	{"type": "flannel", "delegate": {"hairpinMode": true, "forceAddress": true, "isDefaultGateway": true}},
	{"type": "portmap", "capabilities": {"portMappings": true}},
	{"type": "bandwidth", "capabilities": {"bandwidth": true}}]}`

// Podway's programs see flannel's files at their usual places, and the conflist in k3s's folder.
func k3sPaths(w *world) {
	w.config.Networks = w.config.Networks[:1]
	n := w.flannelNodes(w.Near)[0]
	n.flannelPod(lab.HostPort(8080))
	n.flannelPod(limited)
	w.openEveryKind(n)
	dir := w.t.TempDir()
	conflist := filepath.Join(dir, "net.d", "10-flannel.conflist")
	w.write(conflist, k3sConflist)
	lab.Must(w.t, "removing the stand-in's config", os.Remove(n.conflist()))
	onK3s := func(program string) string {
		w.write(filepath.Join(dir, program), fmt.Sprintf(`#!/bin/sh
			exec unshare --mount sh -ec 'k3s=/var/lib/rancher/k3s/agent/etc/cni/net.d
				mount -t tmpfs tmpfs /var/lib; mkdir -p $k3s /var/lib/cni /run/flannel
				mount --bind %s $k3s; mount --bind %s /var/lib/cni; mount --bind %s /run/flannel
				exec %s "$@"' - "$@"`, filepath.Dir(conflist), n.flanneld.StateDir, n.flanneld.RunDir,
			testkit.Bin(program)))
		return filepath.Join(dir, program)
	}

	n.stopFlannel()
	kubeconfig := w.API.DaemonKubeconfig(n.Name)
	n.StartDaemon(onK3s("podwayd"), "--take-over=flannel", "--kubeconfig", kubeconfig)
	n.WaitReady()
	w.traffic.Check("the move")
	for _, pod := range n.pods {
		lab.Must(w.t, "CHECK of "+pod.Name, pod.Check())
	}
	wantLimits(w, n)
	w.wantPort(n, 8080, true)
	if _, err := os.Stat(conflist); err == nil {
		w.t.Error("k3s's config is still in place")
	}

	_ = n.Daemon.Stop(syscall.SIGTERM)
	n.Run(onK3s("podwayctl"), "uninstall", "--return-to=flannel", "--kubeconfig", kubeconfig,
		"--cni-conf-dir", n.ConfDir, "--cni-bin-dir", n.BinDir, "--data-dir", n.DataDir)
	w.traffic.Check("the return")
	if restored, _ := os.ReadFile(conflist); string(restored) != k3sConflist {
		w.t.Errorf("k3s's config came back as %q", restored)
	}
}
