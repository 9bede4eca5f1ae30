package demo

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/podway/podway/internal/lab"
)

// call is a connection that the shop makes. An end is a pod, or a name of outsideNames.
type call struct {
	from, to string
	port     uint16
	// exchanges sets how much it carries.
	exchanges int
}

var calls = []call{
	{"shop/web", "shop/catalog", 8080, 300},
	{"shop/web", "shop/orders", 8080, 40},
	{"shop/web", "shop/cart", 8080, 20},
	{"shop/catalog", "shop/db", 5432, 400},
	{"shop/orders", "shop/db", 5432, 60},
	{"shop/cart", "shop/redis", 6379, 30},
	{"shop/orders", "payments/gateway", 8443, 5},
	{"payments/gateway", "bank.example", 443, 3},
	{"shop/catalog", "cdn.example", 443, 90},
}

var outsideNames = map[string]netip.Addr{
	"bank.example": netip.MustParseAddr("203.0.113.10"), "cdn.example": netip.MustParseAddr("203.0.113.11"),
}

// shop is a few pods with traffic that is worth a map. They share one node, because with no API server a
// node knows the names of only its own pods.
type shop struct {
	*demo
	node  *lab.Node
	pods  map[string]*lab.Pod
	ports map[netip.AddrPort]bool
}

// showMap runs the shop, and writes the map of its flows.
func (d *demo) showMap() {
	s := shop{demo: d, node: d.site.Nodes[0], pods: map[string]*lab.Pod{}, ports: map[netip.AddrPort]bool{}}
	d.say("\nA small shop runs on %s. One of its pods is isolated, and one calls a closed port.", s.node.Name)
	// Flows are turned on only now, so that the connections of the other pods stay off the map.
	_ = s.node.Daemon.Stop(syscall.SIGTERM)
	s.node.StartDaemon(d.podwayd, "--cluster-file", d.file, "--flows")
	s.node.WaitReady()

	web := s.node.NewPod("shop/web")
	web.Runtime.CapabilityArgs = lab.HostPort(443)
	lab.Must(d, "adding a pod", web.Add())
	s.pods["shop/web"] = web
	s.serveDNS(s.pod("kube-system/dns"))
	for _, addr := range outsideNames {
		d.site.Outside.AddAddr("eth0", netip.PrefixFrom(addr, 24))
	}
	d.site.Outside.Serve(443)

	s.exchange(d.site.Outside, netip.AddrPortFrom(s.node.Addrs[0], 443), 500)
	for _, c := range calls {
		client := s.pod(c.from)
		s.exchange(client.Host, s.find(client, c.to, c.port), c.exchanges)
	}
	s.pod("shop/intruder")
	s.podwayctl("isolate", "shop/intruder")
	s.mustFail("shop/intruder", "shop/db", 5432)
	s.mustFail("shop/orders", "payments/ledger", 9000)

	lab.Eventually(d, "the flows are recorded", func() error {
		flows := s.podwayctl("flows", "--output=json")
		if !strings.Contains(flows, `"denied"`) || !strings.Contains(flows, `"refused"`) {
			time.Sleep(500 * time.Millisecond)
			return errors.New("the last two are missing")
		}
		return nil
	})
	s.podwayctl("map", "--out="+d.mapFile)
	d.say("Open %s in a browser to see its map.", d.mapFile)
}

// pod returns a pod, which it adds if need be.
func (s shop) pod(name string) *lab.Pod {
	if s.pods[name] == nil {
		s.pods[name] = s.node.AddPod(name)
	}
	return s.pods[name]
}

// find returns the address of a server that listens. The client looks an outside name up.
func (s shop) find(client *lab.Pod, name string, port uint16) netip.AddrPort {
	if _, outside := outsideNames[name]; outside {
		server := netip.AddrPortFrom(s.pod("kube-system/dns").Addrs[0], 53).String()
		resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return client.DialContext(ctx, network, server)
		}}
		addrs, err := resolver.LookupNetIP(context.Background(), "ip4", name+".")
		lab.Must(s, "looking up "+name, err)
		return netip.AddrPortFrom(addrs[0], port)
	}
	address := netip.AddrPortFrom(s.pod(name).Addrs[0], port)
	if !s.ports[address] {
		s.pod(name).Serve(port)
		s.ports[address] = true
	}
	return address
}

func (s shop) exchange(client *lab.Host, to netip.AddrPort, times int) {
	session, err := client.Dial(lab.TCP, to, timeout)
	lab.Must(s, "connecting", err)
	for range times {
		lab.Must(s, "exchanging data", session.Exchange(timeout))
	}
	lab.Must(s, "closing a connection", session.Finish(timeout))
}

func (s shop) mustFail(from, to string, port uint16) {
	if _, err := s.pod(from).Reach(lab.TCP, netip.AddrPortFrom(s.pod(to).Addrs[0], port), timeout/10); err == nil {
		s.fail("%s reached port %d of %s", from, port, to)
	}
}

func (s shop) podwayctl(args ...string) string {
	self, err := os.Executable()
	lab.Must(s, "finding podwayctl", err)
	return s.node.Run(self, append(args, "--data-dir="+s.node.DataDir)...)
}

// serveDNS answers for outsideNames.
func (s shop) serveDNS(pod *lab.Pod) {
	var conn net.PacketConn
	lab.Must(s, "listening for DNS", pod.Do(func() (err error) {
		conn, err = net.ListenPacket("udp4", ":53")
		return err
	}))
	go func() {
		for buffer := make([]byte, 1500); ; {
			size, client, err := conn.ReadFrom(buffer)
			if err != nil {
				return
			}
			var message dnsmessage.Message
			if err := message.Unpack(buffer[:size]); err != nil || len(message.Questions) != 1 {
				continue
			}
			name := message.Questions[0].Name
			message.Response, message.Authoritative = true, true
			if addr, known := outsideNames[strings.TrimSuffix(name.String(), ".")]; known {
				header := dnsmessage.ResourceHeader{Name: name, Class: dnsmessage.ClassINET, TTL: 60}
				message.Answers = []dnsmessage.Resource{{Header: header, Body: &dnsmessage.AResource{A: addr.As4()}}}
			}
			if answer, err := message.Pack(); err == nil {
				_, _ = conn.WriteTo(answer, client) // the client asks again
			}
		}
	}()
}
