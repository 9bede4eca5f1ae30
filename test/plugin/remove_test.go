package plugin

import (
	"os"
	"testing"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/podway/podway/internal/owned"
)

// everything is a runtimeConfig that uses every feature.
func everything(hostPort int) object {
	return object{
		"portMappings": []object{{"hostPort": hostPort, "containerPort": 7007}},
		"bandwidth":    object{"ingressRate": 100e6, "egressRate": 200e6},
	}
}

func TestDelSucceedsAndFreesEverything(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(*testing.T, *pod){
		"as usual":            func(*testing.T, *pod) {},
		"twice":               func(t *testing.T, p *pod) { must(t, p.call("DEL")) },
		"with no namespace":   func(_ *testing.T, p *pod) { p.env = []string{"CNI_NETNS="} },
		"namespace is gone":   func(_ *testing.T, p *pod) { p.die() },
		"path is a file":      func(_ *testing.T, p *pod) { p.env = []string{"CNI_NETNS=/dev/null"} },
		"path is the node's":  func(_ *testing.T, p *pod) { p.env = []string{"CNI_NETNS=" + p.node.Path} },
		"config is now wrong": func(_ *testing.T, p *pod) { p.node.ipam["ranges"], p.extra = "x", object{"mtu": "y"} },
		"store is lost":       func(t *testing.T, p *pod) { must(t, os.RemoveAll(p.node.dataDir)) },
		"record is damaged": func(_ *testing.T, p *pod) {
			sh(p.node.Host, "echo x > $(find %s -name '*.veth')", p.node.dataDir)
		},
		"after a reboot": func(t *testing.T, p *pod) {
			p.die()
			sh(p.node.Host, "nft flush ruleset")
			must(t, os.RemoveAll(owned.RunDir(p.node.dataDir)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t, range4, range6)
			n.dataDir += "/data" // which may be removed
			n.ipam["dataDir"] = n.dataDir
			p := n.newPod()
			p.extra["runtimeConfig"] = everything(8080)
			must(t, p.add())
			delete(p.extra, "runtimeConfig")
			prepare(t, p)
			must(t, p.call("DEL"))
			n.wantEmpty()
		})
	}
}

func TestDelOfAnUnknownContainerTouchesNoOther(t *testing.T) {
	t.Parallel()
	n := newNode(t, range4)
	must(t, n.newPod().call("DEL"))
	p := n.start()
	unknown := *p
	unknown.id = "unknown"
	must(t, unknown.call("DEL"))
	must(t, p.call("CHECK"))
}

func TestGCRemovesWhatIsNotListed(t *testing.T) {
	t.Parallel()
	n := newNode(t, range4, range6)
	kept, dropped := n.start(everything(8080)), n.start(everything(8081))
	_, err := n.run(n.command("GC", object{"cni.dev/valid-attachments": []object{{"id": kept.id}}}))
	wantError(t, err, types.ErrInvalidNetworkConfig, "cni.dev/valid-attachments[0]")
	must(t, dropped.call("CHECK"))

	must(t, n.gc(kept))
	must(t, kept.call("CHECK"))
	wantError(t, dropped.call("CHECK"), types.ErrUnknownContainer, dropped.id)
	wantEqual(t, sh(dropped.Host, "ip -o link | wc -l"), "1\n")
	must(t, kept.call("DEL"))
	n.wantEmpty()

	for _, list := range []object{nil, {"cni.dev/valid-attachments": nil}} {
		n.start()
		sh(n.Host, "rm -r %s/store", n.dataDir) // the kernel still knows the pod
		n.start()
		_, err := n.run(n.command("GC", list))
		must(t, err)
		n.wantEmpty()
	}
}

func TestEveryLeaseIsFreeAfterARebootWithNoDel(t *testing.T) {
	t.Parallel()
	before := newNode(t, five)
	var old *pod
	for range 5 {
		old = before.start(object{"portMappings": []object{{"hostPort": 8080, "containerPort": 1}}})
	}
	// Nothing is synced, so a power cut can leave empty files.
	sh(before.Host, "cd %s/store; : > format; : > networks/net/cursors; : > networks/net/10.244.1.3", before.dataDir)

	after := newNode(t, five)
	after.dataDir, after.ipam["dataDir"] = before.dataDir, before.dataDir
	must(t, after.status())
	same := after.newPod()
	same.id = old.id
	must(t, same.add())
	for range 4 {
		after.start()
	}
	wantError(t, after.newPod().add(), types.ErrTryAgainLater, five)
	must(t, after.gc())
	after.wantEmpty()
}

func TestFullRangeReclaimsFromAPodThatDiedWithNoDel(t *testing.T) {
	t.Parallel()
	n := newNode(t, single)
	dead := n.newPod()
	dead.extra["runtimeConfig"] = everything(8080)
	must(t, dead.add())
	dead.die()
	heir := n.start()
	must(t, dead.call("DEL")) // late, and must not free the address again
	wantError(t, n.newPod().add(), types.ErrTryAgainLater, single)
	must(t, heir.call("CHECK"))
	must(t, heir.call("DEL"))
	n.wantEmpty()
}
