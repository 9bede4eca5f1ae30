package check

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/podway/podway/daemon/internal/ctl/diagnose/check/trial"
	"github.com/podway/podway/daemon/internal/ctl/reach/access"
	"github.com/podway/podway/daemon/internal/ctl/reach/session"
)

// proxyPatience is how long a proxy may take to learn of a new Service.
const proxyPatience = 30 * time.Second

const proxyRemedy = "See that kube-proxy runs on the node, and read its log; or, with Podway's own proxy, run " +
	"\"podwayctl services\" there."

// tryNodePort makes a Service for one member's trial pod, and has each member's pod use its node's NodePort.
func (g *group) tryNodePort(ctx context.Context) {
	first := slices.IndexFunc(g.members, func(m *member) bool { return m.out == nil })
	if first < 0 || !g.RealPods || g.API == nil {
		return // tryRealPod says that Services were not tried
	}
	server := g.members[first]
	daemon, err := g.API.RunningDaemonPod(ctx, g.Namespace, server.name)
	if err != nil {
		return
	}
	service, err := g.createService(ctx, daemon)
	if err == nil {
		defer g.deleteService(context.WithoutCancel(ctx), server, service.Name)
		err = g.createSlice(ctx, service, server)
	}
	if err != nil {
		server.untried = append(server.untried, "A NodePort: its Service could not be created: "+err.Error()+".")
		return
	}
	g.each(func(m *member) {
		node := m.site.Listener(trial.Node, isIPv6(service)).Addr()
		if m.out != nil || !node.IsValid() {
			return
		}
		to := netip.AddrPortFrom(node, uint16(service.Spec.Ports[0].NodePort))
		if failure := g.connect(ctx, m, to); failure != "" {
			m.find(NodePortFails, fmt.Sprintf("A pod on %s does not reach a pod on %s through the NodePort %s: %s",
				m.name, server.name, to, failure), proxyRemedy+" It may open NodePorts only on other addresses.")
		}
	})
}

func isIPv6(s *corev1.Service) bool { return s.Spec.IPFamilies[0] == corev1.IPv6Protocol }

func (g *group) connect(ctx context.Context, m *member, to netip.AddrPort) (failure string) {
	probe := trial.Probe{From: trial.Pod, To: to, Size: trial.SmallPing, Timeout: g.Timeout}
	for deadline := time.Now().Add(proxyPatience); ; time.Sleep(time.Second / 4) {
		results, err := session.Send.Call(ctx, m.session, []trial.Probe{probe})
		if err != nil || len(results) != 1 {
			return fmt.Sprint("the node gave no result: ", err)
		}
		if results[0].TCPError == "" || time.Now().After(deadline) {
			return results[0].TCPError
		}
	}
}

// createService makes one that goes with the daemon's pod, should this process be killed.
func (g *group) createService(ctx context.Context, daemon corev1.Pod) (*corev1.Service, error) {
	owner := metav1.OwnerReference{APIVersion: "v1", Kind: "Pod", Name: daemon.Name, UID: daemon.UID}
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			GenerateName: "podwayctl-check-", OwnerReferences: []metav1.OwnerReference{owner},
		},
		Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeNodePort, Ports: []corev1.ServicePort{{Port: 80}}},
	}
	request := g.API.Core.Post().Namespace(g.Namespace).Resource("services").Body(service)
	return service, request.Timeout(access.Timeout).Do(ctx).Into(service)
}

func (g *group) createSlice(ctx context.Context, s *corev1.Service, server *member) error {
	listener := server.site.Listener(trial.Pod, isIPv6(s))
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{
			Name: s.Name, Labels: map[string]string{discoveryv1.LabelServiceName: s.Name},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Service", Name: s.Name, UID: s.UID}},
		},
		AddressType: discoveryv1.AddressType(s.Spec.IPFamilies[0]),
		Ports:       []discoveryv1.EndpointPort{{Name: new(""), Port: new(int32(listener.Port()))}},
		Endpoints:   []discoveryv1.Endpoint{{Addresses: []string{listener.Addr().String()}, NodeName: &server.name}},
	}
	request := g.API.Discovery.Post().Namespace(g.Namespace).Resource("endpointslices").Body(slice)
	return request.Timeout(access.Timeout).Do(ctx).Error()
}

func (g *group) deleteService(ctx context.Context, m *member, name string) {
	request := g.API.Core.Delete().Namespace(g.Namespace).Resource("services").Name(name)
	if err := request.Timeout(access.Timeout).Do(ctx).Error(); err != nil {
		m.notes = append(m.notes, fmt.Sprintf("The Service %s/%s could not be deleted: %v", g.Namespace, name, err))
	}
}
