package calicolab

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
)

// programs has the command of each of the operator's containers whose real program runs.
var programs = map[string][]string{
	"calico-node":             {"/bin/bash", "-ec", enterNode + runServices},
	"install-cni":             {"/bin/bash", "-ec", "mkdir -p /opt/cni/bin; exec /real/install"},
	"calico-typha":            {"/real/calico-typha"},
	"calico-apiserver":        {"/real/apiserver"},
	"calico-kube-controllers": {"/real/kube-controllers", "-status-file=/dev/shm/status.json"},
}

// Admit is a mutating webhook for the DaemonSets and Deployments of Calico's operator. The lab has none of their
// images, and allows no privileged pod.
func Admit(w http.ResponseWriter, r *http.Request) {
	var review admissionv1.AdmissionReview
	var object struct {
		Spec struct{ Template corev1.PodTemplateSpec }
	}
	err := json.NewDecoder(r.Body).Decode(&review)
	if err == nil {
		err = json.Unmarshal(review.Request.Object.Raw, &object)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	pod := &object.Spec.Template.Spec
	if !strings.HasSuffix(pod.Containers[0].Image, ":lab") {
		fitToLab(pod)
	}
	spec, _ := json.Marshal(pod)
	review.Response = &admissionv1.AdmissionResponse{
		UID: review.Request.UID, Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch),
		Patch: []byte(`[{"op": "replace", "path": "/spec/template/spec", "value": ` + string(spec) + `}]`),
	}
	_ = json.NewEncoder(w).Encode(review)
}

// fitToLab keeps the operator's settings, accounts, certificates and placement. The tester stands in for Goldmane,
// Whisker and the CSI driver. The init containers that mount cgroups and install a volume plugin are left out.
func fitToLab(pod *corev1.PodSpec) {
	isAbsent := func(c corev1.Container) bool { return programs[c.Name] == nil }
	pod.InitContainers = slices.DeleteFunc(pod.InitContainers, isAbsent)
	if isAbsent(pod.Containers[0]) {
		pod.Containers = []corev1.Container{{Name: "tester", Image: "tester:lab"}}
		return
	}
	mounts := addVolumes(pod, programPaths())
	for _, containers := range [][]corev1.Container{pod.InitContainers, pod.Containers} {
		for i := range containers {
			c := &containers[i]
			c.Image, c.Command, c.SecurityContext.Privileged = "pause:lab", programs[c.Name], nil
			c.VolumeMounts = append(c.VolumeMounts, mounts...)
		}
	}
	switch c := &pod.Containers[0]; c.Name {
	case "calico-node":
		confineNode(pod, c)
	case "calico-kube-controllers":
		c.ReadinessProbe, c.LivenessProbe = nil, nil
	default:
		c.ReadinessProbe.PeriodSeconds = probeSeconds
	}
}

func confineNode(pod *corev1.PodSpec, c *corev1.Container) {
	c.SecurityContext = nodeRights()
	c.VolumeMounts = slices.DeleteFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool {
		return m.MountPath == "/lib/modules" || m.MountPath == "/sys/fs/bpf"
	})
	c.VolumeMounts = append(c.VolumeMounts, addVolumes(pod, map[string]string{"/host/net": "/proc/sys/net"})...)
	c.Env = slices.DeleteFunc(c.Env, func(v corev1.EnvVar) bool { return confinedFelix[v.Name] != "" })
	c.Env = append(c.Env, variables(confinedFelix)...)
	c.Lifecycle.PreStop.Exec.Command[0], c.ReadinessProbe.Exec.Command[0] = "/real/calico-node", "/real/calico-node"
	c.ReadinessProbe.PeriodSeconds = probeSeconds
}
