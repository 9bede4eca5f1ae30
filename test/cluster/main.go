// Command cluster starts the cluster lab with Podway installed, and runs a
// command or a shell beside its control plane. Start it with "make cluster".
package main

import (
	"cmp"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/internal/kubelab"
)

const welcome = `
The cluster is ready, and ends with this shell. Try:

  kubectl get nodes,pods -A -o wide
  kubectl run web --image=tester:lab
  kubectl -n kube-system exec ds/podway -- podwayctl status
  node3 ip route          # node1, node2 and node3 run a command on that node

`

func main() {
	log.SetFlags(0)
	stack := choice("PODWAY_LAB_STACK", lab.IPv4, lab.DualStack, lab.IPv6)
	mode := choice("PODWAY_LAB_PROXY", kubelab.IPTables, kubelab.NFTables, kubelab.NoProxy)
	if err := kubelab.Enter(); err != nil {
		log.Fatal(err)
	}
	t := &session{}
	log.Printf("Starting three nodes (%s, kube-proxy: %s).", stack, mode)
	c := kubelab.Start(t, kubelab.Options{Stack: stack, PodCIDRs: stack.Pick("10.244.0.0/16", "fd00:10:244::/56")})
	c.Complete(mode)

	for _, n := range c.Nodes {
		script := fmt.Sprintf("#!/bin/sh\nexec %s \"$@\"\n", strings.Join(n.Enter(), " "))
		path := filepath.Join(os.Getenv("PODWAY_LAB_DIR"), "bin", n.Name)
		lab.Must(t, "writing "+path, os.WriteFile(path, []byte(script), 0o755))
	}
	words := os.Args[1:]
	if len(words) == 0 {
		fmt.Print(welcome)
		words = []string{"bash", "--norc"}
		// Ctrl-C is for the shell.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGINT)
	}
	cmd := c.Command(words[0], words[1:]...)
	cmd.Env = append(cmd.Env, "PS1=cluster# ")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	if err := c.Control.Do(cmd.Run); err != nil && len(os.Args) > 1 {
		log.Fatalf("%s: %v", words[0], err)
	}
}

// choice reads a variable that must hold one of the values. The first is the default.
func choice[T ~string](variable string, values ...T) T {
	value := cmp.Or(T(os.Getenv(variable)), values[0])
	if !slices.Contains(values, value) {
		log.Fatalf("%s is %q, but must be one of %q", variable, value, values)
	}
	return value
}

// session stands in for a test. Its namespaces end with the process, so it
// cleans up only after a failure, for the logs that this prints.
type session struct {
	cleanups []func()
	failed   bool
}

func (s *session) Helper()                         {}
func (s *session) Failed() bool                    { return s.failed }
func (s *session) Cleanup(f func())                { s.cleanups = append(s.cleanups, f) }
func (s *session) Logf(format string, args ...any) { log.Printf(format, args...) }

func (s *session) TempDir() string {
	dir, err := os.MkdirTemp("", "")
	lab.Must(s, "making a folder", err)
	return dir
}

func (s *session) Fatalf(format string, args ...any) {
	if !s.failed {
		s.failed = true
		for _, cleanup := range slices.Backward(s.cleanups) {
			cleanup()
		}
	}
	log.Fatalf(format, args...)
}
