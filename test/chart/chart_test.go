// Package chart tests what the Helm chart renders, against the daemon's real flags.
package chart

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

func TestMain(m *testing.M) {
	testkit.Main(m, testkit.Podway, testkit.Tool("helm"), testkit.Tool("promtool"), testkit.Tool("kubectl"),
		testkit.Etcd, testkit.KubeAPIServer)
}

func render(args ...string) (string, error) {
	out, err := exec.Command(filepath.Join(testkit.Root(), "scripts", "manifest"), args...).CombinedOutput()
	return string(out), err
}

func daemonSet(t *testing.T, args ...string) appsv1.DaemonSet {
	t.Helper()
	out, err := render(append(args, "--show-only=templates/daemonset.yaml")...)
	lab.Must(t, "rendering: "+out, err)
	var set appsv1.DaemonSet
	_, document, _ := strings.Cut(out, "---\n")
	lab.Must(t, "decoding the DaemonSet", yaml.UnmarshalStrict([]byte(document), &set))
	return set
}

func daemon(t *testing.T, values string) corev1.Container {
	t.Helper()
	return daemonSet(t, "--set="+values).Spec.Template.Spec.Containers[0]
}

func TestEveryFlagHasAValue(t *testing.T) {
	container := daemon(t,
		"loadBalancer.cidrs={10.9.0.0/24},bgp.asn=4200000000,bgp.peers={10.0.0.1=65000},"+
			"bgp.communities={1:2},bgp.passwordSecret=bgp,egress.cidrs={10.8.0.1-9},"+
			"apiServer=https://10.0.0.1:6443,cni.version=0.4.0,iface=eth1,mtu=1400,metrics.enabled=true,"+
			"serviceProxy.enabled=true,serviceProxy.nodePortCIDRs={10.0.0.0/8},flows.enabled=true,"+
			"takeOver=flannel,serviceCIDRs={10.96.0.0/12},clusterCIDRs={10.244.0.0/16},"+
			"masquerade.exceptCIDRs={10.0.0.0/8},networkPolicy.clusterDNS={169.254.20.10}")
	// The pod has its own credentials, and learns its node from NODE_NAME.
	set := []string{"help", "version", "kubeconfig", "cluster-file", "node-name"}
	proxyOff := daemon(t, "serviceProxy.removeRules=true,loadBalancer.releaseAddresses=true")
	for _, arg := range slices.Concat(container.Args, proxyOff.Args) {
		name, _, _ := strings.Cut(strings.TrimPrefix(arg, "--"), "=")
		set = append(set, name)
	}
	for _, variable := range container.Env {
		if name, ok := strings.CutPrefix(variable.Name, "PODWAY_"); ok {
			set = append(set, strings.ReplaceAll(strings.ToLower(name), "_", "-"))
		}
	}
	help, err := exec.Command(testkit.Bin("podwayd"), "--help").Output()
	lab.Must(t, "asking for the daemon's flags", err)
	var flags []string
	for _, match := range regexp.MustCompile(`(?m)^ +(?:-\w, )?--([a-z0-9-]+)`).
		FindAllStringSubmatch(string(help), -1) {
		flags = append(flags, match[1])
	}
	slices.Sort(set)
	set = slices.Compact(set)
	slices.Sort(flags)
	if !slices.Equal(set, flags) {
		t.Errorf("the chart covers\n%q, but the daemon has\n%q", set, flags)
	}
}

func TestPodGetsOnlyWhatItsFeaturesNeed(t *testing.T) {
	for values, want := range map[string]struct{ admin, tun bool }{
		"fastPath.enabled=false":                               {},
		"fastPath.enabled=false,flows.enabled=true":            {admin: true},
		"encryption.type=off":                                  {admin: true},
		"encryption.type=wireguard":                            {admin: true, tun: true},
		"encryption.type=wireguard,encryption.userspace=false": {admin: true},
	} {
		container := daemon(t, values)
		admin := slices.Contains(container.SecurityContext.Capabilities.Add, "SYS_ADMIN")
		tun := slices.ContainsFunc(container.VolumeMounts, func(m corev1.VolumeMount) bool {
			return m.MountPath == "/dev/net/tun"
		})
		if admin != want.admin || tun != want.tun {
			t.Errorf("%s: SYS_ADMIN %t and the tun device %t, want %+v", values, admin, tun, want)
		}
	}
	if out, err := render("--set=networkPolicy.enabled=false"); err != nil || strings.Contains(out, "[pods]") {
		t.Errorf("without policy, the daemon may still read pods (%v):\n%s", err, out)
	} else if !strings.Contains(out, "[networkpolicies]") {
		t.Errorf("without policy, the daemon cannot see the policies that it has to report as ignored:\n%s", out)
	}
}

