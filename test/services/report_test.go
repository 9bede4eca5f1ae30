package services

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"regexp"
	"strings"
	"syscall"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

func get(client *http.Client, url string) (status int, body string) {
	response, err := client.Get(url)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(text)
}

func (s *scene) expectHTTP(to netip.Addr, port uint16, path string, want int, words ...string) {
	s.Helper()
	url := "http://" + netip.AddrPortFrom(to, port).String() + path
	lab.Eventually(s, fmt.Sprintf("%s answers %d %q", url, want, words), func() error {
		if status, body := get(s.visitors[0].HTTP(), url); status != want || !testkit.ContainsAll(body, words...) {
			return fmt.Errorf("it answers %d %s", status, body)
		}
		return nil
	})
}

// expectEvent waits until the Events on a Service have all the words.
func (s *scene) expectEvent(service string, words ...string) {
	s.Helper()
	lab.Eventually(s, fmt.Sprintf("an Event on %s says %q", service, words), func() error {
		path := "/api/v1/events?fieldSelector=involvedObject.name=" + service
		events, err := s.api.Request(http.MethodGet, path, "", "")
		if err == nil && !testkit.ContainsAll(string(events), words...) {
			err = fmt.Errorf("there are %s", events)
		}
		return err
	})
}

func (s *scene) podwayctl(n *lab.Node, args ...string) string {
	out, _ := n.Try(testkit.Bin("podwayctl"), append(args, "--data-dir", n.DataDir)...)
	return out
}

func decode[T any](s *scene, text string) (value T) {
	s.Helper()
	lab.Must(s, "decoding "+text, json.Unmarshal([]byte(text), &value))
	return value
}

func offNeedsNoRightsAndOnNamesThem(s *scene) {
	n := s.Nodes[0]
	testkit.WaitWell(s, n)
	if out := s.podwayctl(n, "services"); hasTable(n) || !testkit.ContainsAll(out, "off", "serviceProxy.enabled") {
		s.Errorf("the table exists: %t; podwayctl says: %s", hasTable(n), out)
	}
	_ = n.Daemon.Stop(syscall.SIGTERM)
	s.StartDaemon(n, proxyFlag)
	testkit.WaitProblem(s, n, "forbidden", "serviceProxy.enabled")
	s.expectHTTP(n.Addrs[0], 10256, "/livez", http.StatusServiceUnavailable)
	s.restart(n)
}

func healthCheckNodePortCountsLocalEndpoints(s *scene) {
	v := s.newService(localBalancer, s.pods[0][:]...)
	for _, addr := range s.Nodes[0].Addrs {
		s.expectHTTP(addr, v.health, "/healthz", http.StatusOK, `"localEndpoints":2`, v.name)
	}
	s.expectHTTP(s.Nodes[1].Addrs[0], v.health, "/healthz", http.StatusServiceUnavailable, `"localEndpoints":0`)
	s.setSlice(v, "main", targetPort, member{s.pods[0][0], draining})
	s.expectHTTP(s.Nodes[0].Addrs[0], v.health, "/healthz", http.StatusServiceUnavailable)
	s.expect(s.visitors[0].Host, v.outside(), "a1")
	s.api.Delete(servicesPath + v.name)
	s.expectHTTP(s.Nodes[0].Addrs[0], v.health, "/healthz", 0, "refused")
}

func healthCheckNodePortPassesAnInputPolicyOfDrop(s *scene) {
	n := s.Nodes[1]
	both := func(args string) string { return n.Sh("iptables " + args + "; ip6tables " + args) }
	both("-A INPUT ! -i eth0 -j ACCEPT")
	both("-A INPUT ! -p tcp -j ACCEPT")
	both("-A INPUT -p tcp ! --syn -j ACCEPT")
	both("-P INPUT DROP")
	defer both("-F INPUT")
	defer both("-P INPUT ACCEPT")

	v := s.newService(localBalancer, s.pods[1][0])
	for _, addr := range n.Addrs {
		s.expectHTTP(addr, v.health, "/healthz", http.StatusOK)
	}
	if a := probe(s.visitors[0].Host, lab.TCP, at(n.Addrs, 10256)[0], silence/4); a.who != dropped {
		s.Errorf("another port is not closed: %s", a.who)
	}
	rule := fmt.Sprintf("-p tcp -m tcp --dport %d -m comment", v.health)
	if rules := both("-S INPUT"); strings.Count(rules, rule) != 2 {
		s.Errorf("iptables does not show %q in each family:\n%s", rule, rules)
	}
	s.api.Delete(servicesPath + v.name)
	lab.Eventually(s, "the rule goes with the Service", func() error {
		if rules := both("-S INPUT"); strings.Contains(rules, rule) {
			return errors.New(rules)
		}
		return nil
	})
}

func healthzFailsOnANodeThatIsLeaving(s *scene) {
	addr := s.Nodes[1].Addrs[0]
	s.expectHTTP(addr, 10256, "/healthz", http.StatusOK)
	s.api.Patch("/api/v1/nodes/node2",
		`{"spec": {"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]}}`)
	s.expectHTTP(addr, 10256, "/healthz", http.StatusServiceUnavailable, `"nodeEligible":false`)
	s.expectHTTP(addr, 10256, "/livez", http.StatusOK)
}

func podwayctlListsEndpointsAndCauses(s *scene) {
	n, served, empty := s.Nodes[0], s.newService(localBalancer, s.pods[1][0]), s.newService("")
	s.expect(s.pods[0][0].Host, served.outside(), "a2")
	s.expect(s.pods[0][0].Host, empty.inside(), refused)
	out := s.podwayctl(n, "services", "default/"+served.name, empty.name)
	for _, row := range []string{
		fmt.Sprintf(`default/%s +ClusterIP +%s/TCP +%s:8080\n`, served.name, served.inside()[0], s.pods[1][0].addrs[0]),
		`from outside +dropped: Local`,
		fmt.Sprintf(`%s/UDP +refused: no ready endpoint`, empty.inside()[0]),
	} {
		if !regexp.MustCompile(row).MatchString(out) {
			s.Errorf("no row matches %q:\n%s", row, out)
		}
	}
	if listed := decode[[]struct{ Name string }](s,
		s.podwayctl(n, "services", "-o", "json", empty.name)); len(listed) != 1 {
		s.Errorf("one Service was asked for, and these are listed: %v", listed)
	}
	_, metrics := get(n.HTTP(), lab.HealthURL+"/metrics")
	if !regexp.MustCompile(`podway_service_frontends{outcome="refused"} [1-9]`).MatchString(metrics) {
		s.Error("the metrics count no frontend that refuses")
	}
}
