package chart

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/podway/podway/internal/lab"
)

// valuesFile returns helm's flag for a file of values, whose numbers are typed otherwise than those of --set.
func valuesFile(t *testing.T, values string) string {
	path := filepath.Join(t.TempDir(), "values.yaml")
	lab.Must(t, "writing the values", os.WriteFile(path, []byte(values), 0o600))
	return "--values=" + path
}

func TestImageIsNamedAsWritten(t *testing.T) {
	digest := "sha256:" + strings.Repeat("0a", 32)
	for flag, want := range map[string]string{
		"--set=image.tag=20240131":                  "podway:20240131",
		"--set=image.tag=1.10":                      "podway:1.10",
		"--set=image.tag=v2,image.digest=" + digest: "podway:v2@" + digest,
		valuesFile(t, "image: {tag: 20240131}"):     "podway:20240131",
		valuesFile(t, "image: {tag: 0}"):            "podway:0",
	} {
		if got := daemonSet(t, flag).Spec.Template.Spec.Containers[0].Image; got != want {
			t.Errorf("%s: the image is %s, want %s", flag, got, want)
		}
	}
	out, err := render(valuesFile(t, "image: {tag: 1.10}"))
	if err == nil || !strings.Contains(out, "put it in quotes") {
		t.Errorf("a tag that YAML has shortened gave %v:\n%s", err, out)
	}
}

const platformValues = `
updateStrategy: {type: OnDelete}
minReadySeconds: 30
priorityClassName: network
tolerations: [{key: edge, operator: Exists}]
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: virtual, operator: DoesNotExist}]}]
podLabels: {team: net, app.kubernetes.io/name: other}
extraEnv: [{name: GOGC, value: "80"}]
clusterCIDRs: [10.244.0.0/16, "fd00:10:244::/56"]
`

func TestPlatformValuesReachThePod(t *testing.T) {
	set := daemonSet(t, valuesFile(t, platformValues)).Spec
	pod, labels := set.Template.Spec, set.Template.Labels
	env := pod.Containers[0].Env
	for value, reached := range map[string]bool{
		"updateStrategy":    set.UpdateStrategy == appsv1.DaemonSetUpdateStrategy{Type: "OnDelete"},
		"minReadySeconds":   set.MinReadySeconds == 30,
		"priorityClassName": pod.PriorityClassName == "network",
		"tolerations":       len(pod.Tolerations) == 1 && pod.Tolerations[0].Key == "edge",
		"affinity":          pod.Affinity != nil && pod.Affinity.NodeAffinity != nil,
		"podLabels":         labels["team"] == "net" && labels["app.kubernetes.io/name"] == "podway",
		"extraEnv":          env[len(env)-1] == corev1.EnvVar{Name: "GOGC", Value: "80"},
	} {
		if !reached {
			t.Errorf("%s did not reach %+v", value, set)
		}
	}
}

func TestUninstallWaitsForNoOne(t *testing.T) {
	set := daemonSet(t, valuesFile(t, platformValues), "--set=uninstall=true").Spec
	if set.UpdateStrategy.Type != appsv1.RollingUpdateDaemonSetStrategyType || set.MinReadySeconds != 0 {
		t.Errorf("got %+v after %d s", set.UpdateStrategy, set.MinReadySeconds)
	}
}

// "helm upgrade --reuse-values" gives the templates only the values that the old release had.
func TestUnsetValuesKeepTheDaemonOnEveryNode(t *testing.T) {
	set := daemonSet(t, "--set=tolerations=null,priorityClassName=null,updateStrategy=null,podLabels=null").Spec
	pod := set.Template.Spec
	if len(pod.Tolerations) != 1 || pod.Tolerations[0] != (corev1.Toleration{Operator: "Exists"}) ||
		pod.PriorityClassName != "system-node-critical" || set.UpdateStrategy.RollingUpdate == nil {
		t.Errorf("got %+v", set)
	}
}

func TestOlderClusterGetsNoAdmissionPolicy(t *testing.T) {
	for version, want := range map[string]bool{"v1.29.9": false, "v1.30.0-eks-1": true, "v1.34.3+k3s1": true} {
		out, err := render("--kube-version="+version, "--set=rangeAllocator.enabled=true,clusterCIDRs={10.244.0.0/16}")
		lab.Must(t, "rendering: "+out, err)
		if got := strings.Contains(out, "ValidatingAdmissionPolicy"); got != want {
			t.Errorf("%s: a policy is rendered: %t, want %t", version, got, want)
		}
	}
}
