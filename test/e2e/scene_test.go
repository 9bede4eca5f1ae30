//go:build e2e

package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/kubelab"
	"github.com/podway/podway/test/internal/report"
)

// scene is a cluster as one scenario sees it.
type scene struct {
	*kubelab.Cluster
	t *testing.T
	// machines are the nodes. clients has a pod on each, once the network runs.
	machines, clients []peer
	outside           peer
}

// peer is a pod or a machine that answers on report.Port and can make requests.
type peer struct {
	name  string
	addrs []netip.Addr // IPv4 first
	node  string       // where it runs; empty for the outside host
	do    func(report.Errand) ([]report.Answer, error)
}

func newScene(t *testing.T, c *kubelab.Cluster) *scene {
	s := &scene{Cluster: c, t: t}
	machine := func(h *lab.Host, node string, addrs []netip.Addr) peer {
		lab.Must(t, "listening on "+h.Name, h.Do(func() error {
			server, err := report.Listen(h.Name)
			if err == nil {
				t.Cleanup(func() { _ = server.Close() })
			}
			return err
		}))
		return peer{h.Name, addrs, node, func(e report.Errand) (answers []report.Answer, err error) {
			err = h.Do(func() (err error) {
				answers, err = e.Run()
				return err
			})
			return answers, err
		}}
	}
	for _, n := range c.Nodes {
		s.machines = append(s.machines, machine(n.Host, n.Name, n.Addrs))
	}
	s.outside = machine(c.Outside, "", parseAddrs("203.0.113.2", "2001:db8::2")[:len(c.PodCIDRs)])
	return s
}

func (s *scene) run(name string, scenario func(*scene)) bool {
	return s.t.Run(name, func(t *testing.T) {
		sub := *s
		sub.t, sub.Cluster = t, s.For(t)
		scenario(&sub)
	})
}

func (s *scene) await(what string, check func() error) {
	s.t.Helper()
	kubelab.Await(s.t, what, check)
}

func parseAddrs(texts ...string) (addrs []netip.Addr) {
	for _, text := range texts {
		addrs = append(addrs, netip.MustParseAddr(text))
	}
	return addrs
}

// list returns the pods that match a label selector and are not being deleted.
func (s *scene) list(selector string) (pods []corev1.Pod) {
	s.t.Helper()
	all, err := kubelab.Get[corev1.PodList](s.Cluster, "/api/v1/pods?labelSelector="+url.QueryEscape(selector))
	lab.Must(s.t, "listing pods", err)
	for _, pod := range all.Items {
		if pod.DeletionTimestamp == nil {
			pods = append(pods, pod)
		}
	}
	return pods
}

func isReady(pod corev1.Pod) bool {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady {
			return condition.Status == corev1.ConditionTrue
		}
	}
	return false
}

// pods waits until so many pods with the label "app" are ready, and returns them by name.
func (s *scene) pods(app string, count int) (peers []peer) {
	s.t.Helper()
	s.await(fmt.Sprintf("%d of %s are ready", count, app), func() error {
		peers = nil
		pods := s.list("app=" + app)
		for _, pod := range pods {
			if !isReady(pod) {
				return fmt.Errorf("%s is %s", pod.Name, pod.Status.Phase)
			}
			peers = append(peers, s.podPeer(pod))
		}
		if len(pods) != count {
			return fmt.Errorf("there are %d", len(pods))
		}
		return nil
	})
	return peers
}

func (s *scene) node(name string) *kubelab.Node {
	for _, n := range s.Nodes {
		if n.Name == name {
			return n
		}
	}
	s.t.Fatalf("there is no node %q", name)
	return nil
}

func (s *scene) podPeer(pod corev1.Pod) peer {
	p := peer{name: pod.Name, node: pod.Spec.NodeName}
	for _, ip := range pod.Status.PodIPs {
		p.addrs = append(p.addrs, netip.MustParseAddr(ip.IP))
	}
	if len(p.addrs) != len(s.PodCIDRs) {
		s.t.Fatalf("%s has the addresses %v in a cluster with %v", p.name, p.addrs, s.PodCIDRs)
	}
	client := kubelab.HTTPClient(s.node(p.node).Host, nil, "")
	p.do = func(e report.Errand) (answers []report.Answer, err error) {
		body, _ := json.Marshal(e)
		request, err := http.NewRequest(http.MethodPost, "http://"+hostAndPort(p.addrs[0], report.Port)+"/errand",
			bytes.NewReader(body))
		if err == nil {
			body, err = kubelab.Send(client, request)
		}
		if err == nil {
			err = json.Unmarshal(body, &answers)
		}
		return answers, err
	}
	return p
}

// daemon returns Podway's pod on a node.
func (s *scene) daemon(node string) (found corev1.Pod) {
	s.t.Helper()
	s.await("Podway has a pod on "+node, func() error {
		for _, found = range s.list("app.kubernetes.io/name=podway") {
			if found.Spec.NodeName == node {
				return nil
			}
		}
		return errors.New("it has none")
	})
	return found
}

func hostAndPort(addr netip.Addr, port uint16) string { return netip.AddrPortFrom(addr, port).String() }

// trip is a request and what must come of it.
type trip struct {
	from    peer
	network string
	to      string
	// server must answer, and see the source address if that is set.
	server string
	source netip.Addr
}

// trips returns a request over TCP and over UDP to each address.
func trips(from peer, addrs []netip.Addr, port uint16, server peer, keepsSource bool) (all []trip) {
	for family, addr := range addrs {
		for _, network := range []string{"tcp", "udp"} {
			t := trip{from: from, network: network, to: hostAndPort(addr, port), server: server.name}
			if keepsSource {
				t.source = from.addrs[family]
			}
			all = append(all, t)
		}
	}
	return all
}

func (t trip) make(e report.Errand) error {
	e.Network, e.To = t.network, t.to
	answers, err := t.from.do(e)
	if err == nil && len(answers) != e.Count {
		err = fmt.Errorf("got %d answers of %d", len(answers), e.Count)
	}
	for _, answer := range answers {
		if answer.Server != t.server {
			err = fmt.Errorf("%s answered, not %s", answer.Server, t.server)
		} else if t.source.IsValid() && answer.Client != t.source {
			err = fmt.Errorf("%s saw the source %s, not %s", t.server, answer.Client, t.source)
		}
	}
	if err != nil {
		return fmt.Errorf("%s from %s to %s: %w", t.network, t.from.name, t.to, err)
	}
	return nil
}

// requestTimeout is long, since a request that passes at all must pass on a busy machine too.
const requestTimeout = 15 * time.Second

// refusalTimeout is short, for a request that should get no answer or is tried again.
const refusalTimeout = time.Second

// pass makes each trip, with no second try.
func (s *scene) pass(all ...trip) {
	s.t.Helper()
	if len(all) == 0 {
		s.t.Fatal("there is no trip to make")
	}
	for _, t := range all {
		if err := t.make(report.Errand{Count: 2, Timeout: requestTimeout}); err != nil {
			s.t.Fatal(err)
		}
	}
}

// passSoon gives kube-proxy time to write its rules, and then is pass.
func (s *scene) passSoon(all ...trip) {
	s.t.Helper()
	for _, t := range all {
		s.await("the Service works", func() error { return t.make(report.Errand{Count: 1, Timeout: time.Second}) })
	}
	s.pass(all...)
}

// holds returns an error unless the text holds all the parts.
func holds(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("%q is not in:\n%s", part, text)
		}
	}
	return nil
}
