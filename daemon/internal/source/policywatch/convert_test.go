package policywatch

import (
	"net/netip"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"sigs.k8s.io/yaml"

	"github.com/podway/podway/daemon/internal/model/policy"
)

func parse[T any](t *testing.T, text string) *T {
	t.Helper()
	object := new(T)
	if err := yaml.Unmarshal([]byte(text), object); err != nil {
		t.Fatal(err)
	}
	return object
}

func TestUnreadablePeersAndPortsAllowNothing(t *testing.T) {
	t.Parallel()
	p := Policy(parse[networkingv1.NetworkPolicy](t, `
spec:
  ingress:
  - from: [{serviceAccountSelector: {}}, {ipBlock: {cidr: bad}}, {ipBlock: {cidr: 10.0.0.0/8, except: [bad]}}]
    ports: [{protocol: QUIC}, {port: 65616}, {port: 90, endPort: 80}]`))
	if got := p.Rules[policy.Ingress]; !reflect.DeepEqual(got, []policy.Rule{{}}) {
		t.Errorf("got %+v, want one rule that allows nothing", got)
	}
}

func TestCIDRsAreReadAsTheAPIServerReadsThem(t *testing.T) {
	t.Parallel()
	for _, text := range []string{"10.1.2.0/24", "010.001.002.000/24", "10.1.2.3/24", "::ffff:10.1.2.0/120"} {
		if got, ok := prefix(text); !ok || got != netip.MustParsePrefix("10.1.2.0/24") {
			t.Errorf("%s: got %s, %t", text, got, ok)
		}
	}
}

func TestPod(t *testing.T) {
	t.Parallel()
	if p := Pod(parse[corev1.Pod](t, `spec: {hostNetwork: true}`)); p != nil {
		t.Errorf("a host-network pod became %+v", p)
	}
	for phase, want := range map[string]int{"Pending": 1, "Running": 1, "Succeeded": 0, "Failed": 0} {
		if p := Pod(parse[corev1.Pod](t,
			`status: {podIPs: [{ip: 10.0.0.2}], phase: `+phase+`}`)); len(p.Addrs) != want {
			t.Errorf("a pod in phase %s has the addresses %v", phase, p.Addrs)
		}
	}
	if p := Pod(parse[corev1.Pod](t,
		`metadata: {uid: api, annotations: {kubernetes.io/config.mirror: kubelet}}`)); p.UID != "kubelet" {
		t.Errorf("a static pod has the UID %q, which the runtime is never given", p.UID)
	}
	p := Pod(parse[corev1.Pod](t, `
spec:
  containers: [{ports: [{containerPort: 1}]}]
  initContainers:
  - {ports: [{name: setup, containerPort: 2}]}
  - {ports: [{name: proxy, containerPort: 3}], restartPolicy: Always}`))
	if want := []policy.NamedPort{
		{PortName: policy.PortName{Protocol: policy.TCP, Name: "proxy"}, Port: 3},
	}; !reflect.DeepEqual(p.Ports, want) {
		t.Errorf("got the named ports %v, want the sidecar's alone", p.Ports)
	}
}
