package chart

import (
	"encoding/json"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// An apply removes only the fields that the same tool wrote, so each pair of tools is tried.
func TestUninstallReplacesTheDaemonWhicheverToolWroteIt(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t, "api")
	address := lab.Prefixes("192.168.1.1/24")[0]
	lab.NewLAN(t, "lan").Plug(host, "eth0", address)
	api := testkit.StartAPIServer(t, host, address.Addr())
	kubeconfig := "--kubeconfig=" + api.Kubeconfig(testkit.AdminToken)
	cache := "--cache-dir=" + t.TempDir()
	kubectl := func(verb, file string) {
		host.Run(testkit.Path("kubectl"), append(strings.Fields(verb), kubeconfig, cache,
			"--filename="+filepath.Join(testkit.Root(), "conf", file))...)
	}
	const path = "/apis/apps/v1/namespaces/kube-system/daemonsets/podway"
	const serverSide = "apply --server-side --force-conflicts"
	for _, install := range []string{"create", "apply --server-side"} {
		for name, uninstall := range map[string]func(){
			"apply":             func() { kubectl("apply", "uninstall.yaml") },
			"server-side apply": func() { kubectl(serverSide, "uninstall.yaml") },
			"podwayctl": func() {
				// No controller runs here, so the command can only time out.
				out, _ := host.Try(testkit.Bin("podwayctl"), "uninstall", "--cluster", "--yes", "--timeout=0",
					kubeconfig)
				if !strings.Contains(out, "Podway is still on") {
					t.Errorf("podwayctl says %s", out)
				}
			},
		} {
			kubectl(install, "podway.yaml")
			uninstall()
			body, err := api.Request(http.MethodGet, path, "", "")
			lab.Must(t, "reading the DaemonSet", err)
			var set appsv1.DaemonSet
			lab.Must(t, "decoding the DaemonSet", json.Unmarshal(body, &set))
			pod := set.Spec.Template.Spec
			last := pod.Containers[0]
			answersProbes := slices.Equal(last.Args, []string{"--health-address=127.0.0.1:9762"})
			needsNone := len(last.Args) == 0 && last.ReadinessProbe == nil && last.LivenessProbe == nil
			if len(pod.InitContainers) != 1 || len(pod.Containers) != 1 || !slices.Contains(last.Command, "--stay") ||
				!answersProbes && !needsNone {
				t.Errorf("%s after %s: %d containers, and the first has %q %q and the probes %v, %v", name, install,
					len(pod.Containers), last.Command, last.Args, last.ReadinessProbe, last.LivenessProbe)
			}
			kubectl("delete --wait=false", "podway.yaml")
		}
	}
}
