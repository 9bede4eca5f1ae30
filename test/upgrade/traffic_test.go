package upgrade

import (
	"context"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

const hostPort = 8080

const policy = `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: servers, namespace: default},
  spec: {podSelector: {matchLabels: {role: server}},
    ingress: [{from: [{podSelector: {matchLabels: {role: client}}}]}]}}`

// traffic is what must outlast every switch: connections on each path and in
// each family, and the refusal of a pod that the policy does not admit.
type traffic struct {
	t        *testing.T
	sessions []*lab.Session
	streams  []*testkit.Stream
	// services are also dialled anew after each switch.
	services []dial
	// stopDenied ends the attempts that must fail.
	stopDenied func()
}

type dial struct {
	from *lab.Host
	to   netip.AddrPort
}

func echo(addr netip.Addr) netip.AddrPort { return netip.AddrPortFrom(addr, lab.EchoPort) }

func (c *cluster) startTraffic() *traffic {
	tr := &traffic{t: c.t}
	var clients, servers []*lab.Pod
	for _, n := range c.Nodes {
		clients = append(clients, c.addPod(n, "client"))
		servers = append(servers, c.addPod(n, "server"))
	}
	testkit.WaitPromises(c.t, clients)
	testkit.WaitRoutes(c.t, c.Nodes[0].Host, "eth0", c.Nodes[1].Ranges...)
	testkit.WaitRoutes(c.t, c.Nodes[1].Host, "eth0", c.Nodes[0].Ranges...)
	for i, client := range clients {
		for family := range client.Addrs {
			for _, server := range servers {
				tr.connect(client.Host, echo(server.Addrs[family]))
			}
			tr.connect(client.Host, echo(c.OutsideAddrs[family]))
			tr.connect(c.Outside, netip.AddrPortFrom(client.Node.Addrs[family], hostPort))
		}
		next := servers[(i+1)%len(servers)]
		tr.streams = append(tr.streams, testkit.StartStream(c.t, client.Host, next.Addrs[i%2]))
	}
	extra := c.addPodInExtraRange(c.Nodes[2])
	clusterIP, balancer := c.expose(extra)
	tr.services = []dial{{c.Outside, echo(balancer)}}
	for _, client := range clients {
		tr.services = append(tr.services, dial{client.Host, echo(clusterIP)}, dial{client.Host, echo(extra.Addrs[0])})
	}
	for _, d := range tr.services {
		tr.reach(d)
		tr.connect(d.from, d.to)
	}
	tr.startDeniedClient(c.addPod(c.Nodes[0], "denied"), servers)
	return tr
}

func (tr *traffic) reach(d dial) {
	lab.Eventually(tr.t, d.from.Name+" reaches "+d.to.String(), func() error {
		_, err := d.from.Reach(lab.TCP, d.to, time.Second)
		return err
	})
}

func (tr *traffic) connect(from *lab.Host, to netip.AddrPort) {
	session, err := from.Dial(lab.TCP, to, lab.Patience)
	lab.Must(tr.t, "connecting", err)
	tr.t.Cleanup(func() { _ = session.Close() })
	tr.sessions = append(tr.sessions, session)
}

func (tr *traffic) startDeniedClient(denied *lab.Pod, servers []*lab.Pod) {
	ctx, cancel := context.WithCancel(context.Background())
	var attempts sync.WaitGroup
	for _, server := range servers {
		for _, addr := range server.Addrs {
			attempts.Go(func() {
				for ctx.Err() == nil {
					if _, err := denied.Reach(lab.UDP, echo(addr), 50*time.Millisecond); err == nil {
						tr.t.Errorf("the policy let %s reach %s", denied.Name, addr)
						return
					}
					time.Sleep(testkit.StreamPace)
				}
			})
		}
	}
	tr.stopDenied = func() {
		cancel()
		attempts.Wait()
	}
	tr.t.Cleanup(tr.stopDenied)
}

func (tr *traffic) check() {
	for _, d := range tr.services {
		tr.reach(d)
	}
	for _, s := range tr.sessions {
		lab.Must(tr.t, "using the connection to "+s.RemoteAddr().String(), s.Exchange(lab.Patience))
	}
	for _, s := range tr.streams {
		s.Flow()
	}
}

func (tr *traffic) stop() {
	tr.stopDenied()
	for i, s := range tr.streams {
		if lost := s.Stop(); lost > 0 {
			tr.t.Errorf("the stream from node%d lost %d packets", i+1, lost)
		}
	}
}
