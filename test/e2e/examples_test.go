//go:build e2e

package e2e

import (
	"fmt"
	"net/url"
	"os"
	"strings"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/kubelab"
	"github.com/podway/podway/test/internal/report"
)

// Each of the policies in conf/examples opens its own connection, and no other.
func examplePoliciesOpenWhatTheySay(s *scene) {
	api, err := url.Parse(s.APIServer)
	lab.Must(s.t, "reading the API server's address", err)
	s.Kubectl("create", "namespace", "examples")
	s.await("the namespace takes pods", func() error {
		_, err := s.TryKubectl("--namespace=examples", "get", "serviceaccount/default")
		return err
	})
	inNamespace := func(manifest string) string {
		return strings.NewReplacer("metadata: {", "metadata: {namespace: examples, ",
			"\nmetadata:\n", "\nmetadata:\n  namespace: examples\n", "192.168.0.10", api.Hostname()).Replace(manifest)
	}
	const container = tester + ", ports: [{name: webhook, containerPort: 3000}]"
	s.Apply(inNamespace(pod("webhook", "webhook", s.Nodes[1].Name, container, "")))
	webhook, other := s.pods("webhook", 1)[0], s.pods("client", len(s.Nodes))[0]

	inPod := func(script string) func() error {
		return func() error {
			_, err := s.TryKubectl("--namespace=examples", "exec", "webhook", "--", "sh", "-c", script)
			return err
		}
	}
	between := func(from, to peer) func() error {
		return func() error {
			t := trips(from, to.addrs, report.Port, to, true)[0]
			return t.make(report.Errand{Count: 1, Timeout: refusalTimeout})
		}
	}
	connections := map[string]func() error{
		"allow-dns":        inPod("timeout 1 nslookup -type=a kubernetes.default.svc.cluster.local."),
		"allow-api-server": inPod("nc -w 1 10.96.0.1 443 -e true"),
		"allow-webhook": func() error {
			_, err := s.TryKubectl("--request-timeout="+refusalTimeout.String(), "get",
				"--raw=/api/v1/namespaces/examples/pods/webhook:3000/proxy/")
			return err
		},
		"from another pod": between(other, webhook),
		"to another pod":   between(webhook, other),
	}
	for _, name := range []string{"from another pod", "to another pod"} {
		s.await(name+" passes with no policy", connections[name])
	}
	apply := func(name string) {
		example, err := os.ReadFile(kubelab.Repo("conf/examples/" + name + ".yaml"))
		lab.Must(s.t, "reading an example", err)
		s.Apply(inNamespace(string(example)))
	}
	closed := func(name string) error {
		if connections[name]() == nil {
			return fmt.Errorf("%s passes", name)
		}
		return nil
	}
	apply("default-deny")
	s.await("the pod is closed", func() error { return closed("from another pod") })
	for _, name := range []string{"allow-dns", "allow-api-server", "allow-webhook"} {
		lab.Must(s.t, "before its policy", closed(name))
		apply(name)
		s.await(name+" passes", connections[name])
	}
	for _, name := range []string{"from another pod", "to another pod"} {
		lab.Must(s.t, "with all the examples", closed(name))
	}
	s.Kubectl("--namespace=examples", "delete", "pods,networkpolicies", "--all")
}
