package plugin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/podway/podway/internal/calllog"
	"github.com/podway/podway/internal/gate"
	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/nodestate"
	"github.com/podway/podway/internal/owned"
)

// manage does the daemon's part.
func (n *node) manage(state nodestate.State) {
	n.t.Helper()
	n.config["name"] = owned.Network
	_, err := nodestate.Write(n.dataDir, state)
	must(n.t, err)
}

func (n *node) serveGate(handle gate.Handler) {
	ctx, cancel := context.WithCancel(context.Background())
	var server sync.WaitGroup
	server.Go(func() {
		if err := gate.Serve(ctx, n.dataDir, handle); err != nil {
			n.t.Error(err)
		}
	})
	n.t.Cleanup(func() { cancel(); server.Wait() })
}

func TestNodeStateOverridesAStaleConflist(t *testing.T) {
	t.Parallel()
	n := newNode(t, "10.9.0.0/24")
	n.config["mtu"], n.config["serviceCIDRs"] = 9000, []string{"10.0.0.0/8"}
	n.manage(nodestate.State{
		Ranges: lab.Prefixes(range4), MTU: 1450, ServiceCIDRs: lab.Prefixes("10.96.0.0/12"),
		ClusterCIDRs: lab.Prefixes("10.244.0.0/16"),
	})
	wantText(t, sh(n.start().Host, "ip addr; ip route"), "10.244.1.2/32", "mtu 1450", "10.96.0.0/12 via",
		"10.244.0.0/16 via")

	n.config["name"], n.config["serviceCIDRs"] = "another", nil
	wantEqual(t, n.start().addrs, "[10.9.0.2]")
}

func TestManagedNodeStaysReadyWhenAddIsRefused(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.manage(nodestate.State{Ranges: lab.Prefixes(single)})
	p := n.start()
	wantError(t, n.newPod().add(), types.ErrTryAgainLater, single)
	must(t, n.status())

	n.manage(nodestate.State{Ranges: lab.Prefixes(single), Refusal: "100% the daemon's words"})
	wantError(t, n.newPod().add(), types.ErrInvalidNetworkConfig, "100% the daemon's words")
	must(t, errors.Join(n.status(), p.call("CHECK")))

	must(t, os.WriteFile(nodestate.Path(n.dataDir), []byte("{"), 0o644))
	wantError(t, n.newPod().add(), types.ErrTryAgainLater, "node.json")
	must(t, p.call("DEL"))
	n.wantEmpty()
}

func TestPodHasNoRouteUntilTheDaemonAnswers(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.manage(nodestate.State{Ranges: lab.Prefixes(range4, range6), WaitForPolicy: true})
	p := n.newPod()
	p.env = []string{"CNI_ARGS=K8S_POD_NAMESPACE=shop;K8S_POD_NAME=web-0;K8S_POD_UID=0a-1b"}
	added := make(chan error, 1)
	go func() { added <- p.add() }()
	lab.Eventually(t, "ADD has made its record", func() error {
		if len(n.records()) == 0 {
			return errors.New("there is none")
		}
		return nil
	})

	asked, answer := make(chan gate.Request), make(chan error, 1)
	n.serveGate(func(_ context.Context, req gate.Request) error { // later than the plugin, as after a reboot
		asked <- req
		return <-answer
	})
	defer close(answer)
	var req gate.Request
	select {
	case req = <-asked:
	case err := <-added:
		t.Fatalf("ADD ended without asking: %v", err)
	}
	r := n.records()[0]
	wantEqual(t, fmt.Sprintln(r.Adding, req.HostLink == r.HostLink, req.Addrs, req.PodNamespace, req.PodName,
		req.PodUID),
		"true true [10.244.1.2 fd00:10:244:1::2] shop web-0 0a-1b\n")
	n.repair()
	must(t, n.gc())
	const routes = "ip route show proto 112; ip -6 route show proto 112"
	wantEqual(t, sh(n.Host, routes)+sh(p.Host, routes), "")

	answer <- nil
	must(t, <-added)
	wantEqual(t, n.records()[0].Adding, "false")
	wantReach(t, p.Host, n.addrs)
}

func TestDaemonsErrorFailsAddAndIsLogged(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.manage(nodestate.State{Ranges: lab.Prefixes(range4), WaitForPolicy: true})
	n.serveGate(func(context.Context, gate.Request) error { return errors.New("no such pod") })
	p := n.newPod()
	p.env = []string{"CNI_ARGS=K8S_POD_NAMESPACE=shop;K8S_POD_NAME=web-0"}
	wantError(t, p.add(), types.ErrTryAgainLater, "no such pod")
	n.wantEmpty()

	must(t, errors.Join(n.status(), p.call("DEL")))
	calls, err := calllog.Read(n.dataDir)
	must(t, err)
	wantEqual(t, len(calls), "2")
	wantEqual(t, fmt.Sprintln(calls[0].Verb, calls[0].Pod, calls[0].Code, calls[0].Duration > 0, calls[1].Verb,
		calls[1].Code), "ADD shop/web-0 11 true DEL 0\n")
}
