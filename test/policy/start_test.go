package policy

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
)

func echo(addr netip.Addr) netip.AddrPort { return netip.AddrPortFrom(addr, lab.EchoPort) }

// hostLink returns the host end of a pod's veth.
func (s *scene) hostLink(pod *lab.Pod) string {
	s.Helper()
	link, err := pod.Node.Netlink.LinkByIndex(pod.Link("eth0").Attrs().ParentIndex)
	lab.Must(s, "finding the host's end of "+pod.Name, err)
	return link.Attrs().Name
}

// spareAddrs returns addresses that round-robin leasing does not get to in these tests.
var spareAddrs = func() func(*lab.Node) []netip.Addr {
	var mu sync.Mutex
	last := byte(255)
	return func(n *lab.Node) (addrs []netip.Addr) {
		mu.Lock()
		defer mu.Unlock()
		last--
		for _, r := range n.Ranges {
			b := r.Addr().AsSlice()
			b[len(b)-1] = last
			addr, _ := netip.AddrFromSlice(b)
			addrs = append(addrs, addr)
		}
		return addrs
	}
}()

func (s *scene) podWatches() (count int) {
	metrics, err := s.API.Request(http.MethodGet, "/metrics", "", "")
	lab.Must(s, "reading the API server's metrics", err)
	for _, m := range regexp.MustCompile(
		`apiserver_longrunning_requests\{.*resource="(?:pods|namespaces)".*verb="WATCH".*\} (\d+)`).
		FindAllSubmatch(metrics, -1) {
		n, _ := strconv.Atoi(string(m[1]))
		count += n
	}
	return count
}

func clusterWithoutPoliciesPaysNothing(s *scene) {
	s.waitEnforcing(false)
	own := s.podWatches() // the API server's
	waitWatches := func(want int) {
		lab.Eventually(s, "watches of Pods and Namespaces follow the policies", func() error {
			if got := s.podWatches() - own; got != want {
				return fmt.Errorf("there are %d, want %d", got, want)
			}
			return nil
		})
	}
	s.policy("deny", denyAll)
	s.waitEnforcing(true)
	waitWatches(2 * len(s.Nodes))
	s.deletePolicies()
	s.waitEnforcing(false)
	waitWatches(0)

	n := s.Nodes[0]
	n.Daemon.Signal(syscall.SIGSTOP)
	defer n.Daemon.Signal(syscall.SIGCONT)
	s.run(n, "unhindered")
}

// Once the table exists, every pod whose ADD has returned must be in it,
// whether that ADD began before the policy or after.
func firstPolicyCatchesPodsThatAreStarting(s *scene) {
	s.waitEnforcing(false)
	n := s.Nodes[1]
	var pods []*lab.Pod
	for i := range 24 {
		pods = append(pods, s.schedule(n, fmt.Sprint("pod", i)))
	}
	add := func(pod *lab.Pod) error {
		if err := pod.Add(); err != nil {
			return err
		}
		if set, missing := listSet(n, "isolated-ingress"); missing == nil && !strings.Contains(set, s.hostLink(pod)) {
			return errors.New("it runs and is not isolated")
		}
		return nil
	}
	var adds sync.WaitGroup
	for i, pod := range pods {
		adds.Go(func() {
			if err := add(pod); err != nil {
				s.Errorf("adding %s: %v", pod.Name, err)
			}
		})
		switch i {
		case 4:
			s.policy("deny", denyAll)
		case len(pods) - 4:
			s.waitEnforcing(true)
		}
		time.Sleep(10 * time.Millisecond)
	}
	adds.Wait()
	set, err := listSet(n, "isolated-ingress")
	lab.Must(s, "listing the isolated pods", err)
	for _, pod := range pods {
		if !strings.Contains(set, s.hostLink(pod)) {
			s.Errorf("%s started before the table, and was missed", pod.Name)
		}
	}
}

func podUnderDenyPassesNotOnePacket(s *scene) {
	n := s.Nodes[0]
	open := newScene(s, s.Cluster)
	near, far := open.run(n, "near"), open.run(s.Nodes[2], "far")
	nearTap, farTap, nodeTap := newTap(s, near.Host), newTap(s, far.Host), newTap(s, n.Host)
	s.policy("deny", denyAll)
	witness := s.run(n, "witness")
	witnessTap := newTap(s, witness.Host)
	converge(s, "the node knows the policy", nearTap.udp(far.Addrs...), witnessTap.udp(near.Addrs...))

	pod, addrs := s.schedule(n, "closed"), spareAddrs(n)
	request(pod, addrs)
	podTap := newTap(s, pod.Host)
	stop := flood(s, slices.Concat(nearTap.udp(addrs...), farTap.udp(addrs...),
		podTap.udp(slices.Concat(near.Addrs, far.Addrs, n.Addrs)...))...)
	lab.Must(s, "adding the pod", pod.Add())
	converge(s, "its own node reaches the pod", nodeTap.udp(addrs...), nil)
	stop()

	for _, direction := range []string{"ingress", "egress"} {
		set, err := listSet(n, "denied-"+direction)
		lab.Must(s, "listing the counters", err)
		if !regexp.MustCompile(s.hostLink(pod) + `" counter packets [1-9]`).MatchString(set) {
			s.Errorf("the pod's dropped %s packets are not counted in %s", direction, set)
		}
	}
}

