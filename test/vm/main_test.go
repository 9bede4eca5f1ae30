//go:build vm

package vm

import (
	"bytes"
	"fmt"
	"os"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// What the file init provides.
const (
	modulesDir     = "/dev/guest/modules"
	firstNamespace = "/dev/guest/netns"
)

func TestMain(m *testing.M) {
	if commandLine, _ := os.ReadFile("/proc/cmdline"); !bytes.Contains(commandLine, []byte("podway_test_vm=1")) {
		fmt.Fprintln(os.Stderr,
			`these tests unload modules and change the machine's settings; run them with "make test-vm"`)
		os.Exit(1)
	}
	testkit.Main(m)
}

// twoNodes returns a dual-stack site with a router between its nodes.
func twoNodes(t *testing.T) *lab.Site {
	site := lab.NewSite(t, lab.DualStack)
	site.AddNode(site.Near)
	site.AddNode(site.Far)
	return site
}
