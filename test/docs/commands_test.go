package docs

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// A call stands at the start of a line or of a code span, and ends where the shell or the prose goes on.
var podwayctlCall = regexp.MustCompile("(?m)(?:^ *|^ *\\$ |`|\\./)podwayctl ([a-z][^`|>#'\n]*)")

// With --help the program reads the command and its flags, and does nothing.
func TestPodwayctlKnowsTheCommandsAndFlags(t *testing.T) {
	t.Parallel()
	tried := map[string]bool{}
	for _, page := range pages(t, "README.md", "docs/guides/*.md") {
		for _, match := range podwayctlCall.FindAllStringSubmatch(read(t, page), -1) {
			call := strings.TrimSpace(match[1])
			if tried[call] {
				continue
			}
			tried[call] = true
			words := strings.Fields(call)
			out, err := exec.Command(testkit.Bin("podwayctl"), slices.Insert(words, 1, "--help")...).CombinedOutput()
			if err != nil || !strings.Contains(string(out), "podwayctl "+words[0]) {
				t.Errorf("%s has \"podwayctl %s\": %v\n%s", page, call, err, out)
			}
		}
	}
	if len(tried) == 0 {
		t.Error("the guides call podwayctl nowhere")
	}
}

func TestTheChartTakesTheGuidesValues(t *testing.T) {
	t.Parallel()
	for _, page := range pages(t, "docs/guides/*.md") {
		for _, values := range blocks(read(t, page), "yaml") {
			cmd := exec.Command(filepath.Join(testkit.Root(), "scripts", "manifest"), "--values=-")
			cmd.Stdin = strings.NewReader(values)
			if out, err := cmd.CombinedOutput(); err != nil {
				t.Errorf("%s has the values\n%s%v\n%s", page, values, err, out)
			}
		}
	}
}

// newShell starts an API server, and returns a function that runs a script as an administrator in a checkout.
func newShell(t *testing.T) func(script string) string {
	host := lab.NewHost(t, "api")
	address := lab.Prefixes("192.168.1.1/24")[0]
	lab.NewLAN(t, "lan").Plug(host, "eth0", address)
	kubeconfig := testkit.StartAPIServer(t, host, address.Addr()).Kubeconfig(testkit.AdminToken)
	folder := t.TempDir()
	for name, target := range map[string]string{
		"conf": filepath.Join(testkit.Root(), "conf"), "helm": testkit.Path("helm"), "kubectl": testkit.Path("kubectl"),
	} {
		lab.Must(t, "linking "+name, os.Symlink(target, filepath.Join(folder, name)))
	}
	// No controller runs here, so no rollout ends.
	rollout := regexp.MustCompile(`.*rollout status.*`)
	return func(script string) string {
		return host.Run("env", "--chdir="+folder, "HOME="+folder, "PATH="+folder+":"+os.Getenv("PATH"),
			"KUBECONFIG="+kubeconfig, "bash", "-eo", "pipefail", "-c", rollout.ReplaceAllString(script, ""))
	}
}

func TestGuidesOnAnAPIServer(t *testing.T) {
	t.Parallel()
	run := newShell(t)

	const install = "docs/guides/install.md"
	run(firstBlock(t, install, "Apply the manifest", "sh"))
	// The first change finds the manifest's objects, and the second a Helm release.
	for _, level := range []string{"warn", "debug"} {
		run("echo 'logLevel: " + level + "' >podway-values.yaml\n" + firstBlock(t, install, "Change a setting", "sh"))
		if set := run("kubectl get -n kube-system daemonset/podway -o yaml"); !strings.Contains(set, "-level="+level) {
			t.Errorf("the level is not %s:\n%s", level, set)
		}
	}

	const lockDown = "docs/guides/lock-down.md"
	const list = `kubectl get networkpolicy -n shop ` +
		`-o jsonpath='{range .items[*]}{.metadata.name}={.metadata.annotations.podway\.github\.io/dry-run},{end}'`
	run("kubectl create namespace shop")
	for _, step := range []struct{ heading, want string }{
		{"Deny everything, as a dry run", "allow-dns=true,default-deny=true,"},
		{"Enforce it", "allow-dns=,default-deny=,"},
	} {
		run(firstBlock(t, lockDown, step.heading, "sh"))
		if got := strings.TrimSpace(run(list)); got != step.want {
			t.Errorf("after %q the policies are %s, want %s", step.heading, got, step.want)
		}
	}
}
