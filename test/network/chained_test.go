package network

import (
	"encoding/json"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/podway/podway/internal/lab"
)

// olderPlugin refuses every version but 1.0.0, as one built before CNI 1.1.0 does.
const olderPlugin = `#!/bin/sh
case $(cat) in
*'"cniVersion":"1.1.0"'*) echo '{"code": 1, "msg": "incompatible CNI versions"}'; exit 1 ;;
esac
echo '{"cniVersion": "1.0.0"}'
`

func TestChainedPluginThatKnowsOnlyCNI100Works(t *testing.T) {
	t.Parallel()
	c, n := oneNode(t)
	c.Start()
	write(t, filepath.Join(n.BinDir, "older"), []byte(olderPlugin))
	for _, flags := range [][]string{nil, {"--cni-version=1.0.0"}} {
		lab.Must(t, "stopping", n.Daemon.Stop(syscall.SIGTERM))
		list := readConflist(t, n)
		list.CNIVersions = []string{"1.0.0", "1.1.0"} // as an earlier release left it
		list.Plugins = append(list.Plugins[:1], json.RawMessage(`{"type": "older"}`))
		edited, _ := json.Marshal(list)
		write(t, n.Conflist(), edited)
		restart(c, n, flags...)
		if got := readConflist(t, n).Plugins; len(got) != 2 {
			t.Fatalf("the plugins are %s", got)
		}
		lab.Must(t, "deleting the pod", n.AddPod("pod").Del())
	}
}
