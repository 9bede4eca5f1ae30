package enforce

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/podway/podway/daemon/internal/model/policy"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/daemon/internal/source/policywatch"
	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/policymodel"
	"github.com/podway/podway/test/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m, testkit.Tool("nft"), testkit.Tool("conntrack")) }

func tableIn(t *testing.T, host *lab.Host) func(f func(*table) error) {
	tbl := newTable(4789)
	t.Cleanup(tbl.writer.Close)
	t.Cleanup(tbl.copy.remove)
	return func(f func(*table) error) {
		t.Helper()
		lab.Must(t, "writing the table", host.Do(func() error { return f(tbl) }))
	}
}

func TestUpdatesLeaveWhatAFreshWriteWould(t *testing.T) {
	t.Parallel()
	with := tableIn(t, lab.NewHost(t, "node"))
	var slots []policymodel.Slot
	for i := range 6 {
		slots = append(slots, policymodel.Slot{Addrs: []netip.Addr{
			netip.MustParseAddr(fmt.Sprint("10.244.1.", 2+i)), netip.MustParseAddr(fmt.Sprint("fd00::", 2+i)),
		}})
	}
	var program *policy.Program
	for seed := range uint64(40) {
		world := policymodel.Random(seed, slots, nil)
		if seed%4 == 0 {
			var policies []*policy.Policy
			for _, np := range world.Policies {
				policies = append(policies, policywatch.Policy(np))
			}
			for _, cnp := range world.ClusterPolicies {
				policies = append(policies, policywatch.ClusterPolicy(cnp))
			}
			program = policy.Compile(policies)
		}
		cluster := policy.Cluster{Namespaces: map[string]policy.Labels{}}
		for _, ns := range world.Namespaces {
			cluster.Namespaces[ns.Name] = ns.Labels
		}
		var attachments []policy.Attachment
		for _, object := range world.Pods[seed%3:] {
			pod := policywatch.Pod(object)
			cluster.Pods = append(cluster.Pods, pod)
			attachments = append(attachments, policy.Attachment{Link: pod.Name, Addrs: pod.Addrs, Pod: pod.Ref})
		}
		// Pods of another node come, which can change only elements.
		later := cluster
		for i, pod := range cluster.Pods {
			remote := *pod
			remote.Name, remote.Node = "remote-"+pod.Name, "other"
			remote.Addrs = []netip.Addr{netip.AddrFrom4([4]byte{10, 244, 2, byte(2 + i)})}
			later.Pods = append(slices.Clip(later.Pods), &remote)
		}
		answers := lateAnswers{{17, netip.AddrPortFrom(slots[0].Addrs[seed%2], 53), slots[1].Addrs[seed%2]}: true}
		with(func(tbl *table) error {
			_, err := tbl.apply(program, program.Fill(policy.NewView(cluster, "node", attachments)), nil)
			if err != nil {
				return err
			}
			elements := program.Fill(policy.NewView(later, "node", attachments))
			rewritten, err := tbl.apply(program, elements, answers)
			if err != nil || rewritten {
				return fmt.Errorf("seed %d: more than elements changed: %t, error %w", seed, rewritten, err)
			}
			tbl.forget()
			differed, err := tbl.apply(program, elements, answers)
			if err != nil || differed {
				return fmt.Errorf("seed %d: the kernel differed: %t, error %w", seed, differed, err)
			}
			return tbl.copy.err
		})
	}
}

func TestStatusCountsEachPodsDrops(t *testing.T) {
	t.Parallel()
	node, sender := lab.NewHost(t, "node"), lab.NewHost(t, "pod")
	lab.Cable(node, "pwvloud", sender, "eth0")
	node.AddAddr("pwvloud", netip.MustParsePrefix("10.244.1.1/24"))
	sender.AddAddr("eth0", netip.MustParsePrefix("10.244.1.2/24"))

	// The longest names that the API allows do not fit in a chain's name.
	deny := &policy.Policy{
		Ref:      policy.Ref{Namespace: strings.Repeat("n", 63), Name: strings.Repeat("p", 253)},
		Isolates: [2]bool{policy.Egress: true},
	}
	loud, quiet := policy.Ref{Namespace: deny.Namespace, Name: "loud"}, policy.Ref{
		Namespace: deny.Namespace, Name: "quiet",
	}
	view := policy.NewView(policy.Cluster{Pods: []*policy.Pod{{Ref: loud}, {Ref: quiet}}}, "node",
		[]policy.Attachment{{Link: "pwvloud", Pod: loud}, {Link: "pwvquiet", Pod: quiet}, {Link: "pwvfree"}})
	program := policy.Compile([]*policy.Policy{deny})
	elements := program.Fill(view)
	tableIn(t, node)(func(tbl *table) error {
		_, err := tbl.apply(program, elements, nil)
		return err
	})
	e := &Feature{}
	e.enforced.Store(newEnforced(1, view, elements))

	conn, err := sender.DialContext(t.Context(), "udp", "10.244.1.1:9")
	lab.Must(t, "opening a socket", err)
	defer conn.Close()
	for range 3 {
		_, err := conn.Write([]byte(lab.Payload))
		lab.Must(t, "sending", err)
	}
	by := []status.Ref{status.Ref(deny.Ref)}
	want := status.Policy{Policies: 1, Pods: []status.IsolatedPod{
		{Pod: status.Ref(loud), Link: "pwvloud", Egress: status.Isolation{Isolated: true, Policies: by, Denied: 3}},
		{Pod: status.Ref(quiet), Link: "pwvquiet", Egress: status.Isolation{Isolated: true, Policies: by}},
	}}
	lab.Eventually(t, "three packets are counted", func() error {
		return node.Do(func() error {
			var got status.Node
			e.describe(&got)
			if diff := cmp.Diff(want, got.Policy); diff != "" {
				return errors.New(diff)
			}
			return nil
		})
	})
}
