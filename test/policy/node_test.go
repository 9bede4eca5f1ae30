package policy

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/google/go-cmp/cmp"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

// guarded sets up a server on the first node that admits one of two clients.
func (s *scene) guarded() (allowed, denied []probe) {
	s.policy("server", `podSelector: {matchLabels: {app: server}}, ingress: [
		{from: [{podSelector: {matchLabels: {app: friend}}},
			{ipBlock: {cidr: 198.51.100.0/24, except: [198.51.100.8/30]}}],
		 ports: [{protocol: UDP, port: 9, endPort: 11}, {port: http}, {protocol: SCTP}]}]`)
	server, friend, stranger := s.run(s.Nodes[0], "server"), s.run(s.Nodes[1], "friend"), s.run(s.Nodes[1], "stranger")
	newTap(s, server.Host)
	allowed, denied = newTap(s, friend.Host).udp(server.Addrs...), newTap(s, stranger.Host).udp(server.Addrs...)
	converge(s, "the policy holds", allowed, denied)
	return allowed, denied
}

// structure lists a node's chains, rules and sets with the kernel's handles,
// which change when anything is written again.
func (s *scene) structure(n *lab.Node) string {
	s.Helper()
	text, err := listTable(n, "--terse", "--handle", "--stateless")
	lab.Must(s, "listing the table", err)
	return text
}

func onlyAPolicysFirstPodChangesChains(s *scene) {
	n := s.Nodes[0]
	s.policy("newcomer", "podSelector: {matchLabels: {app: newcomer}}, egress: [{to: [{namespaceSelector: {}}], "+
		"ports: [{port: dns, protocol: UDP}]}]")
	s.guarded()
	if strings.Contains(s.structure(n), s.namespace+"/newcomer") {
		s.Errorf("a policy that selects no pod of the node has rules there:\n%s", s.structure(n))
	}
	first := s.schedule(n, "first")
	s.API.Patch(podsOf(s.namespace)+"/first", `{"metadata": {"labels": {"app": "newcomer"}}}`)
	s.start(first)
	lab.Eventually(s, "the policy's first pod brings its rules", func() error {
		if !strings.Contains(s.structure(n), s.namespace+"/newcomer") {
			return errors.New("they are missing")
		}
		return nil
	})
	before := s.structure(n)
	pod := s.run(n, "newcomer")
	link := s.hostLink(pod)
	table, err := listTable(n)
	if err != nil || !regexp.MustCompile(link+`" : jump egress-\w+-`+s.namespace+"/newcomer").MatchString(table) {
		s.Errorf("the new pod is not sent to its policy (%v):\n%s", err, table)
	}
	if diff := cmp.Diff(before, s.structure(n)); diff != "" {
		s.Errorf("a new pod changed more than elements:\n%s", diff)
	}
	lab.Must(s, "deleting the pod", pod.Del())
	s.API.Delete(podsOf(s.namespace) + "/" + pod.Name)
	lab.Eventually(s, "the pod's elements are gone", func() error {
		if now, err := listTable(n); err != nil || strings.Contains(now, link) {
			return fmt.Errorf("%s (error: %w)", now, err)
		}
		return nil
	})
	if diff := cmp.Diff(before, s.structure(n)); diff != "" {
		s.Errorf("a deleted pod changed more than elements:\n%s", diff)
	}

	// Hosts save their ruleset with nft and load it at boot, all or nothing.
	saved := filepath.Join(s.TempDir(), "ruleset")
	lab.Must(s, "saving the table", os.WriteFile(saved, []byte(table), 0o600))
	lab.NewHost(s, "restored").Run(testkit.Path("nft"), "--file", saved)
}

func restartOpensNoGapAndDropsNothing(s *scene) {
	n := s.Nodes[0]
	allowed, denied := s.guarded()
	before := s.structure(n)
	stopDenied, stopAllowed := flood(s, denied...), stream(s, allowed...)
	restart(s.Cluster, n, syscall.SIGKILL)
	restart(s.Cluster, n, syscall.SIGTERM)
	stopDenied()
	stopAllowed()
	if diff := cmp.Diff(before, s.structure(n)); diff != "" {
		s.Errorf("a restart wrote rules again:\n%s", diff)
	}
}

