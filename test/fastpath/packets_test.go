package fastpath

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/fastlab"
)

func TestEveryKindOfFlowKeepsItsAddresses(t *testing.T) {
	onAndOff(t, func(t *testing.T, w *world) {
		published := w.Nodes[1].NewPod("published")
		published.Runtime.CapabilityArgs = map[string]any{"portMappings": []map[string]any{
			{"hostPort": 8080, "containerPort": lab.EchoPort, "protocol": "tcp"},
			{"hostPort": 8080, "containerPort": lab.EchoPort, "protocol": "udp"},
		}}
		lab.Must(t, "adding a pod", published.Add())

		var masqueraded, hairpin []flow
		plain := w.open(lab.TCP, slices.Concat(w.Nodes[1].Addrs, w.Nodes[2].Addrs)...)
		for _, transport := range []lab.Transport{lab.TCP, lab.UDP} {
			plain = slices.Concat(plain,
				w.open(transport, slices.Concat(w.local.Addrs, w.direct.Addrs, w.tunnelled.Addrs)...),
				w.dial(w.Outside, transport, 8080, w.Nodes[1].Addrs...))
			masqueraded = append(masqueraded, w.open(transport, w.OutsideAddrs...)...)
			hairpin = append(hairpin, w.dial(published.Host, transport, 8080, w.Nodes[1].Addrs...)...)
		}
		if w.fast {
			w.wantFast(slices.Concat(plain, masqueraded, hairpin)...)
		} else {
			w.wantNormal(masqueraded...)
		}
		for _, f := range slices.Concat(plain, masqueraded, hairpin) {
			lab.Must(t, f.String(), f.Exchange(lab.Patience))
			if slices.Contains(plain, f) && f.Seen != f.Own ||
				slices.Contains(masqueraded, f) && !slices.Contains(w.node.Addrs, f.Seen) {
				t.Errorf("%s: the server saw %s", f, f.Seen)
			}
		}
	})
}

func TestEachNodeCountsTheTTLDown(t *testing.T) {
	onAndOff(t, func(t *testing.T, w *world) {
		for hops, flows := range map[int][]flow{
			1: w.open(lab.UDP, w.local.Addrs...),
			2: w.open(lab.UDP, slices.Concat(w.direct.Addrs, w.tunnelled.Addrs, w.OutsideAddrs)...),
		} {
			for _, f := range flows {
				w.setOption(f, unix.IP_RECVERR, unix.IPV6_RECVERR, 1)
				w.setOption(f, unix.IP_TTL, unix.IPV6_UNICAST_HOPS, hops+1)
				w.wantUsual(f)
				w.setOption(f, unix.IP_TTL, unix.IPV6_UNICAST_HOPS, hops)
				if err := f.echo(1); !errors.Is(err, unix.EHOSTUNREACH) {
					t.Errorf("%s with a TTL of %d: got %v, want Time Exceeded", f, hops, err)
				}
			}
		}
	})
}

func TestASenderLearnsOfASmallerMTU(t *testing.T) {
	t.Parallel()
	for name, shrink := range map[string]string{
		"uplink": "ip link set eth0 mtu 1300",
		"locked route": "ip route add 203.0.113.2 via 192.168.1.1 mtu lock 1300; ip route add 2001:db8::2 via " +
			"fd00:1::1 mtu lock 1300",
		// IPv6 forwards by the link's MTU unless the route's is locked.
		"route": "ip route add 203.0.113.2 via 192.168.1.1 mtu 1300; ip route add 2001:db8::2 via fd00:1::1 mtu " +
			"lock 1300",
	} {
		t.Run(name, func(t *testing.T) {
			onAndOff(t, func(t *testing.T, w *world) {
				// The answers are small from the start, since a veth drops what exceeds its MTU in silence.
				w.Outside.Sh("ip route change default via 203.0.113.1 mtu 1280 advmss 1460; ip route change ::/0 via " +
					"2001:db8::1 mtu 1280 advmss 1440")
				flows := w.open(lab.TCP, w.OutsideAddrs...)
				w.wantUsual(flows...)
				w.node.Sh(shrink)
				for _, f := range flows {
					lab.Eventually(t, "the pod knows the MTU to "+f.to.String(), func() error {
						lab.Must(t, f.String(), f.Exchange(lab.Patience))
						if route := w.client.Run("ip", "route", "get", f.to.String()); !strings.Contains(route,
							"mtu 1300") {
							return fmt.Errorf("its route is %s", route)
						}
						return nil
					})
				}
			})
		})
	}
}

func TestFragmentsTakeTheNormalPathAndArrive(t *testing.T) {
	onAndOff(t, func(t *testing.T, w *world) {
		for _, f := range w.open(lab.UDP,
			slices.Concat(w.local.Addrs, w.direct.Addrs, w.tunnelled.Addrs, w.OutsideAddrs)...) {
			w.wantUsual(f)
			// The far end has to learn the pods' MTU from the first answer that is too big.
			lab.Eventually(t, "fragments come back over "+f.String(), func() error {
				return f.echoWithin(4000, lossTime)
			})
			before := fastlab.Forwarded(t, w.node)
			lab.Must(t, f.String(), f.echo(4000))
			if n := fastlab.Forwarded(t, w.node) - before; n < 2 {
				t.Errorf("%s: the normal path saw %d of 2 datagrams", f, n)
			}
		}
	})
}

func TestAClosedPortIsReported(t *testing.T) {
	onAndOff(t, func(t *testing.T, w *world) {
		flows := w.open(lab.UDP, slices.Concat(w.local.Addrs, w.direct.Addrs, w.tunnelled.Addrs)...)
		w.wantUsual(flows...)
		for _, pod := range []*lab.Pod{w.local, w.direct, w.tunnelled} {
			pod.Stop()
		}
		for _, f := range flows {
			if err := f.echo(1); !errors.Is(err, unix.ECONNREFUSED) {
				t.Errorf("%s: got %v, want Port Unreachable", f, err)
			}
		}
	})
}
