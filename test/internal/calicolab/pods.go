package calicolab

import (
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// RealFlanneld is the path of flannel's own daemon, if there is one.
var RealFlanneld = os.Getenv("PODWAY_LAB_FLANNELD")

// Kubeconfig is where Calico's pods and its plugin expect their credentials on a node.
const Kubeconfig = "/etc/cni/net.d/calico-kubeconfig"

// Backend is how Calico joins its nodes.
type Backend string

// The values of CALICO_NETWORKING_BACKEND. Under Canal, flannel joins the nodes.
const (
	VXLAN Backend = "vxlan"
	BIRD  Backend = "bird"
	Canal Backend = "none"
)

// Install is Calico's real programs as the pods of a cluster. They have no image, and run from the node's files.
type Install struct {
	Backend Backend
	// Pools have IPv4 first.
	Pools []netip.Prefix
	// Legacy has Felix use legacy iptables.
	Legacy bool
}

// Name is that of the DaemonSet. Canal has RKE2's names, flags and folders.
func (i Install) Name() string {
	if i.Backend == Canal {
		return "rke2-canal"
	}
	return "calico-node"
}

// openNet makes the namespace's own settings writable. All else in /proc/sys and /sys stays read-only, and the
// cgroups are hidden. No program can load a module.
const openNet = `mount --bind /host/net /proc/sys/net; mount -t tmpfs tmpfs /sys/fs
mkdir /sys/fs/bpf /tools; mount -t bpf bpf /sys/fs/bpf
ln -s /usr/sbin/ip*tables* /usr/sbin/ipset /usr/sbin/nft /usr/sbin/conntrack /usr/bin/ip /tools
`

// enterNode names the protocols for ipset, which the operator's policies need.
const enterNode = openNet + `printf 'tcp 6 TCP\nudp 17 UDP\n' >/etc/protocols
export PATH=/tools:/real:/usr/bin
calico-node -startup
`

// writeConflist stands in for the init container install-cni.
const writeConflist = `printf %s "$CONFLIST" | sed "s/NODENAME/$NODENAME/" >/etc/cni/net.d/.new
mv /etc/cni/net.d/.new /etc/cni/net.d/$CONFLIST_NAME
`

// runServices starts what the image of calico-node does. Felix ends when its settings change, and is started again.
const runServices = `calico-node -allocate-tunnel-addrs -allocate-tunnel-addrs-run-once
supervise() { while true; do "$@" || sleep 1; done & }
supervise calico-node -node-services
supervise calico-node -felix
if [ $CALICO_NETWORKING_BACKEND = bird ]; then
  mkdir -p /etc/calico; cp -r /real/confd /etc/calico
  printf '#!/bin/sh\nkill -HUP $(cat /$2.pid)\n' >/tools/sv; chmod +x /tools/sv
  supervise calico-node -confd
  supervise bird -R -f -P /bird.pid -s /var/run/calico/bird.ctl -c /etc/calico/confd/config/bird.cfg
fi
trap exit TERM; wait`

// runFlanneld keeps subnet.env inside the container, as Canal does. The route stands in for --ip-blackhole-route, which
// RKE2 passes to a flanneld that has it.
const runFlanneld = openNet + `(until . /run/flannel/subnet.env; do sleep 1; done
ip route add blackhole ${FLANNEL_SUBNET/.1\//.0/}) 2>/dev/null &
printf %s "$NET_CONF" >/net-conf.json
PATH=/tools exec /flanneld --ip-masq --kube-subnet-mgr --iptables-forward-rules=false \
  --net-config-path=/net-conf.json --kubeconfig-file=$KUBECONFIG`

func (i Install) netConf() string {
	return fmt.Sprintf(`{"Network": %q, "Backend": {"Type": "vxlan"}}`, i.Pools[0])
}

// ConfigMap is Canal's.
func (i Install) ConfigMap() string {
	return fmt.Sprintf(`---
{apiVersion: v1, kind: ConfigMap, metadata: {name: %s-config, namespace: kube-system}, data: {net-conf.json: %q}}`,
		i.Name(), i.netConf())
}

func (i Install) settings() map[string]string {
	dualStack := len(i.Pools) > 1
	settings := map[string]string{
		"DATASTORE_TYPE": "kubernetes", "KUBECONFIG": Kubeconfig, "CALICO_MANAGE_CNI": "false",
		"CALICO_NETWORKING_BACKEND": string(i.Backend), "CALICO_STARTUP_LOGLEVEL": "Warning",
		"CALICO_IPV4POOL_CIDR": i.Pools[0].String(), "CALICO_IPV4POOL_IPIP": "Never", "IP": "autodetect",
		"IP_AUTODETECTION_METHOD": "kubernetes-internal-ip", "IP6_AUTODETECTION_METHOD": "kubernetes-internal-ip",
		"FELIX_FELIXHOSTNAME": "$(NODENAME)", "FELIX_HEALTHENABLED": "true", "FELIX_NFTABLESMODE": "Disabled",
		"FELIX_IPV6SUPPORT": fmt.Sprint(dualStack), "FELIX_LOGSEVERITYSCREEN": "Warning",
		"CONFLIST_NAME": "10-calico.conflist", "CONFLIST": i.conflist(),
	}
	maps.Copy(settings, confinedFelix)
	switch i.Backend {
	case VXLAN:
		settings["CALICO_IPV4POOL_VXLAN"], settings["CALICO_IPV6POOL_VXLAN"] = "CrossSubnet", "CrossSubnet"
	case Canal:
		settings["USE_POD_CIDR"], settings["IP"], settings["CONFLIST_NAME"] = "true", "", "10-canal.conflist"
		settings["NET_CONF"] = i.netConf()
		settings["CALICO_IPV4POOL_NAT_OUTGOING"] = "false" // flanneld alone masquerades
	}
	if dualStack {
		settings["IP6"], settings["CALICO_IPV6POOL_CIDR"] = "autodetect", i.Pools[1].String()
		settings["CALICO_IPV6POOL_NAT_OUTGOING"] = "true"
	}
	if i.Legacy {
		settings["FELIX_IPTABLESBACKEND"] = "Legacy"
	}
	return settings
}

func (i Install) conflist() string {
	allocator := fmt.Sprintf(`"type": "calico-ipam", "assign_ipv6": "%t"`, len(i.Pools) > 1)
	shaper := ""
	if i.Backend == Canal {
		allocator = `"type": "host-local", "ranges": [[{"subnet": "usePodCidr"}]]`
		shaper = `, {"type": "bandwidth", "capabilities": {"bandwidth": true}}`
	}
	return fmt.Sprintf(`{"name": "k8s-pod-network", "cniVersion": "0.3.1", "plugins": [
		{"type": "calico", "datastore_type": "kubernetes", "nodename": "NODENAME", "log_level": "error",
		 "ipam": {%s}, "policy": {"type": "k8s"}, "kubernetes": {"kubeconfig": %q}},
		{"type": "portmap", "snat": true, "capabilities": {"portMappings": true}}%s]}`, allocator, Kubeconfig, shaper)
}

// programPaths has the node's path of each that a container needs to run the real programs.
func programPaths() map[string]string {
	return map[string]string{
		"/usr": "/usr", "/bin": "/usr/bin", "/lib": "/usr/lib", "/lib64": "/usr/lib64", "/real": Real,
		"/etc/alternatives": "/etc/alternatives",
	}
}

// nodePaths has the node's path of each that the containers see.
func (i Install) nodePaths() map[string]string {
	paths := programPaths()
	paths["/host/net"] = "/proc/sys/net"
	for _, same := range []string{
		"/etc/cni/net.d", "/var/lib/calico", "/var/run/calico", "/run/xtables.lock",
	} {
		paths[same] = same
	}
	if i.Backend == Canal {
		paths["/flanneld"] = RealFlanneld
	}
	return paths
}

// Prepare is a script for each node. It takes the paths of a kubeconfig and of a folder with the reference plugins.
func Prepare(kubeconfig, plugins string) string {
	return fmt.Sprintf(`mkdir -p /opt/cni/bin /var/lib/calico /run/calico; touch /run/xtables.lock
		install -D %s %s; ln -s %s/* %[4]s/calico %[4]s/calico-ipam /opt/cni/bin`,
		kubeconfig, Kubeconfig, plugins, Real)
}

// addVolumes takes the node's path of each that a container is to see. Programs are mounted read-only.
func addVolumes(pod *corev1.PodSpec, paths map[string]string) (mounts []corev1.VolumeMount) {
	for _, inside := range slices.Sorted(maps.Keys(paths)) {
		name := fmt.Sprint("path", len(pod.Volumes))
		source := corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: paths[inside]}}
		pod.Volumes = append(pod.Volumes, corev1.Volume{Name: name, VolumeSource: source})
		isProgram := programPaths()[inside] != "" || inside == "/flanneld"
		mounts = append(mounts, corev1.VolumeMount{Name: name, MountPath: inside, ReadOnly: isProgram})
	}
	return mounts
}