func TestFlowsComeWithTheirFlagAndRights(t *testing.T) {
	const rights = "[pods, services]"
	if out, err := render(); err != nil || strings.Contains(out, "--flows") || strings.Contains(out, rights) {
		t.Errorf("the default install has a part of flows (%v)", err)
	}
	out, err := render("--set=flows.enabled=true,flows.historyMiB=200,networkPolicy.enabled=false")
	if err != nil || !testkit.ContainsAll(out, "- --flows\n", "--flows-history-mib=200", rights) {
		t.Errorf("a flag or a right is missing (%v):\n%s", err, out)
	}
}

func TestPolicyValuesChooseTheMode(t *testing.T) {
	for values, want := range map[string]string{
		"networkPolicy.dryRun=false":                            "--network-policy=true",
		"networkPolicy.dryRun=true":                             "--network-policy=dry-run",
		"networkPolicy.dryRun=true,networkPolicy.enabled=false": "--network-policy=false",
	} {
		if args := daemon(t, values).Args; !slices.Contains(args, want) {
			t.Errorf("%s gives %q, without %s", values, args, want)
		}
	}
}

func TestTextStaysText(t *testing.T) {
	container := daemon(t, `iface=a: "b #c,dataDir=/my data #1`)
	if !slices.Contains(container.Args, `--iface=a: "b #c`) ||
		!slices.Contains(container.Env, corev1.EnvVar{Name: "PODWAY_DATA_DIR", Value: "/my data #1"}) {
		t.Errorf("got %q and %v", container.Args, container.Env)
	}
}

func TestAlertThresholdIsAValue(t *testing.T) {
	out, err := render("--set-json=metrics.alerts.rangeFullRatio=0.75",
		"--set=metrics.enabled=true,metrics.alerts.enabled=true,metrics.podMonitor.enabled=true")
	if err != nil || !testkit.ContainsAll(out, "kind: PodMonitor", "kind: PrometheusRule", "> 0.75\n",
		"{{ $labels.node }}") {
		t.Errorf("%v:\n%s", err, out)
	}
}

func TestAlertsFireOnlyForFaults(t *testing.T) {
	if out, err := exec.Command(testkit.Path("promtool"), "test", "rules", "testdata/alerts.yaml").
		CombinedOutput(); err != nil {
		t.Errorf("%v:\n%s", err, out)
	}
}

func TestBadValuesAreNamed(t *testing.T) {
	for values, want := range map[string]string{
		"mtu=100":                      "mtu",
		"clusterCIDRs={10.244.0.0/99}": "clusterCIDRs",
		"clusterCIDRs={10.256.0.0/16}": "clusterCIDRs",
		"clusterCIDRs={fd00::/129}":    "clusterCIDRs",
		"image.digest=abc":             "digest",
		"updateStrategy.type=Recreate": "updateStrategy",
		"mode=bgp":                     "mode",
		"fastpath.enabled=false":       "fastpath",
		"vxlanPort=70000":              "vxlanPort",
		"cni.binDir=opt/cni":           "binDir",
		"serviceCIDRs={10.96.0.0}":     "serviceCIDRs",
		"apiServer=10.0.0.1:6443":      "apiServer",
		"rangeAllocator.enabled=true":  "needs clusterCIDRs",
		"metrics.alerts.enabled=true":  "need metrics.enabled",
	} {
		if out, err := render("--set=" + values); err == nil || !strings.Contains(out, want) {
			t.Errorf("%s: got %v, want an error with %q:\n%s", values, err, want, out)
		}
	}
}
