package testkit

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/podway/podway/internal/lab"
)

// Routers is BIRD and FRR. See RouterProgram and StartBird.
var Routers = Script("routers", "test/balancer/unpack")

// RouterProgram returns a command from the unpacked packages, such as "usr/sbin/bird".
func RouterProgram(path string, args ...string) *exec.Cmd {
	root := Path("routers")
	libraries, _ := filepath.Glob(root + "/usr/lib/*-linux-gnu")
	older, _ := filepath.Glob(root + "/lib/*-linux-gnu")
	cmd := exec.Command(filepath.Join(root, path), args...)
	cmd.Env = append(os.Environ(),
		"LD_LIBRARY_PATH="+strings.Join(append(older, libraries[0], libraries[0]+"/frr"), ":"))
	return cmd
}

// Bird is a BGP router in AS 65000. It installs what it hears, and sends default routes.
type Bird struct{ socket string }

// StartBird runs one on a host. Each neighbour has a name, and its settings in BIRD's words.
func StartBird(t lab.T, router *lab.Host, neighbours map[string]string) Bird {
	config := `router id 192.168.1.1; protocol device {}
protocol kernel { merge paths; ipv4 { export where source = RTS_BGP; }; }
protocol kernel { merge paths; ipv6 { export where source = RTS_BGP; }; }
protocol direct { ipv4; ipv6; }
protocol static { ipv4; route 0.0.0.0/0 blackhole; route 198.18.0.0/15 blackhole; }
template bgp node { local as 65000; passive; graceful restart aware; error wait time 1,2;
  ipv4 { import all; export where source = RTS_STATIC; }; ipv6 { import all; export none; }; }
`
	for name, settings := range neighbours {
		config += fmt.Sprintf("protocol bgp %s from node { %s; }\n", name, settings)
	}
	dir, err := os.MkdirTemp("", "bird") // a test's name is too long for a socket
	lab.Must(t, "making a folder", err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	b, file := Bird{filepath.Join(dir, "socket")}, filepath.Join(dir, "bird.conf")
	lab.Must(t, "writing BIRD's configuration", os.WriteFile(file, []byte(config), 0o600))
	router.Start(RouterProgram("usr/sbin/bird", "-d", "-c", file, "-s", b.socket))
	return b
}

// Ask returns what birdc prints for a command.
func (b Bird) Ask(command string) string {
	out, _ := RouterProgram("usr/sbin/birdc", "-s", b.socket, command).CombinedOutput()
	return string(out)
}
