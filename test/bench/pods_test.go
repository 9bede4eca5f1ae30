//go:build bench

package bench

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/fastlab"
)

const (
	podwayPlugin subject = "podway"
	ptpPlugin    subject = "ptp"
	bridgePlugin subject = "bridge"

	crowd = 250
	burst = 100
	// settle lets the kernel and the daemon finish what one call left, before the next is timed.
	settle = 50 * time.Millisecond
)

func (s subject) crowded() subject { return subject(fmt.Sprintf("%s, beside %d pods", s, crowd)) }

func latency(name string) measure {
	return measure{name: name, unit: "ms", duration: true, baseline: ptpPlugin}
}

// lifeCycle is the measures of one pod at a time.
type lifeCycle struct{ add, addCPU, del measure }

func newLifeCycle(where string) lifeCycle {
	return lifeCycle{latency("ADD" + where), latency("ADD" + where + ", CPU time"), latency("DEL" + where)}
}

func (l lifeCycle) all() []measure { return []measure{l.add, l.addCPU, l.del} }

var (
	alone, inCrowd     = newLifeCycle(""), newLifeCycle(" on empty and full nodes")
	addBurst, delBurst = latency("100 ADDs at once"), latency("100 DELs at once")
	firstPacket4       = latency("first IPv4 packet")
	firstPacket6       = latency("first IPv6 packet, dual stack")
)

func (r *run) pods() {
	// each compares the plugins on fresh nodes, if one of the measures is wanted.
	each := func(measures []measure, stack lab.Stack, rounds int, prepare func(subject, func() *lab.Node) []func()) {
		if !slices.ContainsFunc(measures, r.wants) {
			return
		}
		var trials []func()
		for _, s := range []subject{podwayPlugin, ptpPlugin, bridgePlugin} {
			if r.includes(s) {
				trials = append(trials, prepare(s, func() *lab.Node { return r.newNode(s, stack) })...)
			}
		}
		interleave(rounds, trials)
	}
	few := (*rounds + 2) / 3 // for what takes seconds
	each([]measure{firstPacket4}, lab.IPv4, 3**rounds, func(s subject, node func() *lab.Node) []func() {
		return []func(){r.firstPacket(firstPacket4, s, node())}
	})
	each([]measure{firstPacket6}, lab.DualStack, few, func(s subject, node func() *lab.Node) []func() {
		return []func(){r.firstPacket(firstPacket6, s, node())}
	})
	// Before there are crowds: each pod is several descriptors of this process,
	// which every plugin inherits and has to close as it starts.
	each(alone.all(), lab.IPv4, 12**rounds, func(s subject, node func() *lab.Node) []func() {
		return []func(){r.oneByOne(alone, s, node(), 0)}
	})
	each(inCrowd.all(), lab.IPv4, 6**rounds, func(s subject, node func() *lab.Node) []func() {
		return []func(){r.oneByOne(inCrowd, s, node(), 0), r.oneByOne(inCrowd, s.crowded(), node(), crowd)}
	})
	each([]measure{addBurst, delBurst}, lab.IPv4, *rounds, func(s subject, node func() *lab.Node) []func() {
		return []func(){r.allAtOnce(s, node())}
	})
}

// newNode returns a node whose plugin has run before, so that its bridge or table exists.
func (r *run) newNode(s subject, stack lab.Stack) *lab.Node {
	site := r.newSite(stack, 1)
	if s == podwayPlugin {
		fastlab.StartPodway(r, site)
	} else {
		r.useReference(site, string(s), 1500)
	}
	site.Nodes[0].AddPod("first")
	return site.Nodes[0]
}

func (r *run) time(m measure, s subject, call func() error) {
	time.Sleep(settle)
	start := time.Now()
	lab.Must(r, m.name+" with "+string(s), call())
	r.add(m, s, time.Since(start).Seconds()*1000)
}

func (r *run) oneByOne(m lifeCycle, s subject, node *lab.Node, others int) func() {
	for i := 1; i < others; i++ {
		node.AddPod(fmt.Sprint(s[:3], i))
	}
	pod := node.NewPod("timed")
	return func() {
		time.Sleep(settle)
		before := childrenCPU()
		lab.Must(r, "ADD with "+string(s), pod.Add())
		r.add(m.add, s, pod.Took.Seconds()*1000)
		r.add(m.addCPU, s, (childrenCPU()-before).Seconds()*1000)
		awaitFastPath(r, node, pod)
		lab.Must(r, "DEL with "+string(s), pod.Del())
		r.add(m.del, s, pod.Took.Seconds()*1000)
	}
}

// awaitFastPath makes DEL pay for removing the program, as it does in a cluster.
func awaitFastPath(t lab.T, node *lab.Node, pods ...*lab.Pod) {
	for _, pod := range pods {
		if node.Daemon != nil {
			veth := pod.Link("eth0").Attrs().ParentIndex
			lab.Eventually(t, pod.Name+" is on the fast path", func() error {
				if len(fastlab.Programs(t, node, veth)) == 0 {
					return errors.New("its link has no program")
				}
				return nil
			})
		}
	}
	time.Sleep(settle)
}

func (r *run) allAtOnce(s subject, node *lab.Node) func() {
	pods := make([]*lab.Pod, burst)
	for i := range pods {
		pods[i] = node.NewPod(fmt.Sprint(s, i))
	}
	all := func(call func(*lab.Pod) error) func() error {
		return func() error {
			var calls sync.WaitGroup
			errs := make([]error, len(pods))
			for i, pod := range pods {
				calls.Go(func() { errs[i] = call(pod) })
			}
			calls.Wait()
			return errors.Join(errs...)
		}
	}
	return func() {
		r.time(addBurst, s, all((*lab.Pod).Add))
		awaitFastPath(r, node, pods...)
		r.time(delBurst, s, all((*lab.Pod).Del))
	}
}

// firstPacket times ADD until the node has answered the pod's SYN, in the node's last family.
func (r *run) firstPacket(m measure, s subject, node *lab.Node) func() {
	to := netip.AddrPortFrom(node.Addrs[len(node.Addrs)-1], lab.EchoPort)
	pod := node.NewPod("timed")
	return func() {
		r.time(m, s, func() error {
			if err := pod.Add(); err != nil {
				return err
			}
			for start := time.Now(); ; time.Sleep(time.Millisecond) {
				attempt, cancel := context.WithTimeout(r.Context(), 10*time.Millisecond)
				conn, err := pod.DialContext(attempt, "tcp", to.String())
				cancel()
				if err == nil {
					return conn.Close()
				}
				if time.Since(start) > lab.Patience {
					return err
				}
			}
		})
		lab.Must(r, "DEL", pod.Del())
	}
}
