package ctl

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

func TestMain(m *testing.M) {
	testkit.Main(m, testkit.Podway, testkit.Etcd, testkit.KubeAPIServer, testkit.Tool("nft"), testkit.Tool("ip"),
		testkit.Tool("iptables"), testkit.Script("policy-definition", "test/policy/definition"))
}

// outcome is how a run of podwayctl ended.
type outcome struct {
	t           *testing.T
	args        []string
	out, errOut string
	status      int
}

func run(t *testing.T, on *lab.Host, args ...string) outcome {
	t.Helper()
	return runProgram(t, on, testkit.Bin("podwayctl"), args...)
}

func runProgram(t *testing.T, on *lab.Host, program string, args ...string) outcome {
	t.Helper()
	var out, errOut bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Stdout, cmd.Stderr, cmd.Env = &out, &errOut, []string{
		"PATH=" + os.Getenv("PATH"), "KUBECONFIG=" + filepath.Join(t.TempDir(), "none"),
	}
	if err := on.Do(cmd.Run); !errors.As(err, new(*exec.ExitError)) {
		lab.Must(t, "running podwayctl", err)
	}
	return outcome{t, args, out.String(), errOut.String(), cmd.ProcessState.ExitCode()}
}

// onNode runs a command as root on a node does.
func onNode(t *testing.T, n *lab.Node, args ...string) outcome {
	t.Helper()
	return run(t, n.Host, append(args, "--data-dir", n.DataDir)...)
}

func (o outcome) String() string {
	return fmt.Sprintf("podwayctl %s ended with %d:\n%s%s", strings.Join(o.args, " "), o.status, o.errOut, o.out)
}

// is compares the exit status, and looks for words wherever lines were broken.
func (o outcome) is(status int, words ...string) error {
	if o.status != status || !testkit.ContainsAll(strings.Join(strings.Fields(o.out+o.errOut), " "), words...) {
		return fmt.Errorf("want status %d and %q, but %s", status, words, o)
	}
	return nil
}

func (o outcome) want(status int, words ...string) outcome {
	o.t.Helper()
	if err := o.is(status, words...); err != nil {
		o.t.Fatal(err)
	}
	o.t.Log(o)
	return o
}

func decode[T any](o outcome) (answer T) {
	o.t.Helper()
	if err := json.Unmarshal([]byte(o.out), &answer); err != nil {
		o.t.Fatalf("%v: %s", err, o)
	}
	return answer
}

func write(t *testing.T, path, content string) string {
	t.Helper()
	lab.Must(t, "making a folder", os.MkdirAll(filepath.Dir(path), 0o755))
	lab.Must(t, "writing a file", os.WriteFile(path, []byte(content), 0o755))
	return path
}
