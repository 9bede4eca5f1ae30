package check

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/podway/podway/daemon/internal/ctl/diagnose/check/inpod"
	"github.com/podway/podway/daemon/internal/ctl/reach/access"
	"github.com/podway/podway/daemon/internal/report/status"
	"github.com/podway/podway/daemon/internal/source/kube"
)

// tryRealPod has the kubelet and the container runtime start a pod on a member, as they would any other.
func (g *group) tryRealPod(ctx context.Context, m *member) {
	skip := func(why string) { m.untried = append(m.untried, "A real pod, DNS, Services and egress: "+why+".") }
	switch {
	case !g.RealPods:
		skip("--pods is false")
		return
	case g.API == nil:
		skip("there is no API server")
		return
	case m.runtimeFails():
		skip("the runtime does not use Podway")
		return
	}
	daemon, err := g.API.RunningDaemonPod(ctx, g.Namespace, m.name)
	if err != nil {
		skip("there is no Podway pod to take the image from")
		return
	}
	pod := &corev1.Pod{}
	err = g.API.Core.Post().Namespace(g.Namespace).Resource("pods").Body(g.podBeside(daemon)).Timeout(access.Timeout).
		Do(ctx).Into(pod)
	if err != nil {
		skip("it could not be created: " + err.Error())
		return
	}
	defer g.deletePod(context.WithoutCancel(ctx), m, pod.Name)

	ended, why := g.awaitEnd(ctx, pod)
	var outcome inpod.Outcome
	switch {
	case ended == nil:
		m.find(PodDoesNotStart, "A pod on "+m.name+" did not run to its end: "+why, startRemedy(why))
	case strings.Contains(ended.Message, "unknown command"):
		m.realPod = true
		m.untried = append(m.untried, "DNS, Services and egress: the node's release of Podway is too old for that.")
	case json.Unmarshal([]byte(ended.Message), &outcome) != nil:
		m.find(PodDoesNotStart, fmt.Sprintf("A pod on %s ended with %s: %s", m.name, ended.Reason, ended.Message),
			startRemedy(ended.Message))
	default:
		m.realPod = true
		g.judgeRealPod(ctx, m, pod.Name, outcome)
	}
}

// podBeside returns a pod with the daemon's image and node, which the "restricted" Pod Security Standard admits.
func (g *group) podBeside(daemon corev1.Pod) *corev1.Pod {
	podwayd, _ := access.DaemonContainer(daemon.Spec)
	command := []string{"podwayctl", inpod.Command}
	if g.Egress != "" {
		command = append(command, "--", g.Egress)
	}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			GenerateName: "podwayctl-check-",
			Labels:       map[string]string{realPodLabel: realPodName},
			// If this process is killed, the pod goes with the daemon's.
			OwnerReferences: []metav1.OwnerReference{
				{APIVersion: "v1", Kind: "Pod", Name: daemon.Name, UID: daemon.UID},
			},
		},
		Spec: corev1.PodSpec{
			NodeName:                      daemon.Spec.NodeName,
			Tolerations:                   []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			RestartPolicy:                 corev1.RestartPolicyNever,
			ImagePullSecrets:              daemon.Spec.ImagePullSecrets,
			AutomountServiceAccountToken:  new(false),
			TerminationGracePeriodSeconds: new(int64(1)),
			Containers: []corev1.Container{{
				Name: "check", Image: podwayd.Image, ImagePullPolicy: corev1.PullIfNotPresent, Command: command,
				TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
				Resources: corev1.ResourceRequirements{
					// It asks for nothing, so that a busy node admits it.
					Requests: corev1.ResourceList{corev1.ResourceMemory: resource.Quantity{}},
					Limits:   corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("128Mi")},
				},
				SecurityContext: &corev1.SecurityContext{
					RunAsNonRoot: new(true), RunAsUser: new(int64(65534)), AllowPrivilegeEscalation: new(false),
					Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
					SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
				},
			}},
		},
	}
}