func aFlushOpensNoPodAndTheRulesReturn(s *scene) {
	n := s.Nodes[0]
	allowed, denied := s.guarded()
	stop := flood(s, denied...)
	for _, damage := range []string{
		"flush ruleset",
		"flush table inet " + owned.PolicyTable,
		"flush set inet " + owned.PolicyTable + " isolated-ingress",
		"insert rule inet " + owned.PolicyTable + " select-ingress accept",
	} {
		want := ruleLines(s, n)
		nft(n, damage)
		lab.Eventually(s, "the table is back after "+damage, func() error {
			if diff := cmp.Diff(want, ruleLines(s, n)); diff != "" {
				return errors.New(diff)
			}
			return nil
		})
		converge(s, "the policy holds after "+damage, allowed, denied)
	}
	stop()

	// An older release must find nothing that it cannot delete.
	_ = n.Daemon.Stop(syscall.SIGKILL)
	if tables := nft(n, "list tables"); strings.Contains(tables, owned.PolicyCopyTable) {
		s.Errorf("the copy outlives the daemon:\n%s", tables)
	}
	converge(s, "the policy holds with no daemon", allowed, denied)
	s.StartDaemon(n)
	n.WaitReady()
}

func whatGotInWithNoRulesAndNoDaemonIsEnded(s *scene) {
	n := s.Nodes[0]
	s.policy("server", "podSelector: {matchLabels: {app: server}}, "+
		"ingress: [{from: [{podSelector: {matchLabels: {app: friend}}}]}]")
	server, friend, intruder := s.run(n, "server"), s.run(n, "friend"), s.run(n, "intruder")
	newTap(s, server.Host)
	converge(s, "the policy holds", newTap(s, friend.Host).udp(server.Addrs...),
		newTap(s, intruder.Host).udp(server.Addrs...))
	_ = n.Daemon.Stop(syscall.SIGKILL)
	nft(n, "delete table inet "+owned.PolicyTable)
	dial := func(client *lab.Pod) *lab.Session {
		session, err := client.Dial(lab.TCP, echo(server.Addrs[0]), lab.Patience)
		lab.Must(s, "connecting with no rules", err)
		s.Cleanup(func() { _ = session.Close() })
		return session
	}
	allowed, denied := dial(friend), dial(intruder)
	s.StartDaemon(n)
	n.WaitReady()
	lab.Eventually(s, "the intruder's connection ends", func() error {
		if denied.Exchange(lab.Patience) == nil {
			return errors.New("it works")
		}
		return nil
	})
	lab.Must(s, "using the friend's connection", allowed.Exchange(lab.Patience))
}

// packetElements finds the elements of a set that packets fill, and what comes before them in that set.
var packetElements = regexp.MustCompile(`(flags dynamic[^{}]*?)\s+elements = \{[^}]*\}`)

// ruleLines returns what the daemon wrote in the policy table as sorted lines, or nothing if it is missing.
func ruleLines(s *scene, n *lab.Node) []string {
	s.Helper()
	text, err := listTable(n, "--stateless")
	if err != nil {
		return nil
	}
	return slices.Sorted(strings.Lines(packetElements.ReplaceAllString(text, "$1")))
}

func lostRecordsOpenNoPod(s *scene) {
	n := s.Nodes[0]
	allowed, denied := s.guarded()
	stop := flood(s, denied...)
	lose := func() {
		// A rename takes all at once, while the daemon may be rebuilding.
		lab.Must(s, "losing the store",
			os.Rename(filepath.Join(n.DataDir, owned.StoreFolder), filepath.Join(s.TempDir(), "lost")))
	}
	lose()
	s.policy("server", "podSelector: {}, ingress: [{from: [{podSelector: {matchLabels: {app: friend}}}], ports: "+
		"[{protocol: UDP, port: 8}]}]")
	for i := range allowed {
		allowed[i].port = 8
	}
	converge(s, "a change applies with no records", allowed, denied)

	s.run(n, "next") // makes the store again
	_ = n.Daemon.Stop(syscall.SIGKILL)
	lose()
	s.StartDaemon(n)
	n.WaitReady()
	converge(s, "the policy holds after a start with no records", allowed, denied)
	stop()
}

func switchedOffSaysThatPoliciesAreIgnored(s *scene) {
	n := s.Nodes[0]
	allowed, denied := s.guarded()
	restart(s.Cluster, n, syscall.SIGTERM, "--network-policy=false")
	s.API.WaitEvent(n.Name, "NetworkPolicies", "ignored", "--network-policy=false")
	converge(s, "everything passes", append(denied, allowed...), nil)
	lab.Must(s, "adding a pod that the API lacks", n.NewPod(s.namespace+"/unknown").Add())

	// The node turns ready only once its rules are back.
	restart(s.Cluster, n, syscall.SIGTERM)
	_, leaked := try(allowed, denied)
	lab.Must(s, "with enforcement on again", leaked)
}