func podUnderAllowConnectsAtOnce(s *scene) {
	n := s.Nodes[0]
	s.policy("deny", denyAll)
	s.policy("client", "podSelector: {matchLabels: {app: client}}, egress: [{to: [{podSelector: {}}]}]")
	s.policy("servers", "podSelector: {}, ingress: [{from: [{podSelector: {matchLabels: {app: client}}}]}]")
	near, far, other := s.run(n, "near"), s.run(s.Nodes[2], "far"), s.run(n, "other")
	newTap(s, near.Host)
	newTap(s, far.Host)
	s.policy("other", "podSelector: {matchLabels: {app: other}}, egress: [{}]")
	s.policy("witness", "podSelector: {}, ingress: [{ports: [{protocol: UDP, port: 10}]}]")
	otherTap := newTap(s, other.Host)
	servers := slices.Concat(near.Addrs, far.Addrs)
	converge(s, "both nodes know the policies", otherTap.udpPort(10, servers...), otherTap.udp(servers...))

	client := s.schedule(n, "client")
	clientTap := newTap(s, client.Host)
	lab.Must(s, "adding the client", client.Add())
	for _, addr := range near.Addrs {
		// UDP is never sent again, so this is the very first packet.
		_, err := client.Reach(lab.UDP, echo(addr), lab.Patience)
		lab.Must(s, "the first packet on the pod's own node", err)
	}
	_, leaked := try(nil, clientTap.udp(far.Addrs...))
	lab.Must(s, "while the other node cannot know the address", leaked)
	s.publish(s.namespace, client.Name, client.Addrs)
	converge(s, "the other node admits the pod", clientTap.udp(far.Addrs...), otherTap.udp(far.Addrs...))
}

func podMissingFromTheAPIIsRefused(s *scene) {
	n := s.Nodes[1]
	s.policy("deny", denyAll)
	witness := s.run(n, "witness")
	newTap(s, n.Host)
	converge(s, "the node knows the policy", nil, newTap(s, witness.Host).udp(n.Addrs...))

	// A namesake must not lend its labels.
	ghost := n.NewPod(s.namespace + "/witness")
	ghost.Runtime.Args = append(ghost.Runtime.Args, [2]string{"K8S_POD_UID", "another"})
	refusal := make(chan error)
	go func() { refusal <- ghost.Add() }()
	lab.Must(s, "adding an unknown pod to a namespace with no policy", n.NewPod("default/static").Add())
	err := <-refusal
	if cniErr, ok := errors.AsType[*types.Error](err); !ok || cniErr.Code != types.ErrTryAgainLater ||
		!strings.Contains(cniErr.Msg, s.namespace+"/witness") {
		s.Errorf("got %v, want code 11 and the pod's name", err)
	}
}

func noPodStartsAfterARebootBeforeTheRulesAreBack(s *scene) {
	n := s.Nodes[1]
	s.policy("deny", denyAll)
	s.waitEnforcing(true)
	_ = n.Daemon.Stop(syscall.SIGKILL)
	nft(n, "flush ruleset")
	lab.Must(s, "emptying /run", os.RemoveAll(owned.RunDir(n.DataDir)))

	pod := s.schedule(n, "early")
	newTap(s, n.Host)
	stop := flood(s, newTap(s, pod.Host).udp(n.Addrs...)...)
	added := make(chan error, 1)
	go func() { added <- pod.Add() }()
	select {
	case err := <-added:
		s.Errorf("ADD returned %v with no daemon and no rules", err)
		added <- nil
	case <-time.After(500 * time.Millisecond):
	}
	s.StartDaemon(n)
	if err := <-added; err != nil { // a slow machine may need the kubelet's retry
		n.WaitReady()
		lab.Must(s, "adding the pod again", pod.Add())
	}
	stop()
	n.WaitReady()
	lab.Must(s, "reaching the pod from its node", n.ReachUntranslated(pod.Addrs[0], lab.Patience))
}