func (g *group) deletePod(ctx context.Context, m *member, name string) {
	err := g.API.Core.Delete().Namespace(g.Namespace).Resource("pods").Name(name).Timeout(access.Timeout).Do(ctx).
		Error()
	if err != nil {
		m.notes = append(m.notes, fmt.Sprintf("The pod %s/%s could not be deleted: %v", g.Namespace, name, err))
	}
}

// awaitEnd returns how the pod's container ended, or else what keeps it from that.
func (g *group) awaitEnd(ctx context.Context, pod *corev1.Pod) (ended *corev1.ContainerStateTerminated, why string) {
	// The kubelet takes a few seconds anyway, and Events are costly to read.
	const pollsPerWarning = 5
	deadline := time.Now().Add(g.PodTimeout)
	for poll := 1; ctx.Err() == nil && time.Now().Before(deadline); poll++ {
		time.Sleep(time.Second)
		var now corev1.Pod
		err := g.API.Core.Get().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).Timeout(access.Timeout).
			Do(ctx).Into(&now)
		if err != nil {
			why = err.Error()
			continue
		}
		for _, container := range now.Status.ContainerStatuses {
			if container.State.Terminated != nil {
				return container.State.Terminated, ""
			}
		}
		if now.Status.Phase == corev1.PodFailed {
			return nil, now.Status.Message
		}
		if now.Status.Phase == corev1.PodPending && poll%pollsPerWarning == 0 {
			why, _ = g.API.LastWarning(ctx, pod) // without the right to read Events, there is only the time to tell
			if kube.SearchedFolders(why) != nil {
				return nil, why
			}
		}
	}
	return nil, cmp.Or(why, "it took longer than --pod-timeout, "+g.PodTimeout.String())
}

func startRemedy(why string) string {
	if folders := kube.SearchedFolders(why); folders != nil {
		return "The container runtime looks for plugins in another folder. Set the chart's value cni.binDir to " +
			folders[0] + "."
	}
	return "See the logs of the node's kubelet and container runtime. \"podwayctl preflight --host\" there checks " +
		"the runtime's folders."
}

func (g *group) judgeRealPod(ctx context.Context, m *member, pod string, outcome inpod.Outcome) {
	for _, address := range outcome.Addresses {
		if !slices.ContainsFunc(m.status.Ranges, func(r status.Range) bool { return r.Range.Contains(address) }) {
			m.find(ForeignCNIConfig, fmt.Sprintf("A new pod on %s got %s, which is in none of its pod ranges.",
				m.name, address), foreignRemedy)
		}
	}

	var dropped map[string]status.Drop
	if outcome.Service+outcome.DNS+outcome.Egress != "" {
		dropped = g.dropsFrom(ctx, m, pod)
	}
	judge := func(failure, protocol string, cause Cause, tried, remedy string) {
		drop, refused := dropped[protocol]
		switch {
		case failure == "":
		case refused:
			m.blamePolicy("A pod on "+m.name+" "+tried, drop)
		default:
			m.find(cause, "A pod on "+m.name+" "+tried+": "+failure,
				remedy+` Policies apply to this pod too; "podwayctl drops" shows what they refuse.`)
		}
	}
	judge(outcome.Service, "TCP", ServiceFails, "does not reach the API server's ClusterIP", proxyRemedy)
	judge(outcome.DNS, "UDP", DNSFails, "cannot resolve a Service's name",
		"See that the DNS pods are ready: kubectl -n kube-system get pods -l k8s-app=kube-dns.")
	judge(outcome.Egress, "TCP", EgressFails, "does not reach "+g.Egress,
		"Try it from the node itself. If that works, \"podwayctl status\" shows whether pods are masqueraded; "+
			"if they are not, the network needs a route back to them.")
	if g.Egress == "" {
		m.untried = append(m.untried, "Egress: name a server outside the cluster with --egress HOST:PORT.")
	}
}
