package enforce

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/podway/podway/daemon/internal/reconcile"
	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/nodestate"
)

func TestADDReadsConntrackOnlyForAnAddressThatMayHaveFlows(t *testing.T) {
	t.Parallel()
	node := lab.NewHost(t, "node")
	e := &localFlows{dataDir: t.TempDir()}
	e.runner = reconcile.NewGroup(nil).Add(reconcile.Spec{}, e)
	_, err := nodestate.Write(e.dataDir, nodestate.State{Ranges: lab.Prefixes("10.244.1.0/24")})
	lab.Must(t, "writing the state", err)
	const running, leaving, foreign, fresh = "10.244.1.2", "10.244.1.3", "10.244.1.4", "10.244.1.5"
	addr := netip.MustParseAddr
	addFlow := func(from string) {
		node.Sh("conntrack -I -p udp -s " + from + " -d 10.9.9.9 --sport 1 --dport 2 -t 600")
	}
	// step runs the part or an ADD, and then wants flows for exactly these addresses.
	step := func(what string, action func() error, want ...string) {
		t.Helper()
		lab.Must(t, what, node.Do(action))
		flows := node.Sh("conntrack -L")
		for _, a := range want {
			if !strings.Contains(flows, "src="+a) || strings.Count(flows, "dst=10.9.9.9") != len(want) {
				t.Fatalf("after %s want flows for %s, got\n%s", what, want, flows)
			}
		}
	}
	sync := func() error {
		_, err := e.Sync(t.Context(), false)
		return err
	}
	add := func(a string, wantRead bool) func() error {
		return func() error {
			batch := e.admit([]netip.Addr{addr(a)})
			if (batch != nil) != wantRead {
				t.Errorf("the ADD of %s reads the table: %t, want %t", a, batch != nil, wantRead)
			}
			return e.delete(batch)
		}
	}
	for _, a := range []string{running, leaving, foreign} {
		addFlow(a)
	}
	e.setHeld(addrSet{addr(running): true, addr(leaving): true}, e.admitted())
	step("the survey", sync, running, leaving, foreign)

	listedAfter := e.admitted()
	step("an ADD that the next list is too early for", add(fresh, false), running, leaving, foreign)
	addFlow(fresh)
	e.setHeld(addrSet{addr(running): true}, listedAfter)
	step("a pod has gone", sync, running, foreign, fresh)
	step("the ADD of its address", add(leaving, false), running, foreign, fresh)
	step("the ADD of an address with older flows", add(foreign, true), running, fresh)
	step("an ADD straight after a DEL", add(fresh, true), running)
}
