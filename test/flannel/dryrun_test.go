package flannel

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/podway/podway/test/internal/flannellab"
	"github.com/podway/podway/test/testkit"
)

func dryRun(w *world) {
	nodes := w.flannelNodes(w.Near, w.Far)
	vault, client := nodes[0].flannelPod(nil), nodes[1].flannelPod(nil)
	w.isolate(vault)
	w.register(client, "", "[]")
	w.traffic.Open(client.Host, echo(vault.Addrs[0]))

	onNode := filepath.Join(w.t.TempDir(), "on-node")
	w.write(onNode, fmt.Sprintf("#!/bin/sh\nexec nsenter --net=/run/netns/$1 %s $2 --cni-conf-dir=%s/$1\n",
		testkit.Bin("podwayctl"), filepath.Dir(onNode)))
	for _, n := range nodes {
		_ = os.Symlink(n.ConfDir, filepath.Join(filepath.Dir(onNode), n.Name))
	}
	want := func(fails bool, words ...string) {
		w.t.Helper()
		out, err := w.Router.Try(testkit.Bin("podwayctl"), "migrate", "--dry-run", "--exec", onNode+" {node}",
			"--kubeconfig", w.API.Kubeconfig(testkit.AdminToken))
		if (err != nil) != fails || !testkit.ContainsAll(strings.Join(strings.Fields(out), " "), words...) {
			w.t.Errorf("the dry run should say %q, and fail: %t; it said\n%s", words, fails, out)
		}
	}
	snapshot := func() string {
		n := nodes[0]
		return n.object().ResourceVersion + n.Sh("ip route; nft list tables; ls "+n.leaseDir())
	}
	before := snapshot()
	want(false, "vxlan", "takeOver=flannel", "NetworkPolicy default/forgotten", "Isolates default/"+vault.Name,
		fmt.Sprintf("Would refuse TCP from %s (default/%s) to %s", client.Addrs[0], client.Name, echo(vault.Addrs[0])),
		"flannel ignores these policies", "No obstacle")
	if after := snapshot(); after != before {
		w.t.Errorf("the dry run changed\n%s\nto\n%s", before, after)
	}

	nodes[1].Run("nft", "table inet wall { chain in { type filter hook input priority 0; udp dport 4789 drop; }; }")
	nodes[1].Run("ip", "link", "set", "eth0", "mtu", "1400")
	w.write(filepath.Join(nodes[0].ConfDir, "05-canal.conflist"), `{"name": "k8s", "plugins": [{"type": "calico"}]}`)
	w.API.Patch(nodes[1].path(), `{"metadata": {"annotations": {"`+flannellab.Prefix+`backend-type": "ipsec"}}}`)
	want(true, fmt.Sprintf("blocked from %s to %s", nodes[0].Name, nodes[1].Name), "MTUs from 1400 to 1500", `"calico"`,
		`"ipsec"`)
}
