package policy

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/internal/owned"
	"github.com/podway/podway/test/testkit"
)

// drop is what the tests read of a line of "podwayctl drops -o json".
type drop struct {
	From, To   struct{ Pod struct{ Name string } }
	Direction  string
	Port       uint16
	Count      int
	DryRun     bool
	DeniedBy   string
	IsolatedBy []struct{ Name string }
}

func (d drop) String() string {
	return fmt.Sprintf("%s %s>%s:%d dry-run=%t %v%s",
		d.Direction, d.From.Pod.Name, d.To.Pod.Name, d.Port, d.DryRun, d.IsolatedBy, d.DeniedBy)
}

func (s *scene) dropsArgs(n *lab.Node, flags ...string) []string {
	return append([]string{"drops", "--data-dir", n.DataDir, "-n", s.namespace}, flags...)
}

func (s *scene) drops(n *lab.Node, flags ...string) (drops []drop) {
	s.Helper()
	for line := range strings.Lines(n.Run(testkit.Bin("podwayctl"),
		s.dropsArgs(n, append(flags, "-o", "json")...)...)) {
		var d drop
		lab.Must(s, "decoding "+line, json.Unmarshal([]byte(line), &d))
		drops = append(drops, d)
	}
	return drops
}

// waitDrop sends the probes until a node shows a drop.
func (s *scene) waitDrop(n *lab.Node, probes []probe, want string) {
	s.Helper()
	lab.Eventually(s, "podwayctl shows "+want, func() error {
		for _, p := range probes {
			p.send()
		}
		drops := s.drops(n)
		if !slices.ContainsFunc(drops, func(d drop) bool { return d.String() == want }) {
			return fmt.Errorf("it shows %v", drops)
		}
		return nil
	})
}

func dropsAreNamedAndAFloodHidesNone(s *scene) {
	n := s.Nodes[0]
	s.policy("deny", "podSelector: {}, policyTypes: [Ingress]")
	server, loud, quiet := s.run(n, "server"), s.run(n, "loud"), s.run(s.Nodes[2], "quiet")
	loudTap, quietTap := newTap(s, loud.Host), newTap(s, quiet.Host)
	s.waitDrop(n, quietTap.udp(server.Addrs[1]), "ingress quiet>server:9 dry-run=false [{deny}]")
	follower := n.Start(exec.Command(testkit.Bin("podwayctl"), s.dropsArgs(n, "--follow", "--pod", "quiet")...))

	const floodSize = 3000
	for i := range uint16(floodSize) {
		loudTap.udpPort(1000+i%8, server.Addrs[0])[0].send()
		if i == floodSize-100 {
			quietTap.udpPort(77, server.Addrs[0])[0].send()
		}
	}
	s.waitDrop(n, nil, "ingress quiet>server:77 dry-run=false [{deny}]")
	logged := 0
	for _, d := range s.drops(n, "--pod", s.namespace+"/loud") {
		logged += d.Count
	}
	if logged < 50 || logged > floodSize/2 {
		s.Errorf("%d packets of the flood were logged, want its burst and at most half of %d", logged, floodSize)
	}
	lab.Eventually(s, "--follow shows the new drop, and only those of its pod", func() error {
		if out := follower.Output(); !testkit.ContainsAll(out, "77/UDP", "isolated by") ||
			strings.Contains(out, "loud") {
			return fmt.Errorf("it shows %s", out)
		}
		return nil
	})
	lab.Must(s, "interrupting --follow", follower.Stop(syscall.SIGINT))

	response, err := n.HTTP().Get("http://127.0.0.1:9762/metrics")
	lab.Must(s, "scraping", err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	lab.Must(s, "reading the metrics", err)
	_, value, _ := strings.Cut(string(page), `podway_policy_namespace_drops_total{namespace="`+s.namespace+`"}`)
	var counted int
	if _, err := fmt.Sscan(value, &counted); err != nil || counted <= floodSize {
		s.Errorf("the metric counts %d drops, want more than %d: %v", counted, floodSize, err)
	}
}

func dropsOfAllNodesAreGathered(s *scene) {
	s.policy("deny", "podSelector: {}, policyTypes: [Egress]")
	script := "case $1 in\n"
	for _, n := range s.Nodes {
		probes := newTap(s, s.run(n, n.Name).Host).udp(s.OutsideAddrs[0])
		s.waitDrop(n, probes, "egress "+n.Name+">:9 dry-run=false [{deny}]")
		script += fmt.Sprintf("%s) exec %s session --data-dir %s;;\n", n.Name, testkit.Bin("podwayctl"), n.DataDir)
	}
	enter := filepath.Join(s.TempDir(), "enter")
	lab.Must(s, "writing the script", os.WriteFile(enter, []byte(script+"esac\n"), 0o600))
	got := s.drops(s.Nodes[0], "--kubeconfig", s.API.Kubeconfig(testkit.AdminToken), "--exec", "sh "+enter+" {node}")
	for _, n := range s.Nodes {
		if !slices.ContainsFunc(got, func(d drop) bool { return d.From.Pod.Name == n.Name }) {
			s.Errorf("%v lacks the drop on %s", got, n.Name)
		}
	}
}

func dryRunRefusesNothingAndItsSuggestionAdmits(s *scene) {
	n := s.Nodes[0]
	annotate := func(value string) {
		for _, np := range testkit.Get[networkingv1.NetworkPolicyList](s.API, policiesOf(s.namespace)).Items {
			s.API.Patch(policiesOf(s.namespace)+"/"+np.Name,
				fmt.Sprintf(`{"metadata": {"annotations": {%q: %s}}}`, owned.DryRunAnnotation, value))
		}
	}
	s.policy("deny", denyAll)
	annotate(`"true"`)
	client, server := s.run(n, "client"), s.run(n, "server")
	newTap(s, server.Host)
	tp := newTap(s, client.Host)
	used := tp.udp(server.Addrs...)
	converge(s, "a dry run passes everything", used, nil)
	s.waitDrop(n, used, "egress client>server:9 dry-run=true [{deny}]")
	s.waitDrop(n, used, "ingress client>server:9 dry-run=true [{deny}]")

	suggested := n.Run(testkit.Bin("podwayctl"), s.dropsArgs(n, "--suggest")...)
	if strings.Count(suggested, owned.DryRunAnnotation) != 2 {
		s.Fatalf("want two policies that keep the dry run, got:\n%s", suggested)
	}
	s.API.Apply(suggested)
	annotate("null")
	converge(s, "the suggestion admits what was used, and no more", used, tp.udpPort(10, server.Addrs...))
}

func dryRunFlagRefusesNothing(s *scene) {
	n := s.Nodes[0]
	s.policy("deny", denyAll)
	client, server := s.run(n, "client"), s.run(n, "server")
	newTap(s, server.Host)
	probes := newTap(s, client.Host).udp(server.Addrs...)
	restart(s.Cluster, n, syscall.SIGTERM, "--network-policy=dry-run")
	converge(s, "everything passes", probes, nil)
	s.waitDrop(n, probes, "ingress client>server:9 dry-run=true [{deny}]")
	restart(s.Cluster, n, syscall.SIGTERM, "--network-policy")
	converge(s, "the policy holds again", nil, probes)
	if _, err := n.Try(testkit.Path("nft"), "list table inet "+owned.PolicyDryRunTable); err == nil {
		s.Error("the dry run's table outlived its daemon")
	}
}