func variables(settings map[string]string) (env []corev1.EnvVar) {
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		env = append(env, corev1.EnvVar{Name: name, Value: settings[name]})
	}
	return env
}

func nodeRights() *corev1.SecurityContext {
	return &corev1.SecurityContext{
		Capabilities: &corev1.Capabilities{Add: []corev1.Capability{"NET_ADMIN", "NET_RAW", "SYS_ADMIN"}},
	}
}

const probeSeconds = 3

// DaemonSet has the hooks, probes and grace period of that in Calico's manifests.
func (i Install) DaemonSet() appsv1.DaemonSet {
	pod := corev1.PodSpec{
		HostNetwork: true, TerminationGracePeriodSeconds: new(int64(0)),
		Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
	}
	node := corev1.Container{
		Name: "calico-node", Image: "pause:lab", SecurityContext: nodeRights(),
		Command: []string{"/bin/bash", "-ec", enterNode + writeConflist + runServices},
	}
	nodeName := &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "spec.nodeName"}}
	node.Env = []corev1.EnvVar{{Name: "NODENAME", ValueFrom: nodeName}, {Name: "NODE_NAME", ValueFrom: nodeName}}
	node.Env = append(node.Env, variables(i.settings())...)
	node.VolumeMounts = addVolumes(&pod, i.nodePaths())
	if i.Backend == Canal {
		flanneld := node
		flanneld.Name, flanneld.Command = "kube-flannel", []string{"/bin/bash", "-ec", runFlanneld}
		pod.Containers = append(pod.Containers, flanneld)
	}
	shutdown := &corev1.ExecAction{Command: []string{"/real/calico-node", "-shutdown"}}
	node.Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Exec: shutdown}}
	node.ReadinessProbe = &corev1.Probe{ProbeHandler: i.probe(), PeriodSeconds: probeSeconds, TimeoutSeconds: 10}
	pod.Containers = append(pod.Containers, node)

	set := appsv1.DaemonSet{TypeMeta: metav1.TypeMeta{APIVersion: "apps/v1", Kind: "DaemonSet"}}
	labels := map[string]string{"app": "calico"}
	set.Name, set.Namespace, set.Spec.Selector = i.Name(), "kube-system", &metav1.LabelSelector{MatchLabels: labels}
	set.Spec.Template.Labels, set.Spec.Template.Spec = labels, pod
	return set
}

func (i Install) probe() corev1.ProbeHandler {
	if i.Backend == BIRD {
		command := []string{"/real/calico-node", "-felix-ready", "-bird-ready"}
		return corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: command}}
	}
	return corev1.ProbeHandler{
		HTTPGet: &corev1.HTTPGetAction{Host: "127.0.0.1", Port: intstr.FromInt32(9099), Path: "/readiness"},
	}
}
